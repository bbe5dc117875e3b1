"""`search start`, `benchmark` and `run`."""

import shlex

from typer import Exit

import search
from search.cli.flags import AsJson, takes
from search.cli.results import show_best
from search.cli.tables import show_blocks
from search.records import Cost, RunResult
from search.render.formatting import (
    ACCURACIES,
    as_size,
    clock,
    counted,
    describe_head,
    describe_workers,
    labels_note,
    percent,
)
from search.render.table import Number, Table
from search.render.terminal import say, show, show_json
from search.requests.training import BenchmarkRequest, RunRequest, StartRequest
from spaces.experiment import Experiment
from trainers.runtime.results import JobFailed

LISTS = ("--methods", "--seeds", "--epochs")


@takes(StartRequest)
def start(request: StartRequest) -> None:
    """Create a study, or resume the same one, and run it."""
    from search.api.results import results_of

    status = search.start.execute(request)
    if isinstance(status, Cost):
        _show_cost(status, "study")
    elif status.cancelled:
        raise Exit(1)
    elif status.finished:
        results = results_of(status.name, request.storage)
        has_winner = results.verdict and results.verdict.winning().metrics
        if not (has_winner if request.taxonomy == "all" else results.ranked):
            error = next(trial.error for trial in reversed(results.trials) if trial.error)
            raise JobFailed(f"there is no result, because trials failed. The last one: {error}")
        show_best(results)


@takes(BenchmarkRequest)
def benchmark(request: BenchmarkRequest, as_json: AsJson = False) -> None:
    """Compare methods on the test set, over all sessions, under one protocol."""
    from search.api.results import results_of
    from search.planning.benchmarks import benchmark_name

    rows = search.benchmark.execute(request)
    if isinstance(rows, Cost):
        _show_cost(rows, "method", as_json)
        return
    results = results_of(benchmark_name(request), request.storage)
    if results.is_open:
        raise Exit(1 if results.study.cancelled else 0)
    if as_json:
        show_json(rows)
    else:
        show_best(results, hint=False)
        command = shlex.join(["search", "report", results.name, "--out", "report"])
        say("", f"For tables and figures: {command}")
    if not any(row.seeds for row in rows):
        raise Exit(1)


@takes(RunRequest)
def run(request: RunRequest, as_json: AsJson = False) -> None:
    """Train one method and score it on the test set."""
    outcome = search.run.execute(request, show_json if as_json else _show_scores)
    if isinstance(outcome, Cost):
        _show_cost(outcome, "method", as_json)


def with_lists_joined(arguments: list[str]) -> list[str]:
    """Read `--seeds 1 2` as `--seeds 1,2`. The parser takes only one word for each flag."""
    joined: list[str] = []
    for word in arguments:
        goes_on = len(joined) > 1 and (joined[-2] in LISTS or joined[-1].partition("=")[0] in LISTS)
        if goes_on and joined[-1] not in LISTS and not word.startswith("-"):
            joined[-1] += f",{word}"
        else:
            joined.append(word)
    return joined


def _show_cost(cost: Cost, heading: str, as_json: bool = False) -> None:
    if as_json:
        show_json(cost)
        return
    rows = [(s.stage, s.trials or Number(""), s.trainings, clock(s.seconds)) for s in cost.stages]
    reuse = (
        f"{counted(cost.reused, 'run')} of other studies would be reused. " if cost.reused else ""
    )
    growth = f" The database would grow by about {as_size(cost.database_bytes)}."
    growth = growth if cost.database_bytes else ""
    alone, here = (clock(cost.start_seconds + cost.seconds / n) for n in (1, len(cost.devices)))
    show_blocks(
        Table([heading, "trials", "trainings", "time"], rows),
        f"About {counted(cost.trainings, 'training')}: {alone} for one worker, {here} here. "
        f"{describe_workers(cost.devices)} {reuse}Nothing was stored.",
        f"A worker on the CPU takes up to about {as_size(cost.memory_bytes)} of memory.{growth}",
    )


def _show_scores(result: RunResult) -> None:
    rows = [
        (s.session, percent(s.acc), percent(s.base_acc), percent(s.inc_acc))
        for s in result.sessions
    ]
    names = [name for name in ("gacc_last", "harmonic", "aacc", "gacc") if name in result.metrics]
    experiment = Experiment.from_stored({k: result.experiment[k] for k in Experiment.model_fields})
    note = labels_note(experiment, result.protocol["labels_per_class"])
    show_blocks(
        [
            f"{result.method}, seed {result.seed}: accuracy in % on the test set.",
            experiment.describe(),
        ],
        Table(["session", *ACCURACIES.values()], rows, note),
        ", ".join(f"{name} {percent(result.metrics[name])}" for name in names)
        + f". Trained in {result.train_seconds:.1f} s on {result.hardware['device']}.",
    )
    if result.heads:
        show(f"The last session's model was chosen on validation {describe_head(result.heads[0])}.")
    if estimate := result.estimate:
        scores = ", ".join(f"{ACCURACIES[m]} {percent(estimate.metrics[m])}" for m in ACCURACIES)
        show("", f"New classes are unmeasured. On validation ({estimate.validation}): {scores}.")
