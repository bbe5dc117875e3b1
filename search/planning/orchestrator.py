"""Store a search or a benchmark, add to it, and move it on. There is no daemon: workers do that."""

from contextlib import suppress
from dataclasses import dataclass, replace

from search.planning.plans import due_jobs, plan_of
from search.planning.rows import record_rows
from search.results.history import History, read_history
from search.text import printable
from spaces import registry
from spaces.definitions import parse_definition
from spaces.errors import InputError
from spaces.stage import Purpose
from spaces.study import SearchDefinition, StudyDefinition
from storage.control import resume
from storage.creation import STAGE_SEPARATOR, add_stages, create_search, extend_search
from storage.database import Database
from storage.mirror import Mirror
from storage.queue import is_short_of_work
from storage.schema import TRIAL, WAITING
from storage.studies import StudyRow, find_study
from trainers.data.dataset import Dataset

MAX_NAME_LENGTH = 200


@dataclass(frozen=True)
class Draft:
    """A checked request, with its data read and its defaults filled in. Nothing is stored yet."""

    name: str
    definition: StudyDefinition
    dataset: Dataset

    def manifest(self) -> bytes | None:
        return self.dataset.manifest(bool(self.definition.test_fingerprint))


def check_name(name: str) -> str:
    is_legible = name.strip() and printable(name) == name and len(name) <= MAX_NAME_LENGTH
    if not is_legible or STAGE_SEPARATOR in name:
        raise InputError(
            f"A study's name needs 1 to {MAX_NAME_LENGTH} printable characters, and no /. "
            f"Give another --name than {name!r}."
        )
    return name


def propose(db: Database, draft: Draft) -> History:
    """Return what is stored under the draft's name, with the definition that it would then have."""
    root = find_study(db, draft.name) if db.has_tables() else None
    if root is None:
        return _defined_by(History(draft.definition), draft.definition)
    stored = read_history(db, root)
    if root.sealed:
        return _as_it_is(stored, draft)
    grown = _as_far_as_it_got(stored).continued_by(draft.definition, draft.name)
    if grown != stored.definition:
        _check_versions(stored)
        if isinstance(stored.definition, SearchDefinition) and isinstance(grown, SearchDefinition):
            _check_growth(stored, stored.definition, grown, draft.name)
    if not any(map(stored.has, stored.stages(Purpose.TEST))):  # so the test set may still change
        test_set = draft.definition.model_dump(
            include={"test_fingerprint", "untested", "seen_in_training"}
        )
        grown = grown.model_copy(update=test_set)
    return stored if grown == stored.definition else _defined_by(stored, grown)


def _check_versions(stored: History) -> None:
    """Refuse to put runs of today's code beside those of other code."""
    for job in stored.jobs:
        versions = job.spec.get("versions")  # pretrained weights have none
        if versions and versions != registry.versions_of(versions):
            raise InputError(
                f"This release trains {job.spec['method']} otherwise than the one that ran "
                f"{stored.root.name!r}, so it cannot add to that. Give another --name."
            )


def _as_it_is(sealed: History, draft: Draft) -> History:
    """Let the command that finished a sealed study show it again, and refuse any other."""
    with suppress(InputError):
        is_same = sealed.definition.continued_by(draft.definition, draft.name) == sealed.definition
        if is_same and not sealed.root.is_open:
            return sealed
    raise sealed_error(sealed.root)


def sealed_error(root: StudyRow) -> InputError:
    state = "was stopped by an upgrade" if root.is_open else "is from an earlier release"
    return InputError(
        f"{root.name!r} {state}, and takes no more runs. Its results can still be read and saved. "
        "To train more, give another --name."
    )


def _as_far_as_it_got(history: History) -> StudyDefinition:
    """Lower --trials to what --time has allowed, so that a ceiling of thousands does not stick."""
    study = history.definition
    if not (isinstance(study, SearchDefinition) and history.cut_short()) or study.trials_per_method:
        return study
    most = max(history.count_settings([stage]) for stage in history.plan)
    return study.model_copy(update={"trials": most})


def _check_growth(
    stored: History, before: SearchDefinition, after: SearchDefinition, name: str
) -> None:
    frozen = [stage for stage in stored.plan if stored.is_frozen(stage)]
    is_resized = (before.trials, before.trials_per_method) != (
        after.trials,
        after.trials_per_method,
    )
    or_time = " or another --time" if before.seconds else ""
    if frozen and (is_resized or set(frozen) & set(stored.cut_short())):
        raise InputError(
            f"{name!r} cannot be given more trials{or_time}, "
            "since its later stages were chosen from the present ones. Give another --name: "
            "finished trials are reused."
        )
    waiting = sum(job.role == TRIAL and job.state == WAITING for job in stored.jobs)
    if after.seconds and not before.is_paced and waiting:
        raise InputError(
            f"{name!r} was started without --time, which cannot hold back the trials that it has "
            "queued. Give another --name: finished trials are reused."
        )


def _defined_by(history: History, definition: StudyDefinition) -> History:
    """Give a history this definition, with its plan's stages."""
    plan = plan_of(definition)
    unsized = replace(history, definition=definition.model_copy(update={"stages": tuple(plan)}))
    stages = tuple(stage.to_store(unsized) for stage in plan)
    return replace(history, definition=definition.model_copy(update={"stages": stages}))


def open_study(db: Database, draft: Draft) -> History:
    """Store the draft, or add it to the study of the same name, which is resumed if cancelled."""
    db.set_up()
    mirror = Mirror(db)
    while True:  # until it is stored as asked, whoever else writes meanwhile
        history = propose(db, draft)
        definition = history.definition.model_dump(mode="json")
        if not history.studies:
            _require_free_names(mirror, draft.name, history)
            create_search(db, draft.name, definition, due_jobs(history), draft.manifest())
        elif history.definition != parse_definition(history.root.definition):
            due = due_jobs(history, has_grown=True)
            has_its_test_set = (
                history.definition.test_fingerprint == draft.definition.test_fingerprint
            )
            manifest = draft.manifest() if has_its_test_set else None
            extend_search(db, history.studies, history.jobs, definition, due, manifest)
        else:
            break
    if history.root.cancelled:
        resume(db, history.root)
    history = record_rows(db, history)
    mirror.publish_pending()
    return history


def _require_free_names(mirror: Mirror, name: str, history: History) -> None:
    stages = [f"{name}{STAGE_SEPARATOR}{stage.name}" for stage in history.plan if stage.name]
    # In this order: a racing start writes its own rows before Optuna's.
    if (taken := mirror.names_in_use([name, *stages])) and not find_study(mirror.db, name):
        raise InputError(
            f"{mirror.db} holds an Optuna study {taken[0]!r} that is not ours. Give another --name."
        )


def wants_another_trial(db: Database, root: StudyRow) -> bool:
    """Under --time, a trial is queued only once a worker is free to start it."""
    return bool(root.definition.get("seconds")) and is_short_of_work(db, root)


def queue_next_stages(db: Database, root: StudyRow) -> History | None:
    """Queue what follows the finished jobs. Return the history once nothing is left to queue."""
    while True:  # a search stays settled if all its new jobs are reused
        history = read_history(db, root)
        if not history.root.is_open:  # a racing worker has concluded it
            return None
        history.definition.require_plugins()
        history = record_rows(db, history)
        if not (history.is_settled() or wants_another_trial(db, history.root)):
            return None
        due = due_jobs(history)
        if not due:
            return history if history.is_settled() else None
        add_stages(db, history.root, due, history.jobs)
