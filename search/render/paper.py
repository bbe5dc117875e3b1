"""The tables of Kim, Hwang, Woo and Singh (arXiv 2503.10003) as printed, errors included."""

import csv
from collections.abc import Sequence
from importlib.resources import files

from search.render.formatting import percent
from search.render.table import Cell, Table
from spaces.experiment import Experiment
from trainers.data.splits import MAX_SPARE

AUTHORS = "Kim et al."
Scores = dict[str, dict[str, float]]  # by method, then by metric


def paper_scores(experiment: Experiment, ablation: bool = False) -> Scores:
    """Empty unless the experiment is on one of the paper's benchmarks."""
    found: Scores = {}
    for row in csv.DictReader(
        files(__package__).joinpath("paper_tables.csv").read_text().splitlines()
    ):
        table, dataset, method = (row.pop(key) for key in ("table", "dataset", "method"))
        if dataset == _dataset_of(experiment) and (table == "1") == ablation:
            scores = {metric: float(value) for metric, value in row.items() if value}
            sessions = [value for metric, value in scores.items() if metric.startswith("acc_s")]
            found[method] = ({"acc_last": sessions[-1]} if sessions else {}) | scores
    return found


def with_paper_rows(
    table: Table, experiment: Experiment, metrics: Sequence[str], ablation: bool = False
) -> Table:
    """Add the paper's rows to a table of these metrics, with what its caption must say of them."""
    rows: list[list[Cell]] = [
        [f"{method} ({AUTHORS})", *(percent(scores.get(metric)) for metric in metrics)]
        for method, scores in paper_scores(experiment, ablation).items()
    ]
    if not rows:
        return table
    note = (
        f" Rows marked {AUTHORS} are as printed in arXiv 2503.10003, for their own budgets and "
        "the standard split."
    )
    if experiment.validation == "spare":
        note += (
            " The other rows had spare validation, so their choices used more images of each new "
            f"class than five: up to {MAX_SPARE} beyond the shots."
        )
    if "aacc" in metrics and _dataset_of(experiment) == "cub200":
        note += f" The aAcc of {AUTHORS} leaves out sessions 0 and 1, so it is 1.5 to 3.3 too low."
    return Table(table.headers, [*table.rows, *rows], table.caption + note)


def _dataset_of(experiment: Experiment) -> str | None:
    if experiment.standard_split is None:
        return None
    is_cub = sum(experiment.task_sizes) == 200
    return "cub200" if is_cub else "mini_imagenet" if experiment.squash else "cifar100"
