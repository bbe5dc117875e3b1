"""The tables of Kim, Hwang, Woo and Singh (arXiv 2503.10003) as printed, errors included."""

import csv
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from search.render.cited import Scores, completed, with_cited_rows
from search.render.table import Table
from spaces.experiment import Experiment

AUTHORS = "Kim et al."
TASK_SIZES = {
    "cifar100": (60, *[5] * 8),
    "mini_imagenet": (60, *[5] * 8),
    "cub200": (100, *[10] * 10),
}


def paper_scores(experiment: Experiment, ablation: bool = False) -> Scores:
    """Empty unless the experiment is on one of the paper's datasets, with the same sessions."""
    standard = experiment.standard_dataset
    if not standard or experiment.task_sizes != TASK_SIZES[standard]:
        return {}
    found: Scores = {}
    for row in csv.DictReader(
        files(__package__).joinpath("paper_tables.csv").read_text().splitlines()
    ):
        table, dataset, method = (row.pop(key) for key in ("table", "dataset", "method"))
        if dataset == standard and (table == "1") == ablation:
            scores = {metric: float(value) for metric, value in row.items() if value}
            sessions = sum(metric.startswith("acc_s") for metric in scores)
            found[method] = completed(scores, sessions - 1) if sessions else scores
    return found


def with_paper_rows(
    table: Table, experiment: Experiment, metrics: Sequence[str], ablation: bool = False
) -> Table:
    """Add the paper's rows to a table of these metrics, with what its caption must say of them."""
    scores = paper_scores(experiment, ablation)
    if not scores:
        return table
    note = (
        f"Rows marked {AUTHORS} are as printed in arXiv 2503.10003, for their own budgets and "
        "the standard split."
    )
    if "aacc" in metrics and experiment.standard_dataset == "cub200":
        note += f" The aAcc of {AUTHORS} leaves out sessions 0 and 1, so it is 1.5 to 3.3 too low."
    return with_cited_rows(table, scores, metrics, AUTHORS).noted(note)


def dataset_name(experiment: Experiment) -> str:
    """Return the name of its standard dataset, wherever that lies, or else of its folder."""
    return experiment.standard_dataset or Path(experiment.dataset).stem
