"""What a study found, in sentences and tables, for the terminal and the dashboard's note."""

from collections.abc import Mapping, Sequence

from search.records import Estimate, Role, ScoredRecipe, Trial, Verdict
from search.render.comparison_tables import comparison_blocks
from search.render.fit_answer import fit_blocks, head_grid
from search.render.formatting import (
    ACCURACIES,
    TEXT_COLUMNS,
    Block,
    Grid,
    counted,
    difference_cells,
    lead_sentence,
    percent,
    with_interval,
)
from search.results.results import StudyResults
from search.results.selection import best_head
from spaces.fit import FitDefinition
from spaces.ranges import spelled
from spaces.settings import Params
from spaces.stage import Purpose
from spaces.study import FRESH_SEEDS
from trainers.runtime.results import HeadScore

LEADERBOARD_ROWS = 10
ROLES: dict[Role, str] = {
    "standard": "standard joint training",
    "tuned-standard": "tuned standard training",
    "paper": "the paper's recipe",
    "best-without-head": "best of the paper's space",
    "best-with-head": "best with a searched head",
    "best-extended": "best of the extended study",
}


def summarise(results: StudyResults) -> list[Block]:
    if isinstance(results.definition, FitDefinition):
        return fit_blocks(results.history, results.definition)
    if results.is_benchmark:
        return comparison_blocks(results.comparison)
    if results.verdict:
        return _verdict(results, results.verdict)
    failed = sum(trial.state == "FAIL" for trial in results.trials)
    complete = sum(trial.state == "COMPLETE" for trial in results.trials)
    count = f"{complete} of {len(results.trials)} trials complete"
    count += f", {failed} failed." if failed else "."
    blocks: list[Block] = [
        f"{count} {split_note(results, results.ranked)}",
        trial_grid(results, results.ranked[:LEADERBOARD_ROWS]),
    ]
    if results.ranked:
        best, objective = results.ranked[0], results.definition.objective
        line = (
            f"Best: trial {_label(results, best)}, {best.method}, {objective} {percent(best.value)}"
        )
        if best.value is not None and results.baseline and results.baseline.value is not None:
            gain = best.value - results.baseline.value
            line += f" ({gain:+.1f} against {_name_of(results.baseline)})"
        blocks.append(f"{line}. The top validation score is partly luck.")
        is_of_heads = any(stage.purpose is Purpose.HEADS for stage in results.stages)
        if is_of_heads and (head := best_head(results.history)) and head.cross_fitted:
            blocks.append(
                "Chosen on one half of the images and scored on the other, the best head is worth "
                f"{percent(head.value)}."
            )
        blocks += results.warnings()
    return blocks


def split_note(results: StudyResults, trials: Sequence[Trial]) -> str:
    note = f"Accuracy in % on validation images ({results.definition.experiment.validation})"
    has_test = any(trial.split == "test" for trial in trials)
    return f"{note}, except in rows marked test." if has_test else f"{note}."


def trial_grid(results: StudyResults, trials: Sequence[Trial]) -> Grid:
    """Tabulate the trials and the baseline, with base and new accuracy beside the objective."""
    if results.is_fit:
        return head_grid(results, {_label(results, trial): trial for trial in trials})
    objective = results.definition.objective
    standard = results.definition.space.defaults()

    def row(label: str, trial: Trial, *notes: str) -> list[str]:
        if trial.state != "COMPLETE":
            notes = (*notes, trial.state + (f": {trial.error}" if trial.error else ""))
        scores = (percent(trial.metrics.get(name)) for name in (objective, *ACCURACIES))
        return [label, trial.method, *scores, " ".join(filter(None, notes))]

    grid = Grid(["trial", "method", objective, *ACCURACIES.values(), "settings"])
    for trial in trials:
        session = "" if trial.session is None else f", session {trial.session}"
        test = f"test{session}," if trial.split == "test" else ""
        seed = "" if trial.seed in (None, results.definition.seed) else f"seed {trial.seed}"
        again = "" if trial.retry_of is None else f"retry of {trial.retry_of}:"
        settings = settings_text(trial.params, standard)
        chosen = choice_text(trial.heads[0]) if trial.heads else ""
        grid.rows.append(row(_label(results, trial), trial, again, test, seed, settings, chosen))
    if results.baseline:
        grid.rows.append(row("", results.baseline, _name_of(results.baseline)))
    return grid


def choice_text(chosen: HeadScore) -> str:
    return f"({chosen.head} head, offset {chosen.offset:+.2f})"


def _name_of(baseline: Trial) -> str:
    return ROLES["standard"] if baseline.method == "joint" else "plain class means"


def as_markdown(blocks: Sequence[Block]) -> str:
    """Write blocks for the dashboard's note, which shows HTML as text."""

    def table(grid: Grid) -> str:
        rule = ["---" if header in TEXT_COLUMNS else "---:" for header in grid.headers]
        # The dashboard gives cells no padding, so neighbouring numbers would run together.
        header, *rows = (
            ["&emsp;" + cell.replace("|", r"\|") for cell in row]
            for row in [grid.headers, *grid.rows]
        )
        return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])

    return "\n\n".join(block if isinstance(block, str) else table(block) for block in blocks)


