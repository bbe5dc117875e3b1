"""Find stored studies by name, and name their jobs."""

from spaces.errors import InputError, require_known
from spaces.experiment import spelled_epochs
from storage.database import Database
from storage.schema import TRIAL
from storage.studies import Json, StudyRow, list_studies


def all_studies(db: Database) -> list[StudyRow]:
    return list_studies(db) if db.has_tables() else []


def require_study(db: Database, name: str) -> StudyRow:
    studies = {study.name: study for study in all_studies(db)}
    if not studies:
        raise InputError(f"There are no studies in {db}. Check --storage, or run `search start`.")
    require_known("study", name, studies)
    return studies[name]


def require_root(db: Database, name: str) -> StudyRow:
    study = require_study(db, name)
    if study.stage:
        root = next(other for other in list_studies(db) if other.id == study.root_id)
        raise InputError(f"{name!r} is a stage. Name its whole search, {root.name!r}.")
    return study


def job_label(role: str, number: int, spec: Json) -> str:
    """Name a job for logs and progress bars."""
    if spec["kind"] == "weights":
        return "pretrained weights"
    if role == TRIAL:
        return f"trial {number} ({spec['method']})"
    session = spec.get("sessions", spec.get("session"))
    if spec["kind"] == "finetune":
        images = "all images" if spec["fold"] is None else f"fold {spec['fold']}"
        return f"fine-tuning ({spec['experiment']['finetune']}, {images})"
    details = [spec["method"], spelled_epochs(spec["experiment"]["epochs"]), f"seed {spec['seed']}"]
    for axis in ("class_order", "shot_draw", "rehearsal_draw"):
        if spec["experiment"][axis] != 1:
            details.append(f"{axis.replace('_', ' ')} {spec['experiment'][axis]}")
    if isinstance(session, int):
        details.append(f"session {session}")
    kind = f"{spec['split']} run" if spec["kind"] == "joint" else spec["kind"]
    return f"{kind} ({', '.join(details)})"
