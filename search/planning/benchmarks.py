"""From a request for a benchmark to its draft."""

from dataclasses import replace
from pathlib import Path

from search.planning.labels import RowLabel
from search.planning.orchestrator import Draft, check_name
from search.planning.replicates import check_splits, choose_replicates, has_other_shots
from search.requests.base import as_list
from search.requests.training import BenchmarkRequest
from search.results.results import read_results
from spaces import registry
from spaces.benchmark import (
    AXES,
    MAX_RUNS,
    WINNER_OF,
    BenchmarkDefinition,
    BenchmarkMethod,
)
from spaces.definitions import parse_definition
from spaces.errors import InputError, require_known
from spaces.experiment import Experiment
from spaces.fscil import THE_EIGHT
from spaces.recipe import PAPER, STANDARD, STRONG, Recipe
from spaces.shared import check_rates
from spaces.space import Space
from spaces.study import MAX_TRIALS, VOUCHED_FOR
from storage.database import Database
from storage.studies import find_study
from trainers.data.catalog import locate
from trainers.run.preparation import Prepared, prepare
from trainers.runtime.progress import log
from trainers.validation.session_data import SessionData

DEFAULT_METHODS = (
    *(STANDARD, PAPER, "prototype"),
    *(method.name for method in THE_EIGHT),
    # These rows share their head, their test views and their offset.
    *(STRONG, "incremental-whitened+offset", "fact+whitened+offset", "savc+whitened+offset"),
)
DEFAULT_SEEDS = (1, 2, 3)
TUNING_SEED = 0  # none of the usual test seeds


def benchmark_name(request: BenchmarkRequest) -> str:
    default = f"{Path(locate(request.dataset)).resolve().name}-benchmark"
    return check_name(default if request.name is None else request.name)


def draft_benchmark(db: Database, request: BenchmarkRequest) -> Draft:
    """Check the whole request, the cheap parts first."""
    labels, seeds = request.methods or DEFAULT_METHODS, as_list(request.seeds or DEFAULT_SEEDS)
    budgets, name = as_list(request.epochs or ()), benchmark_name(request)
    size = len(labels) * len(seeds) * max(1, len(budgets))
    size *= (request.class_orders or 1) * (request.shot_draws or 1)
    if size > MAX_RUNS or len(labels) * request.tune > MAX_TRIALS:
        raise InputError(f"A benchmark has at most {MAX_RUNS} runs and {MAX_TRIALS} trials.")
    for label in labels:
        if not label.startswith(WINNER_OF):
            RowLabel.parse(label)
    space = Space.parse(request.all_settings(), request.all_ranges(), registry.every_technique())

    root = find_study(db, name) if db.has_tables() else None
    stored = parse_definition(root.definition) if root else None
    choices = request.choices() | {"epochs": max(budgets, default=None)}
    prepared = prepare(request.dataset, choices, request.data_folder, scores_test=True)
    largest = prepared.experiment
    largest.check_budget(min(budgets, default=largest.epochs))
    SessionData(prepared.dataset, largest, "validation")
    varied = choose_replicates(
        request, stored, prepared.dataset, largest.has_fixed_backbone(budgets)
    )
    seeds_draw = varied["vary_shots"] and has_other_shots(prepared.dataset)
    by_seed = {seed: largest.with_draw(seed if seeds_draw else 1) for seed in seeds}
    # Rows that are added to a benchmark get the defaults that suit its first budget.
    first_budget = (stored.experiment if stored else largest).epochs
    prepared = replace(prepared, experiment=largest.at_budget(first_budget))
    methods = [_method(db, label, prepared, space, request.as_published) for label in labels]
    if not request.methods:
        methods = _able_to_run(methods, largest)
    for method in methods:
        experiment = largest.at_budget(method.epochs)
        experiment.check_budget(experiment.epochs)
        method.recipe().check(experiment)
    solvers = {solver for method in methods for solver in method.recipe().solvers()}
    solvers.update(space.drawn_solvers() if request.tune else ())
    request.check_rates(solvers)
    check_rates(space.given_ranges() if request.tune else (), solvers)
    in_rows = {key for method in methods for key in method.recipe().all_params()}
    for key in sorted(set(request.settings or {}) - in_rows) if not stored else ():
        log.warning("Warning: none of these rows has the setting %s.", key)
    definition = BenchmarkDefinition.checked(
        **request.values_for(BenchmarkDefinition)
        | {
            "seed": TUNING_SEED,
            "experiment": largest,
            "space": prepared.filled_in(space, STANDARD, request.as_published),
            "test_fingerprint": prepared.dataset.test_fingerprint(),
            "untested": prepared.untested_classes(),
            "seen_in_training": prepared.seen_in_training,
            "labels_per_class": prepared.labels_per_class(),
            "commits": prepared.commits,
            "plugins": registry.origins_of(name for method in methods for name in method.plugins),
            "methods": methods,
            "runs": [],
            **varied,
            "ladder": _top_of_ladder(request, methods),
        }
    )
    runs = [
        definition.run_of(drawn.at_budget(epochs), seed)
        for epochs in budgets or [largest.epochs]
        for seed, drawn in by_seed.items()
    ]
    definition = definition.model_copy(update={"runs": runs})
    check_splits(definition, prepared.dataset)
    if limit := definition.base_limit:
        for method in methods:
            for run in definition.runs_of(method):
                limit.check(method.recipe(), run.experiment)
    return Draft(name, definition, prepared.dataset)


