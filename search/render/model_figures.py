"""Figures that look inside models: confusions, the feature map, and similarity of features."""

import math
from typing import TYPE_CHECKING

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from search.render.answer import Plot
from search.render.palette import Palette
from search.render.remedies import lacking_paper_rows
from search.render.style import (
    COLOURS,
    MARKERS,
    curve,
    legend_beside,
    panels,
    session_ticks,
    wrapped,
)
from search.render.subject import Subject
from search.results.candidate import Candidate, Outcome
from spaces.recipe import FULL_DATA, PAPER, STANDARD
from storage.database import Database
from storage.studies import needed_ids, read_artifact
from trainers.data.dataset import Indices

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Matrix = NDArray[np.float64]
CLASSES_MAPPED = 4  # base ones, and as many new ones


def confusions(subject: Subject) -> Plot:
    rows, base = subject.showcase(), subject.study.experiment.task_sizes[0]
    matrices = [subject.confusions(row) for row in rows]
    side, (true, predicted) = min(3, 6.3 / len(rows)), matrices[0].shape
    figure, grid = panels(1, len(rows), 0.7 + side * true / predicted, 1.2 + side * len(rows))
    for axes, row, counts in zip(grid, rows, matrices, strict=True):
        shares = np.ma.divide(counts, counts.sum(axis=1, keepdims=True))
        axes.set_facecolor("lightgrey")  # shows where a class has no test images
        image = axes.imshow(shares, "Blues", vmin=0, vmax=1)
        middles = {"base": (base - 1) / 2, "new": (base + counts.shape[1] - 1) / 2}
        tested = {name: middle for name, middle in middles.items() if middle < len(counts)}
        axes.set_xticks(list(middles.values()), list(middles))
        axes.set_yticks(list(tested.values()), list(tested), rotation=90, va="center")
        for line in (axes.axvline, axes.axhline)[: len(tested)]:
            line(base - 0.5, color="black", linewidth=0.7)
        axes.set(title=wrapped(subject.labels[row]), xlabel="Predicted")
        axes.spines[:].set_visible(True)
    grid[0].set_ylabel("True")
    figure.colorbar(image, ax=grid, shrink=0.75, label="Share of the true class")
    return Plot(
        "Confusions after the last session (the paper's Figure 2), with classes in order of "
        "arrival."
        + ("" if matrices[0].any(axis=1).all() else " Grey rows have no test images.")
        + subject.order_note,
        figure,
    )


def feature_map(subject: Subject) -> Plot:
    from sklearn.manifold import TSNE

    sizes = subject.study.experiment.task_sizes
    rows = subject.showcase()
    outcomes = _of_one_run(list(map(subject.shown_outcomes, rows)))
    mapped = (_features(subject.results.db, outcome, len(sizes) - 1) for outcome in outcomes)
    found = [(row, stored) for row, stored in zip(rows, mapped, strict=False) if stored]
    if not found:
        raise lacking_paper_rows(subject.results, "It needs the features that test runs store.")
    present, rng = np.unique(found[0][1][1]), np.random.default_rng(0)
    groups = present[present < sizes[0]], present[present >= sizes[0]]
    classes = [
        label for group in groups for label in sorted(rng.permutation(group)[:CLASSES_MAPPED])
    ]
    columns = min(2, len(found))
    lines = math.ceil(len(found) / columns)
    figure, grid = panels(lines, columns, 2.9 * lines)
    for axes, (row, (features, labels)) in zip(grid, found, strict=False):
        features, labels = features[np.isin(labels, classes)], labels[np.isin(labels, classes)]
        flat = TSNE(
            init="pca", perplexity=min(30, (len(labels) - 1) / 3), random_state=0
        ).fit_transform(features)
        sites = np.array([flat[labels == label].mean(axis=0) for label in classes])
        _draw_cells(axes, sites, reach=1.08 * np.abs(flat).max())
        for number, label in enumerate(classes):
            is_new = label >= sizes[0]
            axes.plot(
                *flat[labels == label].T,
                linestyle="none",
                marker=MARKERS[number % CLASSES_MAPPED],
                markersize=3,
                markeredgewidth=0.6,
                color=COLOURS[number],
                fillstyle="none" if is_new else "full",
                label=f"{subject.class_names[label]} ({'new' if is_new else 'base'})",
            )
        axes.set(title=wrapped(subject.labels[row]))
    for axes in grid:
        axes.set_axis_off()
    legend_beside(figure, grid[0])
    return Plot(
        "t-SNE of test images' features after the last session, for one seed, with the Voronoi "
        "cells of the class means (the paper's Figure 1). The features are the backbone's, before "
        "any head, and the cells are not the classifier's boundaries."
        + (" New classes are hollow." if subject.tests_new_classes else "")
        + subject.order_note,
        figure,
    )


