"""The stages of a benchmark: for each method its trials, if it is tuned, and then its runs."""

from functools import partial
from itertools import cycle, islice, starmap

from search.planning.jobs import new_job, reference_stages, trial_jobs
from search.results import selection
from search.results.history import History
from search.results.stage import Purpose, Stage
from spaces.benchmark import BenchmarkDefinition, BenchmarkMethod
from spaces.recipe import Recipe
from spaces.sampling import sample_methods
from storage.new_job import NewJob
from storage.schema import REPEAT


def benchmark_plan(benchmark: BenchmarkDefinition) -> list[Stage]:
    stages: list[Stage] = []
    for method in benchmark.methods:
        label, tuning = method.label, list[Stage]()
        if benchmark.is_tuned(method):
            trials = partial(_trials, benchmark, method)
            tuning = [Stage(f"tune-{label}", label, Purpose.TUNING, trials, samples=True)]
        runs = partial(_runs, benchmark, method, tuning)
        stages += [*tuning, Stage(None, label, Purpose.TEST, runs, tuple(tuning), replans=True)]
    return [*stages, *reference_stages(benchmark)]


def _trials(benchmark: BenchmarkDefinition, method: BenchmarkMethod, _: History) -> list[NewJob]:
    """Sample the method's trials. The first has the settings that it starts from."""
    study, techniques = benchmark.tuning_of(method), [*map(type, method.recipe().techniques)]
    recipes = sample_methods(study.space, [techniques], study.tune, study.seed)
    if study.revised:  # every row tries the same shared settings, and so shares first stages too
        shared = sample_methods(study.space, [[]], study.tune, study.seed)
        pairs = islice(zip(cycle(shared), cycle(recipes)), study.tune)
        recipes = [*dict.fromkeys(starmap(_joined, pairs))]
    return trial_jobs(study, recipes, with_shared=study.revised or not techniques)


def _joined(standard: Recipe, own: Recipe) -> Recipe:
    """Give a method's trial the shared settings that standard joint training has drawn."""
    kept = own.shared.model_dump(include={"best_epoch", "class_counts"})  # which that one ignores
    return Recipe.of(standard.shared.model_copy(update=kept), own.techniques)


def _runs(
    benchmark: BenchmarkDefinition, method: BenchmarkMethod, tuning: list[Stage], history: History
) -> list[NewJob]:
    recipe = selection.best_recipe(history, history.listed(tuning), method.recipe())
    objective = benchmark.objective
    return [
        new_job(benchmark, REPEAT, job)
        for run in benchmark.runs_of(method)
        for job in [*run.test_jobs(recipe, objective), run.validation_job(recipe, objective)]
        if job
    ]
