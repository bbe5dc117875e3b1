"""What the stored studies chose, for a command that continues or builds on them."""

from collections.abc import Collection

from search.requests.training import StudyRequest
from search.results.studies import all_studies
from spaces.experiment import FIRST_READING
from storage.database import Database
from trainers.data.catalog import locate


def choices_after(
    db: Database, name: str, request: StudyRequest, builds_on: Collection[str] | None = ()
) -> dict[str, object]:
    """Keep a request's choices to theirs. A `builds_on` of None means any study of its images."""
    experiments = {study.name: study.definition["experiment"] for study in all_studies(db)}
    location = locate(request.dataset)
    alike = {other: own for other, own in experiments.items() if own["dataset"] == location}
    followed = [own for other, own in alike.items() if builds_on is None or other in builds_on]
    if name in experiments:
        followed = [experiments[name]]
    choices = request.choices()
    if followed:
        choices["reading"] = max(own.get("reading", FIRST_READING) for own in followed)
    reusable = followed or alike.values()  # so that their trainings can be reused
    if any(not own.get("by_name") for own in reusable):
        choices["by_name"] = False
    if request.precision == "mixed" and any(own["precision"] == "mixed" for own in reusable):
        choices["precision"] = "mixed"
    return choices
