"""The commands that a report suggests: for what it lacks, and to make its studies again."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, takewhile

from search.render import commands
from search.render.answer import Missing
from search.render.gallery import NextFixes, fixes_name
from search.results.history import History, read_history
from search.results.results import StudyResults
from spaces.benchmark import WINNER_OF, BenchmarkDefinition
from spaces.fit import FitDefinition
from spaces.recipe import FULL_DATA, NAMED_RECIPES, PAPER, STANDARD
from spaces.shared import SharedSettings
from spaces.study import SearchDefinition, StudyDefinition
from storage.database import Database
from storage.studies import list_studies

EARLIER_DEFAULTS = (
    "# This study had SGD without smoothing by default. The next command has newer defaults.\n"
    "# The commands of single runs give its numbers exactly."
)
CHANGED_SOURCES = (
    "# The next study built on studies that have grown, are gone or are unknown, so its trials\n"
    "# may differ. The commands of single runs give its numbers exactly."
)


def lacking_test_runs(results: StudyResults) -> Missing:
    has_winner = not (isinstance(results.definition, BenchmarkDefinition) or results.is_open)
    methods = [STANDARD, "prototype", *([WINNER_OF + results.name] if has_winner else [])]
    return _lacking_rows(results, "It needs runs that are scored on the test set.", methods)


def lacking_paper_rows(results: StudyResults, reason: str) -> Missing:
    if results.definition.experiment.is_frozen:
        return Missing(f"{reason} A frozen backbone has none: its features never change.")
    return _lacking_rows(results, reason, [FULL_DATA, STANDARD, PAPER])


def lacking_search(results: StudyResults, reason: str) -> Missing:
    if results.study.stage:
        return _beyond_a_stage(results, reason)
    study = results.definition
    taxonomy = "extended" if study.experiment.is_frozen else "all"  # which would be refused
    name = _usable_name(results.db, f"{results.history.root.name}-{taxonomy}")
    start = commands.on_same_data(
        "start", study, taxonomy=taxonomy, name=name, epochs=_epochs(study)
    )
    return Missing(reason, f"{start}\n{report_command(results.name, '--with', name)}")


def lacking_ladder(results: StudyResults, steps: Sequence[str]) -> Missing:
    """Suggest an untuned benchmark whose steps have the settings of the paper's recipe."""
    study = results.definition
    if study.experiment.is_frozen:
        return Missing("Its CMO mixes images, and a frozen backbone has only features.")
    name = _usable_name(results.db, f"{results.history.root.name}-ladder")
    chosen = study.space.chosen_values()
    shared = {key: value for key, value in chosen.items() if key in SharedSettings.model_fields}
    options = {"name": name, "methods": commands.listed(steps), "epochs": _epochs(study)}
    options["settings"] = shared | NAMED_RECIPES[PAPER].params
    if isinstance(study, BenchmarkDefinition):
        options |= {"seeds": commands.listed(study.seeds()), "vary_shots": study.vary_shots}
        options |= study.repeats()
    start = commands.on_same_data("benchmark", study, **options)
    again = report_command(results.name, "--with", name)
    return Missing("It needs a benchmark with a row for each step.", f"{start}\n{again}")


def report_command(name: str, *flags: str) -> str:
    return shlex.join(["search", "report", name, *flags, "--out", "report"])


def for_fixes(results: StudyResults) -> NextFixes:
    fit = results.definition
    assert isinstance(fit, FitDefinition)
    name = fixes_name(fit.order.fixes)
    order = fit.order.model_copy(update={"fixes": (*fit.order.fixes, name)})
    again = commands.fit_command(None, fit.model_copy(update={"order": order}))
    steps = {
        "Teach the model": f"search learn model.safetensors {name} --save fixed.safetensors",
        "Or fit again": f"{again} --save refitted.safetensors",
    }
    return NextFixes(name, steps)


def reproduction(studies: Sequence[StudyResults]) -> str:
    """Return the commands that make these studies again, in this order."""
    db = studies[0].db
    histories = {h.root.name: h for study in studies for h in _with_sources(db, study.history)}
    names = {name: _usable_name(db, name) for name in histories}
    labels = {WINNER_OF + old: WINNER_OF + new for old, new in names.items()}
    lines = []
    for name, history in histories.items():
        study = commands.as_it_ran(history)
        if isinstance(study, BenchmarkDefinition):  # its winners are those of the new names
            methods = [
                method.model_copy(update={"label": labels.get(method.label, method.label)})
                for method in study.methods
            ]
            study = study.model_copy(update={"methods": methods})
        if history.root.sealed and not (study.as_published or isinstance(study, FitDefinition)):
            lines.append(EARLIER_DEFAULTS)
        if _lacks_sources(history, histories):
            lines.append(CHANGED_SOURCES)
        lines.append(commands.reproduction(names[name], study))
    return "\n".join(lines)


def _with_sources(db: Database, history: History) -> Iterator[History]:
    """Yield the studies that it builds on, if they are still as they were, and then itself."""
    study = history.definition
    builds_on = study.builds_on if isinstance(study, SearchDefinition) else {}
    older = takewhile(lambda row: row.id != history.root.id, list_studies(db) if builds_on else [])
    for source in (read_history(db, row) for row in older if row.name in builds_on):
        if len(source.competing()) == builds_on[source.root.name]:
            yield from _with_sources(db, source)
    yield history


def _lacks_sources(history: History, repeated: Mapping[str, History]) -> bool:
    study = history.definition
    if not isinstance(study, SearchDefinition) or study.taxonomy not in ("combination", "head"):
        return False
    sizes = {name: len(other.competing()) for name, other in repeated.items()}
    is_recorded = not history.root.sealed  # earlier releases did not name them
    return not (is_recorded and study.builds_on.items() <= sizes.items())


def _lacking_rows(results: StudyResults, reason: str, methods: Sequence[str]) -> Missing:
    """Suggest adding these methods to the benchmark, or a new benchmark where that cannot be."""
    if results.study.stage:
        return _beyond_a_stage(results, reason)
    study, root = results.definition, results.history.root
    if isinstance(study, BenchmarkDefinition):
        name = _usable_name(results.db, root.name)
        start = commands.benchmark_command(name, study, methods, [_epochs(study)])
    else:
        name = _usable_name(results.db, f"{root.name}-benchmark")
        options = {"name": name, "methods": commands.listed(methods), "epochs": _epochs(study)}
        start = commands.on_same_data("benchmark", study, **options)
    return Missing(reason, f"{start}\n{report_command(name)}")


def _beyond_a_stage(results: StudyResults, reason: str) -> Missing:
    return Missing(f"{reason} This is only one stage.", report_command(results.history.root.name))


def _usable_name(db: Database, name: str) -> str:
    """Return the name, or a numbered one if it is a sealed study's, which takes no more runs."""
    sealed = {study.name for study in list_studies(db) if study.sealed}
    numbered = (f"{name}-{number}" for number in count(2))
    return next(other for other in numbered if other not in sealed) if name in sealed else name


def _epochs(study: StudyDefinition) -> int:
    """Return its largest budget. Joint training needs some epochs, even where it has had none."""
    from trainers.run.start import FINE_TUNING_EPOCHS  # this imports torch

    return max(study.budgets()) or FINE_TUNING_EPOCHS
