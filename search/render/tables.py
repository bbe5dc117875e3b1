"""A report's tables of its rows. Their captions can stand in anyone's paper."""

import numpy as np

from search.render.comparison_tables import MEANINGS, SUMMARY, cost_cells
from search.render.content import Mark, Missing, Table
from search.render.formatting import ACCURACIES, Grid, duration, percent, with_interval
from search.render.paper import paper_rows
from search.render.report_data import ReportData, is_shortened
from search.render.summary import LEADERBOARD_ROWS, head_choices, trial_grid
from spaces.ranges import spelled
from trainers.data.splits import rehearsed_sizes


def comparison(data: ReportData) -> Table:
    rows, sessions = data.tested(), range(len(data.experiment.task_sizes))
    columns = {f"acc_s{number}": f"S{number}" for number in sessions} | SUMMARY
    if (objective := data.study.objective) not in ACCURACIES:  # the report opens with it
        columns[objective] = objective
    grid = Grid(["method", *columns.values()])
    grid.rows.extend(
        [label, *(with_interval(row.metrics.get(c)) for c in columns)]
        for label, row in rows.items()
    )
    marks: dict[tuple[int, int], Mark] = {}
    for column, metric in enumerate(columns, start=1):
        means = {
            place: round(row.metrics[metric].mean, 1)
            for place, row in enumerate(rows.values())
            if metric in row.metrics and not row.recipe.has_full_data
        }
        ranks: dict[float, Mark] = dict(
            zip(sorted(set(means.values()), reverse=True), ("best", "second"), strict=False)
        )
        marks |= {(place, column): ranks[mean] for place, mean in means.items() if mean in ranks}
    caption = (
        "Test accuracy in % after each session: the mean over seeds, with its 95% interval where "
        "there are several. Base and new are after the last session. aAcc and gAcc are means "
        "over all sessions, of accuracy and of generalised accuracy."
    )
    if objective in columns.values():
        caption += f" {objective} is {MEANINGS[objective]}."
    caption += " The best is bold and the second underlined."
    if full := [label for label, row in rows.items() if row.recipe.has_full_data]:
        caption += f" Not few-shot, and so not ranked: {'; '.join(full)}."
    if not data.tests_new_classes:
        caption += " Whatever needs test images of the new classes is unmeasured."
    published, note = paper_rows(data.experiment, [*columns])
    grid.rows.extend(published)
    return Table(caption + note, grid, marks=marks)


def validation(data: ReportData) -> Table:
    objective, experiment = data.study.objective, data.experiment
    columns = {objective: objective} | ACCURACIES
    grid = Grid(["method", *columns.values()])
    grid.rows.extend(
        [label, *(with_interval(row.validation_metrics.get(name)) for name in columns)]
        for label, row in data.tested().items()
        if row.validation_metrics
    )
    if not grid.rows:
        raise Missing("No row has been validated yet.")
    caption = f"Validation accuracy in % after the last session. Rows are picked by {objective}."
    if experiment.validation == "rehearsal":
        base, *new = rehearsed_sizes(experiment.task_sizes)
        caption += (
            f" This is a rehearsal: {sum(new)} old classes, cut down to the shots, play the new "
            f"ones beside {base} others. With fewer classes than the real task, it is easier."
        )
    return Table(caption, grid)


def costs(data: ReportData) -> Table:
    objective = data.study.objective
    grid = Grid(
        [
            "method",
            f"{objective}, validation",
            f"{objective}, test",
            "seeds",
            "GFLOPs",
            "parameters",
            "all sessions",
            "last update",
        ]
    )
    bare = Grid(grid.headers)
    for label, row in data.tested().items():
        scores = percent(row.validation), with_interval(row.metrics.get(objective))
        common, (gflops, size) = [label, *scores, str(len(row.outcomes))], cost_cells(row)
        times, parameters = (row.train_seconds, row.cost("update_seconds")), row.cost("parameters")
        grid.rows.append([*common, gflops, size, *map(duration, times)])
        seconds = ("" if time is None else f"{time:.3f}" for time in times)
        bare.rows.append([*common, gflops, f"{parameters:.0f}" if parameters else "", *seconds])
    caption = (
        "What each method was picked by, and what it costs. FLOPs are for scoring one image with "
        "all of its views. Times count a shared first stage in full, and compare only on one "
        "kind of device."
    )
    return Table(caption, grid, for_csv=bare)


