"""How much data a command takes. The manual has the same table."""

from spaces.errors import InputError

MAX_PIXELS = 80_000_000
MAX_JPEG_PIXELS = 250_000_000  # a phone's 200 million fit, as they are decoded at a reduced scale
MAX_FILE_BYTES = 10**9
MAX_IMAGES = 2_000_000
MAX_CLASSES = 50_000
MAX_DEPTH = 32
MAX_LINKS_TO_FOLDER = 100  # links within linked folders multiply
MAX_UNPACKED_BYTES = 500 * 10**9
MAX_PACKING_RATIO = 100  # photos hardly compress


def require_at_most(limit: int, count: int, things: str, place: object) -> None:
    if count > limit:
        raise InputError(f"{place} has more than {limit:,} {things}, which is the limit.")
