"""No table changes. It keeps out older releases, which would put a head on a dropped model."""

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    pass
