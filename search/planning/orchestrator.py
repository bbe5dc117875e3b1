"""Turn a request into a stored search, and move that search on. There is no daemon: workers do."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from search.analysis import selection
from search.analysis.history import History
from search.analysis.results import results_of
from search.analysis.verdict_builder import reach_verdict
from search.planning.benchmark_jobs import benchmark_stages
from search.planning.halving import check_halving
from search.planning.stages import first_stages, next_stages
from search.reporting.summary import as_markdown, summarise
from spaces.errors import InputError, require_known
from spaces.ranges import Value
from spaces.recipe import FULL_DATA, PAPER, STANDARD, TAXONOMIES, Recipe
from spaces.registry import every_technique, techniques_of
from spaces.settings import Technique
from spaces.space import Space
from spaces.study import MAX_TRIALS, StudyDefinition, StudyOptions, check_objective
from storage.control import resume
from storage.creation import (
    STAGE_SEPARATOR,
    Stages,
    add_stages,
    conclude,
    create_search,
    extend_search,
)
from storage.database import Database
from storage.mirror import Mirror
from storage.queue import LEASE_SECONDS, has_unfinished_jobs, planning
from storage.schema import TRIAL
from storage.studies import StudyRow, find_study, list_studies
from trainers.data.catalog import locate
from trainers.data.dataset import Dataset
from trainers.preparation import prepare
from trainers.protocol import SessionData

MAX_NAME_LENGTH = 200


@dataclass(frozen=True)
class Plan:
    name: str
    definition: StudyDefinition
    dataset: Dataset
    stages: Stages  # the first ones; what follows depends on their results


def plan_search(
    db: Database,
    *,
    name: str | None,
    dataset: str | Path,
    settings: Mapping[str, Value],
    ranges: Mapping[str, object],
    options: Mapping[str, object],
    experiment: Mapping[str, object],
    data_root: Path | None = None,
) -> Plan:
    """Check the whole request, the cheap parts first. Nothing is stored yet."""
    check_objective(str(options["objective"]))
    study = StudyOptions.checked(**options)
    space = Space.parse(settings, ranges, _techniques_within(study))
    location = locate(dataset)
    if name is None:
        name = f"{Path(location).resolve().name}-{study.method or study.taxonomy}"
    check_name(name)

    earlier_ones = (
        s.definition["experiment"] for s in (list_studies(db) if db.has_tables() else [])
    )
    if any(e["dataset"] == location and not e.get("by_name") for e in earlier_ones):
        experiment = {**experiment, "by_name": False}  # the order that its studies already have
    prepared = prepare(dataset, experiment, data_root, scores_test=study.taxonomy == "all")
    data = prepared.dataset
    definition = StudyDefinition(
        **dict(study),
        experiment=prepared.experiment,
        space=space.model_copy(update={"dataset_defaults": prepared.defaults(study.method)}),
    )
    # What would fail every job is refused now.
    SessionData(data, definition.experiment, "validation")
    Recipe.parse(study.method or STANDARD, {}).check_budget(definition.experiment.epochs)
    if study.halving:
        check_halving(definition)
    builds_on_others = study.taxonomy in ("combination", "head")
    earlier = _earlier_trials(db, definition) if builds_on_others else []
    return Plan(name, definition, data, first_stages(definition, earlier))


def check_name(name: str) -> str:
    if (
        not (name.strip() and name.isprintable())
        or STAGE_SEPARATOR in name
        or len(name) > MAX_NAME_LENGTH
    ):
        raise InputError(
            f"A study's name needs 1 to {MAX_NAME_LENGTH} printable characters, and no /."
        )
    return name


def open_search(db: Database, plan: Plan) -> StudyRow:
    """Store the planned search, or find that the same one is there already."""

    def check(stored: StudyDefinition) -> None:
        if stored.benchmark:
            raise InputError(f"{plan.name!r} is a benchmark. Give another --name.")
        if differences := stored.differences(plan.definition):
            raise InputError(
                f"The study {plan.name!r} exists with other settings: {'; '.join(differences)}. "
                "Repeat its settings to resume it, or give another --name."
            )

    return open_stored(db, plan.name, plan.definition, plan.stages, check)


def open_stored(
    db: Database,
    name: str,
    definition: StudyDefinition,
    stages: Stages,
    check: Callable[[StudyDefinition], object],
) -> StudyRow:
    """Create it unless the name is taken. `check` then sees what is stored under that name."""
    db.set_up()
    mirror = Mirror(db)
    # In this order: a racing start writes its own rows before Optuna's.
    if mirror.has_study(name) and not find_study(db, name):
        raise InputError(
            f"{db} holds an Optuna study {name!r} that is not ours. Give another --name."
        )
    root = create_search(db, name, definition.model_dump(mode="json"), stages)
    check(StudyDefinition.from_stored(root.definition))
    if root.cancelled:
        resume(db, root)
    mirror.publish_pending()
    return root


def advance(mirror: Mirror, root: StudyRow, lease_seconds: float = LEASE_SECONDS) -> None:
    """If all of a search's jobs have finished, queue its next stage or conclude it."""
    if not has_unfinished_jobs(mirror.db, root):
        with planning(mirror.db, root, lease_seconds) as is_ours:
            if is_ours:
                _plan_or_conclude(mirror, root)


