"""The tables of a study's trials."""

from collections.abc import Sequence

from search.records import Trial
from search.render.answer import Missing
from search.render.formatting import ACCURACIES, describe_head, percent
from search.render.subject import Subject, is_short_rung, is_shortened
from search.render.table import Cell, Table
from search.results.results import StudyResults
from spaces.ranges import spelled
from spaces.settings import Params

LEADERBOARD_ROWS = 10


def trial_table(results: StudyResults, trials: Sequence[Trial]) -> Table:
    """Tabulate the trials and the baseline, with base and new accuracy beside the objective."""
    study = results.definition
    standard = study.space.defaults()

    def cells(label: str, trial: Trial, *remarks: str) -> list[Cell]:
        scores = (percent(trial.metrics.get(name)) for name in (study.objective, *ACCURACIES))
        return [label, trial.method, *scores, " ".join(filter(None, [*remarks, trouble(trial)]))]

    rows = []
    for trial in trials:
        session = "" if trial.session is None else f", session {trial.session}"
        test = f"test{session}," if trial.split == "test" else ""
        seed = "" if trial.seed in (None, study.seed) else f"seed {trial.seed}"
        again = "" if trial.retry_of is None else f"retry of {trial.retry_of}:"
        settings = _settings(trial.params, standard)
        head = describe_head(trial.heads[0]) if trial.heads else ""
        rows.append(cells(trial_label(results, trial), trial, again, test, seed, settings, head))
    if results.baseline and not is_short_rung(results):
        rows.append(cells("", results.baseline, baseline_name(results.baseline)))
    caption = f"Accuracy in % on validation images ({study.experiment.validation})"
    caption += ", except in rows marked test." if any(t.split == "test" for t in trials) else "."
    caption += f" {study.experiment.describe_flips()}"
    headers = ["trial", "method", study.objective, *ACCURACIES.values(), "settings"]
    return Table(headers, rows, caption)


def leaderboard(subject: Subject) -> Table:
    study, trials = subject.sampled_trials()
    if is_shortened(study) and not study.ranked:
        raise Missing("With halving, it needs the last rung's trials, which train in full.")
    trials = study.ranked or sorted(trials, key=lambda trial: -(trial.value or 0))
    top = trial_table(study, trials[:LEADERBOARD_ROWS])
    order = [0, 1, -1, *range(2, len(top.headers) - 1)]  # text first
    caption = (
        f"The best trials of {study.name}. Validation accuracy in %; the top ones are partly luck."
    )
    caption += f" {study.definition.experiment.describe_flips()}"
    if study.verdict:
        caption += (
            " These scores are of one seed, and only picked the finalists. A finalist's "
            "validation score is its mean over other seeds."
        )
    rows = [[row[place] for place in order] for row in top.rows]
    return Table([top.headers[place] for place in order], rows, caption)


def trial_label(results: StudyResults, trial: Trial) -> str:
    """Name a trial by its number, after its stage if the study has several."""
    return f"{trial.study.removeprefix(results.name)} {trial.number}".lstrip("/ ")


def trouble(trial: Trial) -> str:
    """Give the state and the error of a trial that has no result."""
    return "" if trial.state == "COMPLETE" else ": ".join(filter(None, [trial.state, trial.error]))


def baseline_name(baseline: Trial) -> str:
    return "standard joint training" if baseline.method == "joint" else "plain class means"


def _settings(params: Params, standard: Params) -> str:
    """List settings briefly. Shared ones appear only where they differ from `standard`."""
    shown = {key: value for key, value in params.items() if standard.get(key) != value}
    is_solo = len({key.partition(".")[0] for key in shown if "." in key}) == 1
    is_solo &= len({key.rpartition(".")[2] for key in shown}) == len(shown)  # cmo.warmup, warmup
    return " ".join(
        f"{key.rpartition('.')[2] if is_solo else key}={spelled(v)}" for key, v in shown.items()
    )
