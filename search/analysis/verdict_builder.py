"""From a finished search's jobs to its verdict. It reports test scores and chooses nothing."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from search.analysis import selection
from search.analysis.comparison import estimates
from search.analysis.history import History
from search.analysis.intervals import estimate, may_be_zero, over_images
from search.analysis.verdict import Contender, Difference, Estimate, Role, Row, Verdict
from spaces.jobs import Job
from spaces.recipe import Recipe
from storage.database import Database
from storage.studies import JobRow
from trainers.evaluation.metrics import summarise
from trainers.results import SessionScores

Runs = dict[int, JobRow]  # the complete ones, by seed


def reach_verdict(db: Database, history: History) -> Verdict | None:
    """None unless the search is `all` and has a winner."""
    if not (chosen := selection.select(history)):
        return None
    scores = _Scores(db, history)
    finalists = selection.confirmed(history)
    validation = {finalist.recipe: finalist.value for finalist in finalists}
    trials = selection.count_trials(history, selection.SEARCH_STAGES)
    entries: dict[Role, tuple[Recipe, int]] = {
        "standard": (chosen.standard, 0),
        "tuned-standard": (chosen.tuned_standard, selection.count_trials(history, ["control"])),
        "paper": (chosen.paper, 0),
        "best-without-head": (chosen.plain.recipe, trials),
    }
    if chosen.with_head:
        validation[chosen.with_head.recipe] = chosen.with_head.value
        entries["best-with-head"] = (
            chosen.with_head.recipe,
            trials + history.count_settings(["head"]),
        )
    winner: Role = "best-with-head" if chosen.winner.part("head") else "best-without-head"

    differences = (
        scores.difference(chosen.winner, rival, role)
        for role, (rival, _) in entries.items()
        if role != winner
    )
    sessions = [scores.on_test(chosen.winner, s) for s in range(scores.last_session + 1)]
    confirmations = [scores.on_validation(finalist.recipe) for finalist in finalists]
    return Verdict(
        winner=winner,
        left_out=len(history.on_another_test_set),
        contenders=[
            Contender.of(
                recipe,
                metrics=_means(scores.on_test(recipe)),
                role=role,
                trials=count,
                validation=validation.get(recipe),
            )
            for role, (recipe, count) in entries.items()
        ],
        differences=list(filter(None, differences)),
        sessions=[_means(runs) for runs in sessions],
        over_sessions=scores.over_sessions(sessions),
        ablation=[Row.of(step, metrics=_means(scores.on_test(step))) for step in chosen.ablation()],
        finalists=[
            Row.of(f.recipe, metrics=_means(runs))
            for f, runs in zip(finalists, confirmations, strict=True)
        ],
        lead=_paired(*confirmations[:2]) if len(confirmations) > 1 else None,
    )


@dataclass(frozen=True)
class _Scores:
    db: Database
    history: History

    @property
    def task_sizes(self) -> tuple[int, ...]:
        return self.history.definition.experiment.task_sizes

    @property
    def last_session(self) -> int:
        return len(self.task_sizes) - 1

    def on_test(self, recipe: Recipe, session: int | None = None) -> Runs:
        session = self.last_session if session is None else session
        return self._runs(self.history.definition.test_jobs(recipe, session))

    def on_validation(self, recipe: Recipe) -> Runs:
        return self._runs(self.history.definition.confirmation_jobs(recipe))

    def difference(self, winner: Recipe, rival: Recipe, role: Role) -> Difference | None:
        ours, theirs = self.on_test(winner), self.on_test(rival)
        seeds = sorted(ours.keys() & theirs.keys())
        if not seeds or "inc_acc" not in _means(ours):
            return None
        images = over_images(
            self.db, self.history.definition, [(ours[s], theirs[s]) for s in seeds]
        )
        over_seeds = _paired(ours, theirs)
        too_close = may_be_zero(over_seeds.interval) or may_be_zero(images)
        return Difference(
            against=role, over_seeds=over_seeds, over_images=images, too_close=too_close
        )

    def over_sessions(self, sessions: Sequence[Runs]) -> dict[str, Estimate]:
        """Each session was its own job, so a seed's sessions are put together here."""
        seeds = [seed for seed in sessions[0] if all(seed in runs for runs in sessions)]
        scores = [
            [SessionScores(**(runs[seed].result or {})["sessions"][0]) for runs in sessions]
            for seed in seeds
        ]
        means = estimates([summarise(run, self.task_sizes) for run in scores])
        return {name: means[name] for name in ("aacc", "gacc") if name in means}

    def _runs(self, jobs: Iterable[Job]) -> Runs:
        found = {job.seed: row for job in jobs if (row := self.history.find(job)) and row.result}
        odd = self.history.on_another_test_set
        return {seed: row for seed, row in found.items() if row.id not in odd}


def _paired(ours: Runs, theirs: Runs) -> Estimate:
    return estimate([(ours[s].value or 0) - (theirs[s].value or 0) for s in ours if s in theirs])


def _means(runs: Runs) -> dict[str, Estimate]:
    return estimates([run.result["metrics"] for run in runs.values() if run.result])