def _plan_or_conclude(mirror: Mirror, root: StudyRow) -> None:
    db = mirror.db
    history = History.read(db, root)
    if not history.is_settled():  # a racing worker has just added a stage
        return
    root = history.root  # a benchmark may have grown since
    if history.definition.benchmark:
        extend_search(db, root, root.definition, benchmark_stages(history.definition, history))
        if has_unfinished_jobs(db, root):
            mirror.publish_pending()
            return
        history = History.read(db, root)
    elif stages := next_stages(history):
        add_stages(db, root, stages)
        mirror.publish_pending()
        return

    mirror.publish_pending()
    verdict = reach_verdict(db, history)
    with_trials = {job.study_id for job in history.jobs if job.role == TRIAL}
    for study in history.studies:
        if study.id in with_trials | {root.id}:
            results = results_of(history, study, verdict)
            mirror.write_note(study, as_markdown(summarise(results)))
    # Last, so that a crash repeats it all.
    conclude(db, root, verdict.model_dump(mode="json") if verdict else None)


def _techniques_within(study: StudyOptions) -> list[type[Technique]]:
    """The techniques that the search may try, once its scope and size are checked."""
    if (study.taxonomy is None) == (study.method is None):
        raise InputError("Give either --taxonomy, such as reweighting or all, or --method.")
    if study.method is not None:
        recipe = Recipe.parse(study.method, {})
        if recipe.part("head") or FULL_DATA in study.method or PAPER in study.method:
            raise InputError(
                f"{study.method} cannot be searched on its own. `search run` trains it, "
                "and --taxonomy head searches the heads."
            )
        return [type(technique) for technique in recipe.techniques]

    assert study.taxonomy is not None
    require_known("taxonomy", study.taxonomy, [*TAXONOMIES, "combination", "all"])
    is_single = study.taxonomy in TAXONOMIES
    techniques = (
        techniques_of(study.taxonomy)
        if is_single
        else [t for t in every_technique() if t.taxonomy != "fscil"]
    )
    if not is_single and study.trials < 2:
        raise InputError(
            "A combination study needs at least 2 trials: the paper's recipe and the winners' join."
        )
    largest = max(sum(t.taxonomy == taxonomy for t in techniques) for taxonomy in TAXONOMIES)
    if (size := largest * (study.trials_per_method or 0)) > MAX_TRIALS:
        raise InputError(f"That makes a study of {size} trials, and the limit is {MAX_TRIALS}.")
    return techniques


def _earlier_trials(db: Database, asked: StudyDefinition) -> list[selection.Scored]:
    """The trials of finished searches that were scored on the same images in the same way."""
    trials = []
    for study in list_studies(db) if db.has_tables() else []:
        if study.stage or study.is_open:
            continue
        history = History.read(db, study)
        try:
            if history.definition.benchmark or not history.definition.is_comparable(asked):
                continue
        except InputError:  # from a newer release
            continue
        for stage in (None, *selection.SEARCH_STAGES):
            # Combination trials have tuned shared settings, so they cannot rank techniques.
            if {stage, history.definition.taxonomy}.isdisjoint(("head", asked.taxonomy)):
                trials += history.listed([stage])
    return [s for s in selection.ranked(trials) if not s.recipe.part("fscil")]
