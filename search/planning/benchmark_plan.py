"""The stages of a benchmark: for each method its trials, if it is tuned, and then its runs."""

from functools import partial
from itertools import cycle, islice

from search.planning.jobs import new_job, reference_stages, trial_jobs
from search.planning.stage import PlannedStage, names_of
from search.results import selection
from search.results.history import History
from spaces.benchmark import BenchmarkDefinition, BenchmarkMethod
from spaces.recipe import Recipe
from spaces.sampling import sample_in_turns
from spaces.settings import Params
from spaces.stage import Purpose
from storage.new_job import NewJob
from storage.schema import REPEAT


def benchmark_plan(benchmark: BenchmarkDefinition) -> list[PlannedStage]:
    stages: list[PlannedStage] = []
    for method in benchmark.methods:
        label, tuning = method.label, list[PlannedStage]()
        if benchmark.is_tuned(method):
            trials = partial(_trials, benchmark, method)
            tuning = [
                PlannedStage(f"tune-{label}", label, Purpose.TUNING, samples=True, jobs=trials)
            ]
        runs = partial(_runs, benchmark, method)
        test = PlannedStage(None, label, Purpose.TEST, names_of(tuning), replans=True, jobs=runs)
        stages += [*tuning, test]
    return [*stages, *reference_stages(benchmark)]


def recipe_to_test(history: History, method: BenchmarkMethod) -> Recipe:
    """Return the method's best trial, or else the settings that it starts from."""
    tuning = [stage for stage in history.stages(Purpose.TUNING) if stage.label == method.label]
    ranking = selection.ranked(history, history.listed(tuning))
    return (ranking[0].recipe if ranking else method).recipe()


def _trials(benchmark: BenchmarkDefinition, method: BenchmarkMethod, _: History) -> list[NewJob]:
    """Sample the method's trials. The first has the settings that it starts from."""
    study, techniques = benchmark.tuning_of(method), list(map(type, method.recipe().techniques))
    recipes = sample_in_turns(study.space, [techniques], study.tune, study.seed)
    # Every row tries the same shared settings, and so shares first stages too.
    unfixed = study.space.model_copy(update={"fixed": benchmark.space.fixed})
    shared = sample_in_turns(unfixed, [[]], study.tune, study.seed)
    pairs = islice(zip(cycle(shared), cycle(recipes)), study.tune)
    joined = (_joined(standard, trial, method.fixed) for standard, trial in pairs)
    return trial_jobs(study, list(dict.fromkeys(joined)), with_shared=True)


def _joined(standard: Recipe, trial: Recipe, fixed: Params) -> Recipe:
    """Give a method's trial the shared settings that standard joint training has drawn."""
    kept = trial.shared.model_dump(include={"class_counts", *fixed})  # that one has no counts
    return Recipe.of(standard.shared.model_copy(update=kept), trial.techniques)


def _runs(
    benchmark: BenchmarkDefinition, method: BenchmarkMethod, history: History
) -> list[NewJob]:
    recipe = recipe_to_test(history, method)
    runs, objective = benchmark.runs_of(method), benchmark.objective
    jobs = [job for run in runs for job in run.scoring_jobs(recipe, objective)]
    for step in benchmark.ladder_to(method, recipe).values():
        jobs += [run.test_jobs(step, objective)[-1] for run in runs]
    return [new_job(benchmark, REPEAT, job) for job in jobs]
