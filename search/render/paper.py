"""The tables of Kim, Hwang, Woo and Singh (arXiv 2503.10003) as printed, errors included."""

import csv
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from search.render.cited import Scores, completed, with_cited_rows
from search.render.table import Table
from spaces.experiment import Experiment

AUTHORS = "Kim et al."


def paper_scores(experiment: Experiment, ablation: bool = False) -> Scores:
    """Empty unless the experiment is on one of the paper's benchmarks."""
    found: Scores = {}
    for row in csv.DictReader(
        files(__package__).joinpath("paper_tables.csv").read_text().splitlines()
    ):
        table, dataset, method = (row.pop(key) for key in ("table", "dataset", "method"))
        if dataset == _dataset_of(experiment) and (table == "1") == ablation:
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
    if "aacc" in metrics and _dataset_of(experiment) == "cub200":
        note += f" The aAcc of {AUTHORS} leaves out sessions 0 and 1, so it is 1.5 to 3.3 too low."
    return with_cited_rows(table, scores, metrics, AUTHORS).noted(note)


def dataset_name(experiment: Experiment) -> str:
    """Return the name of its standard dataset, wherever that lies, or else of its folder."""
    return _dataset_of(experiment) or Path(experiment.dataset).stem


def _dataset_of(experiment: Experiment) -> str | None:
    if experiment.standard_split is None:
        return None
    is_cub = sum(experiment.task_sizes) == 200
    return "cub200" if is_cub else "mini_imagenet" if experiment.squash else "cifar100"
