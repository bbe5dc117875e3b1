"""The tables and figures of a fit's report."""

from collections import Counter
from collections.abc import Callable
from importlib.metadata import version

from matplotlib.ticker import ScalarFormatter

from search.render.content import Missing, Plot, Table
from search.render.fit_answer import candidate_grid, class_accuracies
from search.render.formatting import Grid, percent
from search.render.report_data import ReportData
from search.render.style import COLOURS, panels, points
from search.render.summary import trial_grid
from search.results.fit import Validated, accuracy, best_of_each, choose
from spaces.fit import LARGE_CLASS, FitDefinition
from spaces.jobs import FOLDS
from storage.studies import read_predictions

CONFUSIONS, CLASSES_NAMED = 15, 5


def candidates(data: ReportData) -> Table:
    _chosen(data)
    caption = (
        "The best head on each backbone, from cheap to dear, with its accuracy in %. A dearer one "
        f"is chosen only if it is better by more than noise. Large classes have {LARGE_CLASS} "
        "images or more."
    )
    return Table(caption, candidate_grid(data.history), text_columns=3)


def by_size(data: ReportData) -> Plot:
    chosen, fit = _chosen(data)
    figure, (axes,) = panels(1, 1, 3.6)
    for marks in chosen.marks:
        if own := accuracy([marks]):
            axes.plot([len(marks)] * 2, [own.low, own.high], color=COLOURS[0], alpha=0.2)
            axes.plot(len(marks), own.value, **points(0))
    named: list[tuple[int, float]] = []
    for row in class_accuracies(chosen, fit)[:CLASSES_NAMED]:
        if row.accuracy is None or row.accuracy == 100:
            break
        if not any(0.6 < row.images / x < 1.6 and abs(row.accuracy - y) < 5 for x, y in named):
            named.append((row.images, row.accuracy))
            axes.annotate(row.name, named[-1], (6, -3), textcoords="offset points")
    axes.set(xscale="log", xlabel="Images of the class", ylabel="Accuracy (%)", ylim=(-4, 104))
    sizes = [n for n in (2, 5, 10, 20, 50, 100, 200, 500) if n <= 2 * max(fit.class_sizes)]
    axes.set_xticks([*sizes, *(10**p for p in range(3, len(str(max(fit.class_sizes)))))])
    axes.xaxis.set_major_formatter(ScalarFormatter())
    axes.minorticks_off()
    return Plot(
        "Each class's accuracy with its 95% interval. Where small classes lie low, more images of "
        "them help most.",
        figure,
    )


def classes(data: ReportData) -> Table:
    rows = class_accuracies(*_chosen(data))
    grid = Grid(["class", "images", "accuracy"])
    grid.rows.extend([row.name, str(row.images), percent(row.accuracy)] for row in rows)
    return Table("The chosen model's accuracy in %, with the weakest class first.", grid)


def confusions(data: ReportData) -> Table:
    chosen, fit = _chosen(data)
    stored, names = read_predictions(data.db, chosen.row), fit.class_names
    pairs = zip(stored["labels"], stored["predictions"], strict=True)
    grid = Grid(["class", "taken for", "images", "% of the class"])
    for (true, found), count in Counter(p for p in pairs if p[0] != p[1]).most_common(CONFUSIONS):
        share = percent(100 * count / fit.class_sizes[true])
        grid.rows.append([names[true], names[found], str(count), share])
    if not grid.rows:
        raise Missing("The chosen model made no mistake.")
    return Table("The chosen model's commonest mistakes.", grid, text_columns=2)


def trials(data: ReportData) -> Table:
    _chosen(data)
    grid = trial_grid(data.results, data.results.trials)
    return Table("Every head that was tried. On each backbone, the least log loss wins.", grid, 4)


PARTS: dict[str, tuple[str, Callable[[ReportData], Table | Plot]]] = {
    "candidates": ("Candidates", candidates),
    "sizes": ("Accuracy by class size", by_size),
    "classes": ("Accuracy by class", classes),
    "mistakes": ("Confusions", confusions),
    "trials": ("Trials", trials),
}


def provenance(data: ReportData) -> dict[str, str]:
    hardware = (job.result.get("hardware", {}) for job in data.history.jobs if job.result)
    machines = {", ".join(f"{key} {value}" for key, value in own.items()) for own in hardware}
    return {
        "Experiment": data.study.describe(),
        "Protocol": (
            f"Each class's images are dealt into {FOLDS} folds. Each fold is scored by a model "
            "that was fitted on the others. The saved model is fitted on all of them."
        ),
        "Training data": f"Fingerprint {', '.join(data.study.fingerprints())}.",
        "Trained with": "; ".join(sorted(filter(None, machines))) or "Nothing yet.",
        "Reported with": f"fscil-search {version('fscil-search')}",
    }


def _chosen(data: ReportData) -> tuple[Validated, FitDefinition]:
    if not (chosen := choose(best_of_each(data.history))):
        raise Missing("It needs a complete trial.")
    assert isinstance(data.study, FitDefinition)
    return chosen, data.study
