"""The commands and experiment files that make a study or a run again, or another on its data."""

import os
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import tomli_w

from search.render.formatting import labels_note
from search.requests.durations import spelled_time
from search.requests.experiment_file import RECIPE_HEADING
from search.requests.fit import FitRequest
from search.requests.shared import WithPlugins
from search.requests.training import BenchmarkRequest, RunRequest, StartRequest, StudyRequest
from search.results.candidate import Candidate, Outcome
from search.results.history import History
from search.results.results import StudyResults
from spaces.benchmark import BenchmarkDefinition
from spaces.errors import InputError
from spaces.experiment import JOIN, NO_WEIGHTS, Experiment, joined_names
from spaces.fit import FitDefinition
from spaces.runs import Replicate
from spaces.settings import Params
from spaces.shared import RATES
from spaces.study import SearchDefinition, StudyDefinition
from spaces.variation import variations_of, without_variation
from storage.studies import JobRow
from trainers.data.moves import moved_place

RANGES_FILE = "ranges.toml"
PATHS = ("dataset", "backbone", "weights", "plugins", "fixes")  # the options that may name files
DRAWS = ("split_seed", "class_order", "shot_draw")  # and those that decide the shots
REQUESTS: dict[str, type[StudyRequest]] = {"start": StartRequest, "benchmark": BenchmarkRequest}


def as_it_ran(history: History) -> StudyDefinition:
    """Put the number of trials in place of --time, where one number gives the same trials."""
    study, short = history.definition, history.cut_short()
    if not isinstance(study, SearchDefinition) or history.root.is_open:
        return study
    if not short:
        return study.model_copy(update={"seconds": None})
    if study.taxonomy == "all":  # its stages have different numbers
        return study
    counts = {"trials": history.count_settings(short), "trials_per_method": None}
    return study.model_copy(update=counts | {"seconds": None})


def reproduction(name: str, study: StudyDefinition) -> str:
    if isinstance(study, FitDefinition):
        return fit_command(name, study)
    if not isinstance(study, BenchmarkDefinition):
        assert isinstance(study, SearchDefinition)
        time = study.seconds and spelled_time(study.seconds)
        command = _whole_command("start", study, name=name, time=time, **_stated_or_free(study))
        caveat = "# How many trials fit in --time depends on the machine.\n" if time else ""
        return caveat + command
    return "\n".join(_benchmark_commands(name, study))


def _benchmark_commands(name: str, study: BenchmarkDefinition) -> Iterator[str]:
    """Begin at the budget that its defaults and its tuning follow. Each budget keeps its seeds."""
    first, steps = study.experiment.epochs, defaultdict(list)
    for budget in sorted(study.budgets(), key=lambda budget: budget != first):
        seeds = tuple(run.seed for run in study.runs if run.experiment.epochs == budget)
        steps[budget > first, seeds].append(budget)
    for (_, seeds), budgets in steps.items():
        trains = any(budgets) or len(steps) == 1
        methods = [m.label for m in study.methods if trains or not m.recipe().needs_training()]
        yield benchmark_command(name, study, methods, sorted(budgets), seeds)


def _stated_or_free(study: SearchDefinition) -> dict[str, object]:
    """Leave out the options that its trials vary, and state those that they otherwise would."""
    experiment, free = study.experiment, study.space.variations
    options = variations_of(experiment) if study.has_extended_study else {}
    return {name: None if name in free else getattr(experiment, name) for name in options}


def benchmark_command(
    name: str,
    study: BenchmarkDefinition,
    methods: Sequence[str],
    budgets: Sequence[int],
    seeds: Sequence[int] = (),
) -> str:
    """Return a command for these rows of a benchmark, which adds them if the name is its own."""
    asked: dict[str, str | None] = {
        "methods": listed(methods),
        "epochs": listed(budgets),
        "seeds": listed(seeds or study.seeds()),
    }
    asked["ladder"] = study.ladder if study.ladder in methods else None
    is_fixed = study.experiment.has_fixed_backbone(study.budgets())
    if is_fixed and not study.vary_shots and study.shot_draws == 1:
        asked["split_seed"] = str(study.experiment.split_seed)  # or a new one would vary them
    repeats = {"class_orders": None, "shot_draws": None} | study.repeats()
    return _whole_command("benchmark", study, name=name, **asked, **repeats)


