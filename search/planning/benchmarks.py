"""Plan a benchmark, store it, and add to it. What has run before is never run again."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from search.analysis.history import History
from search.analysis.results import StudyResults, read_results
from search.analysis.selection import LAST_RUNG, SECOND_RUNG
from search.planning.benchmark_jobs import benchmark_stages
from search.planning.orchestrator import Plan, check_name, open_stored
from spaces.benchmark import Benchmark, Entry, Run
from spaces.errors import InputError
from spaces.experiment import Experiment
from spaces.ranges import Value
from spaces.recipe import Recipe
from spaces.registry import every_technique
from spaces.space import Space
from spaces.study import MAX_TRIALS, StudyDefinition, check_objective
from storage.creation import STAGE_SEPARATOR, extend_search
from storage.database import Database
from storage.mirror import Mirror
from storage.studies import StudyRow, find_study
from trainers.data.catalog import load_dataset, locate
from trainers.preparation import Prepared, prepare
from trainers.protocol import SessionData

WINNER_OF = "study:"
MAX_RUNS = 10_000
# What may differ between the runs of one benchmark, or between it and a study whose winner it has.
AXES = {"epochs", "dataset", "weights"}


def plan_benchmark(
    db: Database,
    *,
    name: str | None,
    dataset: str | Path,
    methods: Sequence[str],
    seeds: Sequence[int],
    epochs: Sequence[int],
    tune: int,
    vary_shots: bool,
    objective: str,
    settings: Mapping[str, Value],
    ranges: Mapping[str, object],
    choices: Mapping[str, object],
    data_root: Path | None,
) -> Plan:
    check_objective(objective)
    name = check_name(f"{Path(locate(dataset)).resolve().name}-benchmark" if name is None else name)
    if (
        len(methods) * len(seeds) * max(1, len(epochs)) > MAX_RUNS
        or len(methods) * tune > MAX_TRIALS
    ):
        raise InputError(f"A benchmark has at most {MAX_RUNS} runs and {MAX_TRIALS} trials.")
    if vary_shots and choices.get("split_seed") is not None:
        raise InputError("--vary-shots takes each seed as the split seed. Leave out --split-seed.")
    for method in methods:
        if not method.startswith(WINNER_OF):
            Recipe.parse(method, {})
    space = Space.parse(settings, ranges, every_technique())

    prepared = prepare(
        dataset, {**choices, "epochs": max(epochs, default=None)}, data_root, scores_test=True
    )
    first = prepared.experiment
    first.check_budget(min(epochs, default=first.epochs))
    SessionData(prepared.dataset, first, "validation")
    shots = {seed: _with_shots(first, seed, data_root) if vary_shots else first for seed in seeds}
    runs = [
        Run.checked(
            experiment=Experiment.checked(**dict(shots[seed]) | {"epochs": budget}), seed=seed
        )
        for budget in epochs or [first.epochs]
        for seed in seeds
    ]
    entries = [_entry(db, method, prepared, space) for method in methods]
    for entry in entries:
        entry.recipe().check_budget(first.epochs)  # the largest budget
    benchmark = Benchmark(
        entries=entries,
        runs=runs,
        tune=tune,
        vary_shots=vary_shots,
        test_fingerprint=prepared.dataset.read_test().fingerprint(),
    )
    definition = StudyDefinition.checked(
        taxonomy="benchmark",
        method=None,
        trials=max(1, tune),
        trials_per_method=None,
        head=False,
        objective=objective,
        seed=0,  # of tuning, which thereby has none of the usual test seeds
        experiment=first,
        space=space.model_copy(update={"dataset_defaults": prepared.shared.to_params()}),
        benchmark=benchmark,
    )
    return Plan(name, definition, prepared.dataset, benchmark_stages(definition, None))


def stored_benchmark(db: Database, plan: Plan) -> History | None:
    """The one that the plan would add to."""
    root = find_study(db, plan.name) if db.has_tables() else None
    return History.read(db, root) if root else None


def additions(plan: Plan, stored: StudyDefinition) -> list[str]:
    """Said aloud, since a flag that is left out adds its default to every row."""
    before, after = stored.benchmark, merged(plan.name, stored, plan.definition).benchmark
    assert before is not None
    assert after is not None
    added: dict[str, Sequence[object]] = {
        "methods": [entry.label for entry in after.entries if entry not in before.entries],
        "seeds": [seed for seed in after.seeds() if seed not in before.seeds()],
        "epochs": [epochs for epochs in after.budgets() if epochs not in before.budgets()],
    }
    return [f"--{flag} {','.join(map(str, own))}" for flag, own in added.items() if own]


def open_benchmark(db: Database, plan: Plan) -> StudyRow:
    name, asked = plan.name, plan.definition
    root = open_stored(db, name, asked, plan.stages, partial(merged, name, asked=asked))
    while True:  # again if someone else added to it in between
        grown = merged(name, StudyDefinition.from_stored(root.definition), asked)
        definition = grown.model_dump(mode="json")
        if definition == root.definition or extend_search(
            db, root, definition, benchmark_stages(grown, None)
        ):
            Mirror(db).publish_pending()
            return find_study(db, name) or root
        root = find_study(db, name) or root


def merged(name: str, stored: StudyDefinition, asked: StudyDefinition) -> StudyDefinition:
    if stored.benchmark is None:
        raise InputError(f"{name!r} is a study and not a benchmark. Give another --name.")
    ours, theirs = stored.benchmark, asked.benchmark
    assert theirs is not None
    if ours.test_fingerprint not in (None, theirs.test_fingerprint):
        raise InputError(
            f"The benchmark {name!r} was scored on other test images than these. "
            "Give another --name."
        )
    kept = {key: getattr(ours, key) for key in ("entries", "runs", "test_fingerprint")}
    axes = {axis: getattr(stored.experiment, axis) for axis in AXES}
    fixed = {
        "experiment": asked.experiment.model_copy(update=axes),
        "benchmark": theirs.model_copy(update=kept),
    }
    differences = stored.differences(asked.model_copy(update=fixed))
    entries = {entry.label: entry for entry in ours.entries}
    for entry in theirs.entries:
        if entries.setdefault(entry.label, entry).recipe() != entry.recipe():
            differences.append(f"{entry.label} has other settings there")
    if differences:
        raise InputError(
            f"The benchmark {name!r} exists with other settings: {'; '.join(differences)}. "
            "Repeat its settings to add to it, or give another --name."
        )
    runs = {(run.experiment.epochs, run.seed): run for run in ours.runs}
    place = {axis: axes[axis] for axis in AXES - {"epochs"}}
    for run in theirs.runs:
        moved = Run(experiment=run.experiment.model_copy(update=place), seed=run.seed)
        runs.setdefault((run.experiment.epochs, run.seed), moved)
    grown = ours.model_copy(update={"entries": [*entries.values()], "runs": [*runs.values()]})
    return stored.model_copy(update={"benchmark": grown})


def _with_shots(experiment: Experiment, seed: int, data_root: Path | None) -> Experiment:
    redrawn = Experiment.checked(**dict(experiment) | {"split_seed": seed})
    data = load_dataset(experiment.dataset, redrawn, data_root)
    standard = data.defaults.get("standard_split")
    return redrawn.model_copy(update={"fingerprint": data.fingerprint, "standard_split": standard})


def _entry(db: Database, method: str, prepared: Prepared, space: Space) -> Entry:
    if not method.startswith(WINNER_OF):
        own = Recipe.parse(method, {}).all_params()
        chosen = {key: value for key, value in space.chosen_values().items() if key in own}
        return Entry.of(Recipe.parse(method, prepared.defaults(method) | chosen), label=method)

    results = read_results(db, method.removeprefix(WINNER_OF))
    theirs, ours = (
        experiment.model_dump(exclude=AXES | {"joint_data", "precision"})
        for experiment in (results.definition.experiment, prepared.experiment)
    )
    if other := [key for key in theirs | ours if theirs.get(key) != ours.get(key)]:
        raise InputError(
            f"{results.name} was searched with another {', '.join(other)} than this benchmark has."
        )
    if results.definition.benchmark or results.is_open:
        raise InputError(f"{results.name} is not a finished search, so it has no winner.")
    best = results.best()
    return Entry.of(Recipe.parse(best.method, best.params), label=method, trials=_trials(results))


def _trials(results: StudyResults) -> int:
    """The settings that a study tried. Retries and later rungs only repeat some."""
    if results.verdict:
        return max(1, results.verdict.winning().trials)
    later = [f"{results.name}{STAGE_SEPARATOR}{rung}" for rung in (SECOND_RUNG, LAST_RUNG)]
    sampled = (trial for trial in results.trials if trial.study not in later)
    return sum(trial.retry_of is None for trial in sampled)
