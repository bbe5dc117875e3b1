"""Where studies stand. It imports nothing slow, since people ask often."""

from search.api.use_case import use_case
from search.records import StudyStatus
from search.requests.studies import StatusRequest
from search.results.status import read_statuses
from storage.database import Database


@use_case(StatusRequest)
def status(request: StatusRequest) -> list[StudyStatus]:
    """List every study, oldest first, or the named one. A search is followed by its stages.

    Example:
        print(search.status("first")[0].complete)
    """
    with Database(request.storage) as db:
        return read_statuses(db, request.name)
