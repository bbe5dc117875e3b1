"""How the stored studies read a dataset, for a command that continues or builds on them."""

from collections.abc import Collection

from search.analysis.studies import all_studies
from spaces.experiment import FIRST_READING
from storage.database import Database


def stored_reading(
    db: Database, name: str, location: str, builds_on: Collection[str] | None = ()
) -> dict[str, object]:
    """Return the choices that keep to it. A `builds_on` of None means any study of these images."""
    experiments = {study.name: study.definition["experiment"] for study in all_studies(db)}
    alike = {other: own for other, own in experiments.items() if own["dataset"] == location}
    followed = [own for other, own in alike.items() if builds_on is None or other in builds_on]
    if name in experiments:
        followed = [experiments[name]]
    choices: dict[str, object] = {}
    if followed:
        choices["reading"] = max(own.get("reading", FIRST_READING) for own in followed)
    if any(not own.get("by_name") for own in followed or alike.values()):
        choices["by_name"] = False  # so that their trainings can be reused
    return choices
