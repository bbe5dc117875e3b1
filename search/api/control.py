"""Cancel, retry and delete a search by its name."""

from search.analysis.history import History
from search.analysis.results import require_study
from search.analysis.selection import FIRST_RUNG, SECOND_RUNG
from search.planning.halving import next_rung
from spaces.errors import InputError
from storage import control
from storage.database import Database
from storage.mirror import Mirror
from storage.studies import StudyRow, list_studies

# Stages that are planned together, in order. Each later group is chosen from those before it.
COMBINATION = (f"combination-{FIRST_RUNG}", f"combination-{SECOND_RUNG}", "combination")
ROUNDS = (COMBINATION, ("confirmation",), ("head",), ("test", "ablation"))


def cancel(db: Database, name: str) -> bool:
    """False if it had finished."""
    root = require_root(db, name)
    control.cancel(db, root)
    Mirror(db).publish_pending()
    return root.is_open


def retry(db: Database, name: str) -> control.Retried:
    """Not in a stage that a later one was chosen from, whose choice must stay as it was."""
    history = History.read(db, require_root(db, name))
    latest = next((r for r in reversed(ROUNDS) if any(map(history.has_stage, r))), None)
    settled = [s.id for s in history.studies if latest and s.stage and s.stage not in latest]
    settled += [s.id for s in history.studies if history.has_stage(next_rung(s.stage or "") or "")]
    retried = control.retry(db, history.root, settled)
    Mirror(db).publish_pending()
    return retried


def delete(db: Database, name: str) -> None:
    root = require_root(db, name)
    if not control.delete_search(Mirror(db), root):
        raise InputError(f"{name!r} has running trials. Stop them first with `search cancel`.")


def require_root(db: Database, name: str) -> StudyRow:
    study = require_study(db, name)
    if study.stage:
        root = next(other for other in list_studies(db) if other.id == study.root_id)
        raise InputError(f"{name!r} is a stage. Name its whole search, {root.name!r}.")
    return study
