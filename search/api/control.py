"""Cancel, retry and delete a search or a benchmark."""

import shlex

from search.api.use_case import use_case
from search.planning.orchestrator import sealed_error
from search.records import StudyStatus
from search.render.commands import worker_command
from search.render.terminal import say
from search.requests.studies import NamedRequest
from search.results.history import read_history
from search.results.status import read_statuses
from search.results.studies import require_root
from spaces.errors import InputError
from storage import control
from storage.database import Database
from storage.errors import StorageError
from storage.mirror import Mirror


@use_case(NamedRequest)
def cancel(request: NamedRequest) -> StudyStatus:
    """Stop a study. Its results and checkpoints are kept, so it can be resumed.

    Example:
        search.start("optimizer", name="later", trials=1, epochs=1, workers=0)
        assert search.cancel("later").cancelled
    """
    with Database(request.storage) as db:
        root = require_root(db, request.name)
        control.cancel(db, root)
        Mirror(db).publish_pending()
        if root.is_open and not root.sealed:
            say(f"Cancelled. To resume: {shlex.join(['search', 'retry', root.name])}")
        else:
            say(f"{root.name} has ended, so there is nothing to cancel.")
        return read_statuses(db, root.name)[0]


@use_case(NamedRequest)
def retry(request: NamedRequest) -> StudyStatus:
    """Queue a study's failed trials again, and resume it if it was cancelled.

    A stage is left as it is once a later stage has been chosen from its results.

    Example:
        search.retry("later")
    """
    with Database(request.storage) as db:
        history = read_history(db, require_root(db, request.name))
        if history.root.sealed:
            raise sealed_error(history.root)
        frozen = {stage.name for stage in history.plan if history.is_frozen(stage)}
        retried = control.retry(
            db, history.root, [s.id for s in history.studies if s.stage in frozen]
        )
        Mirror(db).publish_pending()
        study = read_statuses(db, request.name)[0]
    say(f"Failed jobs queued again: {retried.queued}.")
    if retried.left:
        say(f"Left as they are, since later stages were chosen without them: {retried.left}.")
    if not study.finished and all(worker.lost for worker in study.workers):
        say(f"No worker is attached. Run: {worker_command(study.name, history.definition)}")
    return study


@use_case(NamedRequest)
def delete(request: NamedRequest) -> None:
    """Remove a study with its stages, results, weights and checkpoints.

    Example:
        search.delete("later")
    """
    with Database(request.storage) as db:
        root = require_root(db, request.name)
        if not control.delete_search(Mirror(db), root):
            raise InputError(
                f"{root.name!r} has running trials. Stop them first with `search cancel`."
            )
        say(f"Deleted {root.name}.")
        try:
            db.shrink()
        except StorageError as error:
            say(f"The file keeps its size, and later studies will use the room. {error}")