def _top_of_ladder(request: BenchmarkRequest, methods: list[BenchmarkMethod]) -> str | None:
    if request.ladder is None:
        return None if request.methods else STRONG
    recipes = {method.label: method.recipe() for method in methods}
    require_known("row", request.ladder, recipes)
    if recipes[request.ladder].part("fscil") or recipes[request.ladder].full_data:
        raise InputError(
            f"A ladder ends at joint training on the shots, and {request.ladder} is not that."
        )
    return request.ladder


def _able_to_run(methods: list[BenchmarkMethod], experiment: Experiment) -> list[BenchmarkMethod]:
    reasons = {method.label: method.recipe().obstacle(experiment) for method in methods}
    if unable := [label for label, reason in reasons.items() if reason]:
        message = "These cannot run, and are left out: %s. As for the first: %s"
        log.info(message, ", ".join(unable), reasons[unable[0]])
    return [method for method in methods if method.label not in unable]


def _method(
    db: Database, label: str, prepared: Prepared, space: Space, as_published: bool
) -> BenchmarkMethod:
    if not label.startswith(WINNER_OF):
        row = RowLabel.parse(label)
        settings = Recipe.parse(row.method, {}).all_params()
        chosen = {key: value for key, value in space.chosen_values().items() if key in settings}
        prepared = replace(prepared, experiment=prepared.experiment.at_budget(row.epochs))
        recipe = row.recipe(prepared.defaults(row.method, as_published) | chosen)
        return BenchmarkMethod.of(recipe, label=label, epochs=row.epochs, fixed=row.settings)

    results = read_results(db, label.removeprefix(WINNER_OF))
    if results.is_fit:
        raise InputError(f"{results.name} is a fit, which has no sessions and so no recipe.")
    theirs, ours = (
        experiment.model_dump(exclude={*AXES, *VOUCHED_FOR, "joint_data", "precision"})
        for experiment in (results.definition.experiment, prepared.experiment)
    )
    if other := [key for key in theirs | ours if theirs.get(key) != ours.get(key)]:
        raise InputError(
            f"{results.name} was searched with another {', '.join(other)} than this benchmark has."
        )
    if isinstance(results.definition, BenchmarkDefinition) or results.is_open:
        raise InputError(f"{results.name} is not a finished search, so it has no winner.")
    (best, _), verdict = results.best_recipe(None), results.verdict
    trials = verdict.winning().trials if verdict else results.history.count_settings(results.stages)
    return BenchmarkMethod.of(best.recipe(), label=label, trials=trials)
