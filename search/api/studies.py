"""Start a search or a benchmark, and see it through."""

from collections.abc import Sequence

from search.api.follower import Follower, TrialFeed
from search.api.use_case import use_case
from search.execution.devices import (
    assign_devices,
    find_devices,
    memory_to_share,
    say_shortage,
)
from search.execution.pool import WorkerPool
from search.execution.worker import WorkerConfig
from search.planning.benchmarks import draft_benchmark
from search.planning.orchestrator import Draft, open_study, propose
from search.planning.searches import draft_search
from search.records import BenchmarkRow, Cost, StudyStatus
from search.render.commands import worker_command
from search.render.formatting import counted, describe_workers, experiment_note, labels_note
from search.render.progress import ProgressDisplay
from search.render.subject import time_is_up
from search.render.terminal import say
from search.requests.fit import FitRequest
from search.requests.training import BenchmarkRequest, StartRequest, StudyRequest
from search.results.history import History, read_history
from search.results.results import read_results
from search.results.status import read_statuses
from search.results.studies import require_study
from spaces import registry
from spaces.benchmark import BenchmarkDefinition
from spaces.definitions import parse_definition
from spaces.fit import FitDefinition
from spaces.study import SearchDefinition
from storage.database import Database
from storage.reuse import count_borrowed, count_copied
from storage.schema import COMPLETE
from storage.studies import StudyRow, find_study, tally
from trainers.data.moves import remember_move

REFRESH_SECONDS = 0.5


@use_case(StartRequest)
def start(request: StartRequest) -> StudyStatus | Cost:
    """Create a study, or resume the same one, and return its status once it has finished.

    With `workers=0` the study is only queued. With `dry_run=True` the answer is a `Cost`.

    Example:
        search.start("reweighting", name="first", trials=4, epochs=2)
    """
    with Database(request.storage) as db:
        draft = draft_search(db, request)
        return _launch(db, draft, request) or read_statuses(db, draft.name)[0]


@use_case(BenchmarkRequest)
def benchmark(request: BenchmarkRequest) -> list[BenchmarkRow] | Cost:
    """Compare methods on the test set under one protocol, and return the table's rows.

    With `workers=0` the runs are only queued. With `dry_run=True` the answer is a `Cost`.

    Example:
        small = {"dataset": "images", "backbone": "resnet8", "epochs": 1}
        rows = search.benchmark(["joint", "teen"], name="table", seeds=[1], **small)
        print({row.label: row.metrics["acc_last"].mean for row in rows})
    """
    with Database(request.storage) as db:
        draft = draft_benchmark(db, request)
        if cost := _launch(db, draft, request):
            return cost
        return [row.as_row() for row in read_results(db, draft.name).comparison.candidates]


def _launch(db: Database, draft: Draft, request: StudyRequest) -> Cost | None:
    devices = assign_devices(request.device, workers=request.workers)
    proposed = propose(db, draft)
    _say_additions(draft, proposed)
    study = proposed.definition
    note = experiment_note(study.experiment, study.budgets(), study.describe_repeats())
    note = f"{note} {labels_note(study.experiment, study.labels_per_class)}".strip()
    if request.dry_run:
        from search.planning.estimate import estimate  # imports torch

        timed = devices or find_devices(request.device)[:1]
        say(f"Timing a few steps on {timed[0]}: {note}")
        free = memory_to_share(timed, request.workers)
        cost = estimate(db, proposed, draft.dataset, timed, free)
        if free is not None:
            say_shortage(len(timed), cost.memory_bytes, free)
        return cost

    feed = TrialFeed(db, proposed, request.on_trial)
    see_through(db, draft, note, devices, request, feed)
    return None


def _follow_move(old: str, new: str) -> None:
    if old != new:
        remember_move(old, new)
        say(f"Its images are now in {new}. Workers on other machines may need --data-root.")


