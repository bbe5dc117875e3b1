"""`search benchmark`."""

import shlex
from collections.abc import Iterable
from functools import partial
from typing import Annotated

from typer import Context, Exit, Option

from search.analysis.results import read_results
from search.cli import options
from search.cli.dry_run import show_costs
from search.cli.results import show_best
from search.cli.start import run_search
from search.cli.tables import experiment_note
from search.execution.devices import assign_devices, find_devices
from search.reporting.terminal import quieten_optuna, say, show_json
from spaces.errors import InputError
from spaces.experiment import choices_in
from spaces.fscil import THE_EIGHT
from spaces.recipe import PAPER, STANDARD
from spaces.study import DEFAULT_OBJECTIVE
from storage.database import Database

DEFAULT_METHODS = [STANDARD, PAPER, "prototype", *(method.name for method in THE_EIGHT)]
LISTS = ("--methods", "--seeds", "--epochs")


def benchmark(
    context: Context,
    methods: Annotated[
        list[str] | None,
        Option(
            help="As for run, with commas between them. study:NAME is that study's winner.",
            show_default="joint, joint-paper, prototype and the eight FSCIL methods",
        ),
    ] = None,
    seeds: Annotated[
        list[str] | None, Option(help="Seeds of training.", show_default="1,2,3")
    ] = None,
    epochs: Annotated[
        list[str] | None, Option(help="One budget, or several.", show_default="by dataset")
    ] = None,
    tune: Annotated[int, Option(min=0, metavar="N", help="First give each method N trials.")] = 0,
    vary_shots: Annotated[
        bool, Option("--vary-shots", help="Each seed draws its own shots.")
    ] = False,
    name: Annotated[
        str | None, Option(help="An existing one is added to.", show_default="DATASET-benchmark")
    ] = None,
    objective: options.Objective = DEFAULT_OBJECTIVE,
    validation: options.Validation = None,
    config: options.Config = None,
    dataset: options.Dataset = "digits",
    data_root: options.DataRoot = None,
    image_size: options.ImageSize = None,
    flip: options.Flip = None,
    shots: options.Shots = None,
    ways: options.Ways = None,
    base_classes: options.BaseClasses = None,
    new_classes: options.NewClasses = None,
    split_seed: options.SplitSeed = None,
    skip_bad: options.SkipBad = False,
    backbone: options.Backbone = None,
    weights: options.Weights = None,
    joint_data: options.JointData = "nine-tenths",
    precision: options.Precision = "mixed",
    settings: options.Settings = None,
    workers: options.Workers = None,
    device: options.Device = "auto",
    dry_run: options.DryRun = False,
    as_json: options.AsJson = False,
    storage: options.Storage = None,
) -> None:
    """Compare methods on the test set, over all sessions, under one protocol."""
    from search.planning.benchmarks import (
        additions,
        open_benchmark,
        plan_benchmark,
        stored_benchmark,
    )

    quieten_optuna()
    file = options.experiment_file(context)
    with Database(storage) as db:
        plan = plan_benchmark(
            db,
            name=name,
            dataset=dataset,
            methods=_split(methods) or DEFAULT_METHODS,
            seeds=_numbers("--seeds", seeds) or [1, 2, 3],
            epochs=_numbers("--epochs", epochs),
            tune=tune,
            vary_shots=vary_shots,
            objective=objective,
            settings=file.settings | options.parse_settings(settings),
            ranges=file.ranges,
            choices=choices_in(context.params),
            data_root=data_root,
        )
        name, devices = plan.name, assign_devices(device, workers=workers)
        if (stored := stored_benchmark(db, plan)) and (added := additions(plan, stored.definition)):
            say(f"{name} exists, and this adds {' '.join(added)}. Every method gets every run.")
        if dry_run:
            from search.planning.estimate import estimate_benchmark

            timed = devices or find_devices(device)[:1]
            show_costs(plan.definition, partial(estimate_benchmark, db, plan, stored), timed)
            return

        root = open_benchmark(db, plan)
        note = experiment_note(plan.definition.experiment, plan.definition.budgets())
        say(f"Benchmark {name} in {db}: {note}")
        if root.is_open and not devices:
            command = shlex.join(["search", "worker", "--study", name])
            say(f"Queued. With the same storage, run: {command}")
            return
        if root.is_open:
            run_search(db, root, devices, data_root)
        results = read_results(db, name)

    if as_json:
        show_json([contestant.to_json() for contestant in results.comparison])
    else:
        show_best(results, hint=False)
        say(
            f"\nFor tables and figures: {shlex.join(['search', 'report', name, '--out', 'report'])}"
        )
    if not any(contestant.outcomes for contestant in results.comparison):
        raise Exit(1)


def with_lists_joined(arguments: list[str]) -> list[str]:
    """`--seeds 1 2` means `--seeds 1,2`. The parser takes only one word for each flag."""
    joined: list[str] = []
    for word in arguments:
        goes_on = len(joined) > 1 and (joined[-2] in LISTS or joined[-1].partition("=")[0] in LISTS)
        if goes_on and joined[-1] not in LISTS and not word.startswith("-"):
            joined[-1] += f",{word}"
        else:
            joined.append(word)
    return joined


def _split(entries: Iterable[str] | None) -> list[str]:
    words = (word.strip() for entry in entries or [] for word in entry.split(","))
    return list(dict.fromkeys(filter(None, words)))


def _numbers(flag: str, entries: Iterable[str] | None) -> list[int]:
    try:
        return list(dict.fromkeys(map(int, _split(entries))))
    except ValueError:
        raise InputError(f"{flag} takes whole numbers, such as 1,2,3.") from None