def settings_text(params: Params, standard: Params) -> str:
    """List settings briefly. Shared ones appear only where they differ from `standard`."""
    shown = {key: value for key, value in params.items() if standard.get(key) != value}
    is_solo = len({key.partition(".")[0] for key in shown if "." in key}) == 1
    is_solo &= len({key.rpartition(".")[2] for key in shown}) == len(shown)  # cmo.warmup, warmup
    return " ".join(
        f"{key.rpartition('.')[2] if is_solo else key}={spelled(v)}" for key, v in shown.items()
    )


def _verdict(results: StudyResults, verdict: Verdict) -> list[Block]:
    study, winner = results.definition, verdict.winning()
    objective = study.objective
    value = with_interval(winner.metrics.get(objective))
    headline = f"Winner: {winner.method}, {objective} {value} on the test set."
    if winner.metrics and "inc_acc" not in winner.metrics:
        headline = (
            f"Winner: {winner.method}. The new classes have no test images, so their accuracy is "
            f"unmeasured. The {study.experiment.validation} estimate of {objective} is "
            f"{percent(winner.validation)}."
        )
    return [
        headline,
        *results.warnings(),
        f"Settings: {settings_text(winner.params, {})}",
        *head_choices(results),
        *(block for pair in verdict_grids(results, verdict).values() for block in pair),
        *lead_notes(verdict),
        *lost_runs(results, verdict),
    ]


def verdict_grids(results: StudyResults, verdict: Verdict) -> dict[str, tuple[str, Grid]]:
    """Return the verdict's tables with their captions. The report shows these same ones."""
    study, winner = results.definition, verdict.winning()
    objective = study.objective
    headers = [objective, *ACCURACIES.values()]

    def cells(metrics: Mapping[str, Estimate]) -> list[str]:
        return [with_interval(metrics.get(name)) for name in (objective, *ACCURACIES)]

    def step(row: ScoredRecipe) -> str:
        return row.method if row.method == "joint" else f"+ {row.method.rpartition('+')[2]}"

    return {
        "verdict": (
            f"Test accuracy in % after the last session: mean of {FRESH_SEEDS} seeds ± 95% "
            "interval, for these shots. Every choice was made on validation images "
            f"({study.experiment.validation}).",
            Grid(
                ["recipe", *headers, "trials"],
                [
                    [
                        ROLES[c.role] + (" (winner)" if c is winner else ""),
                        *cells(c.metrics),
                        str(c.trials),
                    ]
                    for c in verdict.contenders
                ],
            ),
        ),
        "differences": (
            f"The winner's {objective} minus each rival's, with a 95% interval over seeds and "
            "images:",
            Grid(
                ["against", "gain", "95% interval", ""],
                [[ROLES[d.against], *difference_cells(d)] for d in verdict.differences],
            ),
        ),
        "ablation": (
            "Ablation: the winner's techniques added one at a time, with its shared settings.",
            Grid(
                ["recipe", *headers], [[step(row), *cells(row.metrics)] for row in verdict.ablation]
            ),
        ),
        "winner": (
            "The winner by session"
            + "".join(f"; {name} {with_interval(e)}" for name, e in verdict.over_sessions.items())
            + ":",
            Grid(
                ["session", *ACCURACIES.values()],
                [[str(n), *cells(m)[1:]] for n, m in enumerate(verdict.sessions)],
            ),
        ),
        "finalists": (
            f"The finalists on validation, over {FRESH_SEEDS} other seeds:",
            Grid(
                ["method", *headers],
                [[row.method, *cells(row.metrics)] for row in verdict.finalists],
            ),
        ),
    }


def lead_notes(verdict: Verdict) -> list[str]:
    return [lead] if (lead := lead_sentence(verdict)) else []


def lost_runs(results: StudyResults, verdict: Verdict) -> list[str]:
    blocks = []
    if verdict.left_out:
        blocks.append(f"{verdict.left_out} runs are left out: they saw another test folder.")
    if failed := sum(trial.state == "FAIL" for trial in results.trials):
        blocks.append(
            f"{counted(failed, 'job')} failed, so a mean may cover fewer seeds. "
            '"search trials" gives the causes.'
        )
    return blocks


def head_choices(results: StudyResults) -> list[str]:
    """Say which head and offset each of the winner's test seeds chose on validation."""
    outcomes = (own for winner in results.comparison.candidates[:1] for own in winner.outcomes)
    chosen = [
        f"seed {own.seed} {choice_text(HeadScore(**heads[0]))}"
        for own in outcomes
        if (heads := own.last.get("heads"))
    ]
    return [f"Chosen for the last session: {', '.join(chosen)}."] if chosen else []


def _label(results: StudyResults, trial: Trial) -> str:
    """Name a trial by its number, after its stage if the study has several."""
    return f"{trial.study.removeprefix(results.name)} {trial.number}".lstrip("/ ")
