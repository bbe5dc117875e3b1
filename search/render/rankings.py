"""The figure of how a ranking of methods differs from another benchmark's, or a published one."""

from pathlib import Path

from search.render.answer import Missing, Plot
from search.render.cited import completed, read_published
from search.render.palette import Palette
from search.render.paper import dataset_name
from search.render.remedies import report_command
from search.render.style import panels, series, wrapped
from search.render.subject import Subject
from search.results.results import read_results
from spaces.errors import InputError


def rank_shift(subject: Subject) -> Plot:
    against, metric, name = subject.against, subject.rank_by, subject.results.name
    ours, palette = _scores(subject, metric), Palette(subject)
    earlier = {method.casefold(): score for method, score in _earlier_scores(subject).items()}
    theirs = {
        method: earlier[known.casefold()]
        for method in ours
        for known in (method, palette.name(method))  # the label in this report counts first
        if known.casefold() in earlier
    }
    if against is None or len(theirs) < 2:
        raise Missing(
            "It needs an earlier ranking with two of these methods: another benchmark, or a CSV "
            f"with the columns method and {metric}, such as each method's published score.",
            report_command(name, "--against", "NAME-OR-FILE.csv"),
        )
    lines = max(wrapped(palette.name(method)).count("\n") + 1 for method in theirs)
    figure, (axes,) = panels(1, 1, 0.9 + (0.15 + 0.15 * lines) * len(theirs), width=6.5)
    # Tied methods share the better rank, and stand in rows of their own.
    places = [sorted(theirs, key=lambda method: -side[method]) for side in (theirs, ours)]
    for method in theirs:
        heights = [order.index(method) for order in places]
        axes.plot([0, 1], heights, **series(palette.number(method), "-"))
    for beside, side, order in zip((axes, axes.twinx()), (theirs, ours), places, strict=True):
        ranks = [1 + sum(side[other] > side[method] for other in theirs) for method in order]
        labels = [
            f"{rank}. {wrapped(palette.name(method))} ({side[method]:.1f})"
            for rank, method in zip(ranks, order, strict=True)
        ]
        beside.set_yticks(range(len(order)), labels)
        beside.set_ylim(len(order) - 0.5, -0.5)
        beside.tick_params("y", length=0)
        beside.spines["left"].set_visible(False)
    axes.set_xticks([0, 1], [Path(against).name, name])
    return Plot(
        f"How the ranking by {metric} shifts from left to right (as in the paper's Figure 5).",
        figure,
    )


def _earlier_scores(subject: Subject) -> dict[str, float]:
    against, metric, experiment = subject.against, subject.rank_by, subject.study.experiment
    if against is None:  # no default: the paper prints only the ranking that its Figure 5 ends at
        return {}
    if not against.lower().endswith(".csv"):
        return _scores(Subject(read_results(subject.results.db, against)), metric)
    scores = {}
    for method, published in read_published(Path(against), dataset_name(experiment)).items():
        known = completed(published, len(experiment.task_sizes) - 1)
        if (score := known.get(metric, known.get("score"))) is not None:
            scores[method] = score
    if not scores:
        raise InputError(f"{against} needs a column {metric} (or score) to rank by.")
    return scores


def _scores(subject: Subject, metric: str) -> dict[str, float]:
    """Return each method's score: at the budget that --row has named, or else at its largest."""
    subject.require_rows()
    # A method without a result there is left out, since another budget's would not compare.
    rows = sorted(subject.labels, key=lambda row: (row.name in subject.aliases, row.epochs))
    chosen = {row.label: row.metrics for row in rows}
    return {label: metrics[metric].mean for label, metrics in chosen.items() if metric in metrics}
