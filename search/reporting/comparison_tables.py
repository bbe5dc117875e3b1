"""A comparison as the paper's Table 3, in two grids that fit a terminal."""

from collections.abc import Sequence

from search.analysis.comparison import Contestant, best_on_validation
from search.reporting.formatting import Block, Grid, duration, percent, with_interval
from spaces.study import StudyDefinition

SUMMARY = {"base_acc": "base", "inc_acc": "new", "aacc": "aAcc", "gacc": "gAcc"}


def labels(contestants: Sequence[Contestant]) -> list[str]:
    has_budgets = len({contestant.epochs for contestant in contestants}) > 1
    return [c.label + f", {c.epochs} epochs" * has_budgets for c in contestants]


def failure_notes(contestants: Sequence[Contestant]) -> list[str]:
    """Sentences on the runs that failed or are left out."""

    def listed(counts: list[int]) -> str:
        rows = zip(labels(contestants), counts, contestants, strict=True)
        return "; ".join(f"{label} ({n} of {row.seeds} seeds)" for label, n, row in rows if n)

    sentences = []
    if failed := listed([row.failed for row in contestants]):
        sentences.append(
            f"Failed: {failed}. `search status NAME` gives the causes, and `search retry NAME` "
            "queues them again."
        )
    if any(row.is_flattered for row in contestants):
        sentences.append("Rows without failures are picked first.")
    if left_out := listed([row.left_out for row in contestants]):
        sentences.append(f"Left out, as they saw another test folder than most: {left_out}.")
    return sentences


def comparison_blocks(study: StudyDefinition, contestants: Sequence[Contestant]) -> list[Block]:
    sessions = [f"acc_s{number}" for number in range(len(study.experiment.task_sizes))]
    by_session = Grid(["method", *(f"S{number}" for number in range(len(sessions)))])
    headers = ["method", *SUMMARY.values(), "validation", "trials", "seeds"]
    overall = Grid([*headers, "GFLOPs", "parameters", "time"])
    for label, row in zip(labels(contestants), contestants, strict=True):
        by_session.rows.append([label, *(with_interval(row.metrics.get(s)) for s in sessions)])
        overall.rows.append(
            [
                label,
                *(with_interval(row.metrics.get(name)) for name in SUMMARY),
                percent(row.validation),
                str(row.trials),
                f"{len(row.outcomes)}" + f" of {row.seeds}" * (len(row.outcomes) < row.seeds),
                *cost_cells(row),
                duration(row.train_seconds),
            ]
        )
    varies = study.benchmark and len(study.benchmark.fingerprints()) > 1
    blocks: list[Block] = [
        "Test accuracy in % after each session: the mean over seeds ± its 95% interval, "
        + ("each seed with its own shots." if varies else "for these shots."),
        by_session,
        f"Base and new are after the last session; validation is {study.objective} "
        f"({study.experiment.validation}); time is that of all sessions.",
        overall,
    ]
    if best := best_on_validation(contestants):
        blocks.append(f"Best on validation: {labels(contestants)[contestants.index(best)]}.")
    return [*blocks, *failure_notes(contestants)]


def cost_cells(row: Contestant) -> list[str]:
    flops, parameters = row.cost("flops"), row.cost("parameters")
    return [
        f"{flops / 1e9:.3g}" if flops else "–",
        f"{parameters / 1e6:.3g}M" if parameters else "–",
    ]