def on_same_data(command: str, study: StudyDefinition, /, **asked: object) -> str:
    """Return a command that starts a study with this one's experiment and objective."""
    words = REQUESTS[command].as_words(_portable(_shared(study) | asked))
    return shlex.join(["search", command, *words])


def run_options(row: Candidate, outcome: Outcome) -> dict[str, Any]:
    """Return the options of `search run` that give one of a row's runs, leaving no default."""
    spec, hardware = outcome.last_job.spec, outcome.last.get("hardware", {})
    experiment = Experiment.from_stored(spec["experiment"])
    options = _choices(experiment) | experiment.model_dump(include=set(DRAWS))
    options |= {name: spec[name] for name in ("method", "seed", "objective")}
    options["sessions"] = "all" if outcome.is_whole else "last"
    options["settings"] = _in_effect(spec["params"], row.uses_old_data)
    options["plugins"] = _plugin_files(row.history.definition, row.recipe.techniques)
    if limit := spec["base_limit"]:
        options["max_base_drop"] = limit["points"]
        options["reference"] = _in_effect(limit["standard"], is_joint=True)
    if hardware:  # it names a GPU by its model
        options["device"] = "cpu" if hardware["device"] == "cpu" else "cuda"
        options["threads"] = hardware["threads"]
    known = RunRequest.options()
    return _portable({name: options[name] for name in known if options.get(name) not in (None, [])})


def run_command(row: Candidate, outcome: Outcome) -> str:
    return shlex.join(["search", "run", *RunRequest.as_words(run_options(row, outcome))])


def relative(path: str, start: Path = Path()) -> str:
    """Spell an absolute path from a folder, so that it is no name. A name stays."""
    if len(names := joined_names(path)) > 1:
        return JOIN.join(relative(name, start) for name in names)
    if not Path(path).is_absolute():
        return path
    if not os.path.lexists(path):
        path = moved_place(path)
    from_here = os.path.relpath(path, start)
    return from_here if from_here.startswith("../") else f"./{from_here}"


def worker_command(name: str, study: StudyDefinition) -> str:
    plugins = WithPlugins.as_words({"plugins": _plugin_files(study)})
    return shlex.join(["search", "worker", "--study", name, *plugins])


def recipe_toml(results: StudyResults, row: str | None = None, folder: Path = Path()) -> str:
    """Write the best recipe as a file for this folder. `search run --config` tests it."""
    study = results.definition
    if results.is_fit:
        raise InputError(
            f"{results.name!r} is a fit, which has no recipe. --save writes its model."
        )
    recipe, jobs = results.best_recipe(row)
    experiment = Experiment.from_stored(jobs[0].spec["experiment"])
    flags = {k: value for k, value in _choices(experiment).items() if k in RunRequest.options()}
    if recipe.is_tuned:
        flags |= _aim(study)  # its choices are made for it
    command = "search run --config THIS_FILE"
    if files := _plugin_files(study, recipe.techniques):
        flags["plugins"] = files
        command += " --plugin FILE.py"
    comment, seeds = f"{RECIPE_HEADING}{command}\n", [study.seed]
    if jobs[0].spec["split"] == "test":
        seeds = [job.spec["seed"] for job in jobs]
        comment += f"# The reported means are over {_runs_as_flags(study, jobs)}.\n"
    if note := labels_note(experiment, study.labels_per_class):
        comment += f"# {note}\n"
    settings = without_variation(recipe.params)  # which is among the flags
    document = {
        "method": recipe.method,
        **_portable(flags, folder),
        "seed": seeds[0],
        "set": settings,
    }
    if recipe.is_tuned and (limit := jobs[0].spec["base_limit"]):
        document["reference"] = _in_effect(limit["standard"], is_joint=True)
    return comment + tomli_w.dumps(document)


