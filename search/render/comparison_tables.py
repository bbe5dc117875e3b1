"""A comparison as the paper's Table 3, in two grids that fit a terminal."""

from search.render.formatting import Block, Grid, duration, percent, with_interval
from search.results import base_accuracy
from search.results.candidate import Candidate
from search.results.comparison import Comparison, best_on_validation

SUMMARY = {"base_acc": "base", "inc_acc": "new", "aacc": "aAcc", "gacc": "gAcc"}
MEANINGS = {  # of each objective
    "gacc_last": "generalised accuracy after the last session, which gives new classes more weight",
    "acc_last": "overall accuracy after the last session",
    "base_acc": "accuracy on the base classes after the last session",
    "inc_acc": "accuracy on the new classes after the last session",
    "harmonic": "the harmonic mean of base and new accuracy after the last session",
}


def failure_notes(comparison: Comparison) -> list[str]:
    """Name the runs that failed."""
    rows = comparison.labelled()

    def listed(counts: list[int]) -> str:
        cases = zip(rows.items(), counts, strict=True)
        return "; ".join(
            f"{label} ({n} of {len(row.row.seeds)} seeds)" for (label, row), n in cases if n
        )

    sentences = []
    if failed := listed([row.failed for row in rows.values()]):
        sentences.append(
            f'Failed: {failed}. "search status NAME" gives the causes, and "search retry NAME" '
            "queues them again."
        )
    if any(row.is_flattered for row in rows.values()):
        sentences.append("Rows without failures are picked first.")
    return sentences


def comparison_blocks(comparison: Comparison) -> list[Block]:
    study, rows = comparison.history.definition, comparison.labelled()
    sessions = [f"acc_s{number}" for number in range(len(study.experiment.task_sizes))]
    by_session = Grid(["method", *(f"S{number}" for number in range(len(sessions)))])
    headers = ["method", *SUMMARY.values(), "validation", "trials", "seeds"]
    overall = Grid([*headers, "GFLOPs", "parameters", "time"])
    for label, row in rows.items():
        seeds, asked = len(row.outcomes), len(row.row.seeds)
        by_session.rows.append([label, *(with_interval(row.metrics.get(s)) for s in sessions)])
        overall.rows.append(
            [
                label,
                *(with_interval(row.metrics.get(name)) for name in SUMMARY),
                percent(row.validation),
                str(row.trials),
                f"{seeds} of {asked}" if seeds < asked else str(seeds),
                *cost_cells(row),
                duration(row.train_seconds),
            ]
        )
    varies = len(study.fingerprints()) > 1
    blocks: list[Block] = [
        "Test accuracy in % after each session: the mean over seeds ± its 95% interval, "
        + ("each seed with its own shots." if varies else "for these shots."),
        by_session,
        f"Base and new are after the last session; validation is {study.objective} "
        f"({study.experiment.validation}); time is that of all sessions.",
        overall,
    ]
    if best := best_on_validation(rows.values()):
        blocks.append(f"Best on validation: {comparison.label(best)}.")
        blocks += base_accuracy.of_row(comparison, best)
    return [*blocks, *solver_notes(comparison), *failure_notes(comparison)]


def solver_notes(comparison: Comparison) -> list[str]:
    """Warn where joint training has a solver that no FSCIL method was given."""
    joint, fscil = (
        {
            str(row.recipe.params["solver"])
            for row in comparison.candidates
            if row.uses_old_data == side
        }
        for side in (True, False)
    )
    return [
        f"Only joint training has the solver {solver} here, which may account for much of a lead. "
        f"--set solver={solver} gives it to every method."
        for solver in sorted(joint - fscil - {"sgd"})
        if fscil
    ]


def cost_cells(row: Candidate) -> list[str]:
    flops, parameters = row.cost("flops"), row.cost("parameters")
    return [
        f"{flops / 1e9:.3g}" if flops else "–",
        f"{parameters / 1e6:.3g}M" if parameters else "–",
    ]
