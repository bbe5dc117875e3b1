"""The tables of Kim, Hwang, Woo and Singh (arXiv 2503.10003) as printed, errors included."""

import csv
from importlib.resources import files

from spaces.experiment import Experiment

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


def caveat(experiment: Experiment) -> str:
    if _dataset_of(experiment) != "cub200":
        return ""
    return " The paper's aAcc leaves out sessions 0 and 1, so it is 1.5 to 3.3 too low."


def _dataset_of(experiment: Experiment) -> str | None:
    if experiment.standard_split is None:
        return None
    is_cub = sum(experiment.task_sizes) == 200
    return "cub200" if is_cub else "mini_imagenet" if experiment.squash else "cifar100"
