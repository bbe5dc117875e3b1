"""The tables of Kim, Hwang, Woo and Singh (arXiv 2503.10003) as printed, errors included."""

import csv
from collections.abc import Sequence
from importlib.resources import files

from search.render.formatting import percent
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
        table, own, method = (row.pop(key) for key in ("table", "dataset", "method"))
        if own == _dataset_of(experiment) and (table == "1") == ablation:
            scores = {metric: float(value) for metric, value in row.items() if value}
            sessions = [value for metric, value in scores.items() if metric.startswith("acc_s")]
            found[method] = ({"acc_last": sessions[-1]} if sessions else {}) | scores
    return found


def paper_rows(
    experiment: Experiment, metrics: Sequence[str], ablation: bool = False
) -> tuple[list[list[str]], str]:
    """Return the rows that stand beside a table's own, and what its caption must say of them."""
    rows = [
        [f"{method} ({AUTHORS})", *(percent(scores.get(metric)) for metric in metrics)]
        for method, scores in paper_scores(experiment, ablation).items()
    ]
    note = (
        f" Rows marked {AUTHORS} are as printed in arXiv 2503.10003, for their own budgets and "
        "the standard split."
    )
    if experiment.validation == "spare":
        note += (
            " The other rows had spare validation, so their choices used more images of each new "
            f"class than five: up to {MAX_SPARE} beyond the shots."
        )
    if "aacc" in metrics:
        note += caveat(experiment)
    return rows, note if rows else ""


def caveat(experiment: Experiment) -> str:
    if _dataset_of(experiment) != "cub200":
        return ""
    return f" The aAcc of {AUTHORS} leaves out sessions 0 and 1, so it is 1.5 to 3.3 too low."


def _dataset_of(experiment: Experiment) -> str | None:
    if experiment.standard_split is None:
        return None
    is_cub = sum(experiment.task_sizes) == 200
    return "cub200" if is_cub else "mini_imagenet" if experiment.squash else "cifar100"