def settings(data: ReportData) -> Table:
    grid = Grid(["method", "settings"])
    for label, row in data.tested().items():
        own = (f"{key}={spelled(value)}" for key, value in row.recipe.params.items())
        grid.rows.append([label, " ".join(own)])
    caption = ["The settings of each method, to four digits."]
    if data.results.verdict and (chosen := head_choices(data.results)):
        caption += ["The winner's head and offset were picked on validation images.", *chosen]
    return Table(" ".join(caption), grid, text_columns=2)


def protocol(data: ReportData) -> Table:
    grid = Grid(
        [
            "method",
            "old images",
            "own views",
            "teacher",
            "pretraining",
            "stages",
            "epochs",
            "trials",
        ]
    )
    for label, row in data.tested().items():
        own = row.outcomes[0].last.get("protocol", {})
        stages = ", ".join(
            f"{name.replace('_', ' ')} {size}" for name, size in own.get("stages", {}).items()
        )
        declared = (
            own.get(key) or ("none" if own else "not recorded")
            for key in ("views", "teacher", "pretraining")
        )
        grid.rows.append(
            [
                label,
                "yes" if row.uses_old_data else "no",
                *declared,
                stages,
                str(row.epochs),
                str(row.trials),
            ]
        )
    caption = (
        "The protocol of each method. None sees a test image in any "
        "choice, and none uses AutoAugment. Trials are those that tuned it."
    )
    return Table(caption, grid, text_columns=6)


def error_rates(data: ReportData) -> Table:
    grid, base = (
        Grid(["method", "FP rate", "FN rate", "never predicted", "new as base", "base as new"]),
        data.experiment.task_sizes[0],
    )
    for label, row in data.tested().items():
        by_seed = []
        for outcome in row.outcomes:
            labels, guesses = data.predictions(outcome)
            classes = labels.max() + 1
            hits, true, guessed = (
                np.bincount(x, minlength=classes)[:classes]
                for x in (labels[labels == guesses], labels, guesses)
            )
            new_as_base = (guesses[labels >= base] < base).mean() if classes > base else np.nan
            rates = [1 - np.mean((hits / n.clip(min=1))[true > 0]) for n in (guessed, true)]
            never = (guessed[true > 0] == 0).sum()
            by_seed.append([*rates, never, new_as_base, (guesses[labels < base] >= base).mean()])
        forms = zip(np.mean(by_seed, axis=0), (".3f", ".3f", ".3g", ".3f", ".3f"), strict=True)
        grid.rows.append(
            [label, *("–" if np.isnan(value) else format(value, form) for value, form in forms)]
        )
    caption = (
        "Errors after the last session. FP is 1 minus the mean precision of the classes, where "
        "one that is never predicted has 0; FN is 1 minus their mean recall. The last two are "
        "shares of the new and of the base images."
    )
    return Table(caption, grid)


def per_class(data: ReportData) -> Table:
    rows, sizes = data.showcase(), data.experiment.task_sizes
    grid, counts = (
        Grid(["class", "session", *map(data.label, rows)]),
        [*map(data.confusion, rows)],
    )
    sessions = np.repeat(range(len(sizes)), sizes)
    for label in np.flatnonzero(counts[0].any(axis=1)):
        recalls = (100 * own[label, label] / own[label].sum() for own in counts)
        grid.rows.append([data.class_names[label], str(sessions[label]), *map(percent, recalls)])
    return Table("Test accuracy in % of each class after the last session, over all seeds.", grid)


def leaderboard(data: ReportData) -> Table:
    study, trials = data.trials()
    if is_shortened(study) and not study.ranked:
        raise Missing("With halving, it needs the last rung's trials, which train in full.")
    trials = study.ranked or sorted(trials, key=lambda trial: -(trial.value or 0))
    top = trial_grid(study, trials[:LEADERBOARD_ROWS])
    order = [0, 1, len(top.headers) - 1, *range(2, len(top.headers) - 1)]  # text first
    grid = Grid([top.headers[i] for i in order], [[row[i] for i in order] for row in top.rows])
    caption = (
        f"The best trials of {study.name}. Validation accuracy in %; the top ones are partly luck."
    )
    if study.verdict:
        caption += (
            " These scores are of one seed, and only picked the finalists. A finalist's "
            "validation score is its mean over other seeds."
        )
    return Table(caption, grid, text_columns=3)
