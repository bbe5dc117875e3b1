"""The commands that make a study again, or add what its report lacks."""

import shlex
from collections.abc import Iterable, Sequence

import tomli_w

from spaces.experiment import CHOICES
from spaces.study import StudyDefinition

RANGES_FILE = "ranges.toml"


def reproduction(name: str, study: StudyDefinition) -> str:
    if benchmark := study.benchmark:
        methods, budgets = [entry.label for entry in benchmark.entries], benchmark.budgets()
        whole = benchmark_command(name, study, methods, budgets)
        if not benchmark.tune or max(budgets) == study.experiment.epochs:
            return whole
        # It was tuned at a smaller budget than it has now.
        first = study.experiment.epochs
        early = [e.label for e in benchmark.entries if first or not e.recipe().needs_training()]
        return f"{benchmark_command(name, study, early, [first])}\n{whole}"
    options = study.model_dump(
        include={"taxonomy", "method", "trials", "trials_per_method", "seed"}, exclude_none=True
    )
    words = ["start", "--name", name, *_as_flags(options.items())]
    words += ["--no-head"] * (not study.head) + ["--halving"] * study.halving
    return _with_space(study, [*words, *_experiment_flags(study, study.budgets())])


def benchmark_command(
    name: str, study: StudyDefinition, methods: Sequence[str], budgets: Sequence[int]
) -> str:
    """For a benchmark, one that adds to it. Otherwise a new one of the same experiment."""
    words = ["benchmark", "--methods", ",".join(methods), *_experiment_flags(study, budgets)]
    if not (benchmark := study.benchmark):
        return shlex.join(["search", *words])
    words += ["--name", name, "--seeds", _listed(benchmark.seeds())]
    words += ["--tune", str(benchmark.tune)] * bool(benchmark.tune)
    return _with_space(study, words + ["--vary-shots"] * benchmark.vary_shots)


def search_command(name: str, study: StudyDefinition, epochs: int) -> str:
    words = ["start", "--taxonomy", "all", "--name", name, *_experiment_flags(study, [epochs])]
    return shlex.join(["search", *words])


def _experiment_flags(study: StudyDefinition, budgets: Sequence[int]) -> list[str]:
    chosen: dict[str, object] = {"dataset": study.experiment.dataset, "weights": "none"}
    chosen |= study.experiment.model_dump(include=set(CHOICES))
    chosen |= {"epochs": _listed(budgets), "objective": study.objective}
    # --vary-shots refuses any split seed, even the default.
    return _as_flags(option for option in chosen.items() if option != ("split_seed", 1))


def _as_flags(options: Iterable[tuple[str, object]]) -> list[str]:
    words = []
    for name, value in options:
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            for one in value if isinstance(value, tuple) else [value]:
                words += [f"--{flag}", str(one)]
    return words


def _with_space(study: StudyDefinition, words: Sequence[str]) -> str:
    fixed = _as_flags(("set", f"{key}={value}") for key, value in study.space.fixed.items())
    command = shlex.join(["search", *words, *fixed])
    if not study.space.changes:
        return command
    ranges = {key: own.model_dump(exclude_none=True) for key, own in study.space.changes.items()}
    file = f"cat > {RANGES_FILE} <<'END'\n{tomli_w.dumps({'ranges': ranges})}END\n"
    return f"{file}{command} --config {RANGES_FILE}"


def _listed(numbers: Iterable[int]) -> str:
    return ",".join(map(str, numbers))