def _runs_as_flags(study: StudyDefinition, jobs: Sequence[JobRow]) -> str:
    """Spell the flags that give `search run` each of these runs."""
    axes = zip(*(Replicate.of_job(job.spec) for job in jobs), strict=True)
    seeds, orders, draws = (", ".join(map(str, dict.fromkeys(axis))) for axis in axes)
    flags = [f"--seed {seeds}"]
    if draws != "1":
        pairing = "in turn with" if study.seeds_have_own_shots() else "each with"
        flags.append(f"{pairing} --shot-draw {draws}")
    if orders != "1":
        flags.append(f"each in --class-order {orders}")
    return ", ".join(flags)


def fit_command(name: str | None, fit: FitDefinition) -> str:
    asked = fit.order.model_dump() | {"name": name, "backbone": fit.order.backbones}
    flags = FitRequest.as_words(_portable(asked) | {"time": spelled_time(fit.order.seconds)})
    return shlex.join(["search", "fit", relative(fit.order.dataset), *flags])


def _portable(options: Mapping[str, Any], start: Path = Path()) -> dict[str, Any]:
    """Return the options with their paths spelled from a folder."""
    portable, spell = dict(options), partial(relative, start=start)
    for name in PATHS:
        if given := options.get(name):
            portable[name] = spell(given) if isinstance(given, str) else list(map(spell, given))
    return portable


def _in_effect(params: Params, is_joint: bool) -> Params:
    """Leave out SGD's rates where nothing reads them, since --set refuses them there."""
    idle = set(RATES["sgd"]) - set(RATES[str(params["solver"])]) if is_joint else set()
    return {key: value for key, value in params.items() if key not in idle}


def _choices(experiment: Experiment) -> dict[str, object]:
    choices = (
        {"weights": NO_WEIGHTS}
        | experiment.model_dump(exclude_defaults=True)
        | {"split_seed": experiment.split_seed}
    )
    if experiment.standard_dataset and experiment.crop_side:  # there it is on by default
        choices["centre_crop"] = experiment.centre_crop
    if experiment.joined:  # its backbones have their own
        del choices["weights"]
    return choices


def _shared(study: StudyDefinition) -> dict[str, object]:
    """Return the options that searches and benchmarks of one experiment have in common."""
    options = _choices(study.experiment)
    if options["split_seed"] == 1:  # given, even the default stops a frozen backbone's own draws
        del options["split_seed"]
    options["as_published"] = study.as_published
    return options | _aim(study) | {"plugins": _plugin_files(study)}


def _aim(study: StudyDefinition) -> dict[str, object]:
    return study.model_dump(include={"objective", "max_base_drop"}, exclude_none=True)


def _whole_command(command: str, study: StudyDefinition, /, **asked: object) -> str:
    options = study.model_dump() | _shared(study) | {"settings": study.space.fixed} | asked
    line = on_same_data(command, study, **options)
    if not study.space.changes:
        return line
    ranges = {key: span.model_dump(exclude_none=True) for key, span in study.space.changes.items()}
    file = f"cat > {RANGES_FILE} <<'END'\n{tomli_w.dumps({'ranges': ranges})}END\n"
    return f"{file}{line} --config {RANGES_FILE}"


def _plugin_files(study: StudyDefinition, only: Sequence[str] | None = None) -> list[str]:
    origins = (origin for name, origin in study.plugins.items() if only is None or name in only)
    return list(dict.fromkeys(origin.file for origin in origins if origin.file))


def listed(values: Iterable[object]) -> str:
    return ",".join(map(str, values))