def _draw_cells(axes: "Axes", sites: Matrix, reach: float) -> None:
    """Draw tinted Voronoi cells, with borders for where the tints look alike."""
    line = np.linspace(-reach, reach, 500)
    plane = np.stack(np.meshgrid(line, line), axis=-1)
    distances = np.linalg.norm(plane[..., None, :] - sites, axis=-1)
    for number, colour in enumerate(COLOURS[: len(sites)]):
        margin = np.delete(distances, number, axis=-1).min(axis=-1) - distances[..., number]
        axes.contourf(line, line, margin, [0, 4 * reach], colors=[colour], alpha=0.14)
        axes.contour(line, line, margin, [0], colors="#555555", linewidths=0.4)
    axes.set_aspect("equal")


def similarity(subject: Subject) -> Plot:
    subject.require_rows()
    sessions = range(1, len(subject.study.experiment.task_sizes))

    def models_beside(recipe: Candidate) -> list[list[Matrix]]:
        """Return the features of the recipe, standard training and full data, by session."""
        rows = [recipe, subject.row_of(STANDARD, recipe), subject.row_of(FULL_DATA, recipe)]
        outcomes = _of_one_run([r.outcomes for r in rows if r and r.epochs == recipe.epochs])
        found = [
            [_features(subject.results.db, o, session) for session in sessions] for o in outcomes
        ]
        is_whole = len(found) == len(rows) and all(map(all, found))
        return [[stored[0] for stored in side if stored] for side in found] if is_whole else []

    for recipe in filter(None, [subject.best_recipe(), subject.row_of(PAPER)]):
        if models := models_beside(recipe):
            palette = Palette(subject)
            numbers = {palette.name(m): palette.number(m) for m in (recipe.label, STANDARD)}
            return _draw_similarity(numbers, sessions, models)
    raise lacking_paper_rows(
        subject.results,
        "It needs every session of full-data, standard and repaired joint training.",
    )


def _draw_similarity(numbers: dict[str, int], sessions: range, models: list[list[Matrix]]) -> Plot:
    """Draw the recipe and standard training, which `numbers` has by their names."""
    above, below = map(wrapped, numbers)
    repaired, standard, full = models
    ours, plain = (
        np.array([[cka(x, y) for y in full] for x in side]) for side in (repaired, standard)
    )
    both = np.where(np.triu(np.ones_like(ours), 1), ours, plain)
    np.fill_diagonal(both, np.nan)
    figure, (matrix, diagonal) = panels(1, 2, 3.4)
    limits = min(ours.min(), plain.min()), max(ours.max(), plain.max())
    image = matrix.imshow(both, "cividis", vmin=limits[0], vmax=limits[1])
    for (i, j), value in np.ndenumerate(both):
        if i != j and len(sessions) <= 8:
            colour = "white" if value < np.mean(limits) else "black"
            matrix.text(j, i, f"{value:.2f}", ha="center", va="center", fontsize=7, color=colour)
    ticks = session_ticks(sessions)
    for set_ticks in (matrix.set_xticks, matrix.set_yticks):
        set_ticks([sessions.index(tick) for tick in ticks], list(map(str, ticks)))
    matrix.set(
        xlabel="Session of the full-data model",
        ylabel="Session of the few-shot model",
        title=f"Above: {above}\nBelow: {below}",
    )
    figure.colorbar(image, ax=matrix, shrink=0.8, label="Linear CKA")
    for (name, number), values in zip(numbers.items(), (ours, plain), strict=True):
        style = curve(number, len(sessions), "-")
        diagonal.plot(sessions, values.diagonal(), label=wrapped(name), **style)
    diagonal.set(
        xlabel="Session of both models",
        ylabel="Linear CKA",
        xticks=ticks,
        title="The two diagonals",
    )
    diagonal.legend()
    return Plot(
        "How alike the backbone's features, before any head, are to those of joint training on "
        "full data (the paper's Figure 4), for one seed. The two triangles hold different pairs of "
        "sessions; the diagonals compare like with like.",
        figure,
    )


def cka(x: Matrix, y: Matrix) -> float:
    """Kornblith et al., ICML 2019: ‖XᵀY‖² / (‖XᵀX‖·‖YᵀY‖), centred. NaN if one is constant."""
    x, y = x - x.mean(axis=0), y - y.mean(axis=0)
    scale = np.linalg.norm(x.T @ x) * np.linalg.norm(y.T @ y)
    return float(np.linalg.norm(x.T @ y) ** 2 / scale) if scale else float("nan")


def _features(db: Database, outcome: Outcome, session: int) -> tuple[Matrix, Indices] | None:
    """Read the features that this session's model gave test images, and their labels."""
    job = outcome.jobs.get(session)
    # A job that only fits a head has the features of the model that it needed.
    for job_id in [job.id, *needed_ids(db, job.id)[:1]] if job else ():
        blob = read_artifact(db, job_id)
        tensors = safetensors.numpy.load(blob) if blob else {}
        if "features" in tensors:
            return tensors["features"].astype(np.float64), tensors["feature_labels"]
    return None


def _of_one_run(rows: list[list[Outcome]]) -> list[Outcome]:
    """Return each row's outcome for the first run that all have finished, if there is one."""
    by_run = [{outcome.replicate: outcome for outcome in outcomes} for outcomes in rows]
    common = [run for run in by_run[0] if all(run in outcomes for outcomes in by_run)]
    return [outcomes[common[0]] for outcomes in by_run] if common else []