def see_through(
    db: Database,
    draft: Draft,
    note: str,
    devices: Sequence[str],
    request: StudyRequest | FitRequest,
    feed: TrialFeed,
) -> None:
    """Store a study, and work on it with these devices until it has finished."""
    was_stored = db.has_tables() and find_study(db, draft.name)
    history = open_study(db, draft)
    root = history.root
    say(f"Study {root.name} in {db}: {note}")
    _follow_move(history.definition.experiment.dataset, draft.definition.experiment.dataset)
    _say_small_spaces(history)
    if was_stored and root.is_open and (complete := tally(db, root).trials[COMPLETE]):
        say(f"Resuming with {complete} trials complete.")
    said = _say_reuse(db, root)
    if root.is_open and devices:
        config = WorkerConfig(
            root.id,
            data_root=request.data_folder,
            plugins=registry.files_in_use(),
            free_bytes=memory_to_share(devices, request.workers),
        )
        _work_on(db, root, devices, config, feed)
        _say_reuse(db, root, said)  # later stages may have reused more
    elif root.is_open:
        say(f"Queued. With the same storage, run: {worker_command(root.name, history.definition)}")
    if root.definition.get("seconds"):
        _say_time_is_up(read_history(db, root))
    feed.deliver(root)


def _work_on(
    db: Database, root: StudyRow, devices: Sequence[str], config: WorkerConfig, feed: TrialFeed
) -> None:
    say(describe_workers(devices))
    try:
        with WorkerPool(db, devices, config) as pool, ProgressDisplay() as display:
            follower = Follower(db, root, display, feed)
            while not pool.wait(REFRESH_SECONDS):
                follower.refresh()
    except KeyboardInterrupt:
        say("Stopped. Finished trials are kept; the same command resumes.")
        raise
    if require_study(db, root.name).cancelled:
        say("The study was cancelled. The same command resumes it.")


def _say_additions(draft: Draft, proposed: History) -> None:
    """Say what a stored study gains, since a flag that is left out adds its default."""
    if not proposed.studies:
        return
    before, after = parse_definition(proposed.root.definition), proposed.definition
    if isinstance(before, BenchmarkDefinition) and isinstance(after, BenchmarkDefinition):
        added: dict[str, Sequence[object]] = {
            "methods": [method.label for method in after.methods if method not in before.methods],
            "seeds": [seed for seed in after.seeds() if seed not in before.seeds()],
            "epochs": [epochs for epochs in after.budgets() if epochs not in before.budgets()],
        }
        for axis, levels in sorted(after.repeats().items() - before.repeats().items()):
            added[axis.replace("_", "-")] = [levels]
        if flags := [
            f"--{flag} {','.join(map(str, values))}" for flag, values in added.items() if values
        ]:
            say(f"{draft.name} exists. This adds {' '.join(flags)}. Every method gets every run.")
    elif isinstance(before, SearchDefinition) and isinstance(after, SearchDefinition):
        count = "trials_per_method" if after.trials_per_method else "trials"
        had, wanted, has = (getattr(study, count) for study in (before, draft.definition, after))
        if wanted != had:
            change = f"this {'raises' if has > had else 'lowers'} it to {has}"
            change = "it keeps them all" if has == had else change
            say(f"{draft.name} exists with --{count.replace('_', '-')} {had}, and {change}.")


def _say_small_spaces(history: History) -> None:
    study = history.definition
    if isinstance(study, SearchDefinition) and not study.trials_per_method:
        for stage in history.plan:
            count = history.count_settings([stage])
            if count and (count := count + history.count_unqueued(stage)) < study.trials:
                say(f"The {stage.label} space holds only {count} different trials.")


def _say_time_is_up(history: History) -> None:
    if short := history.cut_short():
        remedy = "The same command with more --time, or with none, goes on"
        if any(map(history.is_frozen, short)):
            remedy = "For more, give more --time and another --name: finished trials are reused"
        say(f"{time_is_up(history)} {remedy}.")


def _say_reuse(db: Database, root: StudyRow, said: Sequence[str] = ()) -> list[str]:
    copied, borrowed, lines = count_copied(db, root), count_borrowed(db, root), []
    may_be_fresh = not isinstance(parse_definition(root.definition), FitDefinition)
    for source in copied | borrowed:
        counts = {"run": copied[source], "shared stage": borrowed[source]}
        what = " and ".join(counted(count, noun) for noun, count in counts.items() if count)
        again = " To train again, give --fresh and a new --name." if may_be_fresh else ""
        lines.append(f"{what} reused from {source}.{again}")
    for line in lines:
        if line not in said:
            say(line)
    return lines
