"""Every choice that a search makes. All of them are made on validation scores."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from statistics import fmean

from search.results.history import History, recipe_of
from search.results.stage import Purpose
from spaces.recipe import PAPER_TAXONOMIES, Recipe
from spaces.settings import Technique
from spaces.space import Space
from storage.studies import JobRow, Json

TECHNIQUES_PER_SLOT = 2
TOP_TRIALS = 3

# The stages whose trials are trainings within the paper's search space.
SEARCHING = (Purpose.TECHNIQUES, Purpose.CONTROL, Purpose.COMBINATION)


@dataclass(frozen=True)
class Scored:
    recipe: Recipe
    value: float
    jobs: Sequence[JobRow]  # whose mean the value is
    keeps_limit: bool = True  # of --max-base-drop
    cross_fitted: Json | None = None  # the metrics, where they are not those of the jobs

    @property
    def merit(self) -> tuple[bool, float]:
        return self.keeps_limit, self.value


def ranked(history: History, trials: Iterable[JobRow]) -> list[Scored]:
    """Rank trials, best first. The earlier wins a tie, so published defaults beat an equal draw."""
    scored = [
        Scored(recipe_of(trial), trial.value, [trial], history.keeps_limit([trial]))
        for trial in trials
        if trial.value is not None and trial.spec["split"] == "validation"
    ]
    return best_first(scored)


def best_first(scored: Iterable[Scored]) -> list[Scored]:
    return sorted(scored, key=lambda own: own.merit, reverse=True)


def best_recipe(history: History, trials: Iterable[JobRow], untuned: Recipe) -> Recipe:
    return next((trial.recipe for trial in ranked(history, trials)), untuned)


def solo_trials(ranking: Sequence[Scored], taxonomy: str) -> list[Scored]:
    """Keep the trials that tried one technique of this taxonomy on its own."""
    return [s for s in ranking if [part.taxonomy for part in s.recipe.techniques] == [taxonomy]]


def best_techniques(ranking: Sequence[Scored], taxonomy: str) -> list[type[Technique]]:
    kinds = (type(trial.recipe.techniques[0]) for trial in solo_trials(ranking, taxonomy))
    return list(dict.fromkeys(kinds))[:TECHNIQUES_PER_SLOT]


def join_of_winners(ranking: Sequence[Scored], space: Space) -> Recipe | None:
    """Join each taxonomy's best trial in one recipe, with the best one's shared settings."""
    winners = [best for taxonomy in PAPER_TAXONOMIES for best in solo_trials(ranking, taxonomy)[:1]]
    if len(winners) < 2:
        return None
    leader = max(winners, key=lambda winner: winner.merit)
    return space.admitted(leader.recipe.keeping(w.recipe.techniques[0] for w in winners))


def tuned_standard(ranking: Sequence[Scored], space: Space) -> Recipe:
    return next((s.recipe for s in ranking if not s.recipe.techniques), space.standard())


def finalists(ranking: Sequence[Scored], space: Space) -> list[Recipe]:
    """Pick the top trials, the paper's recipe and the best trial of the control study."""
    top = list(dict.fromkeys(s.recipe for s in ranking if s.recipe.techniques))[:TOP_TRIALS]
    return list(dict.fromkeys([*top, space.paper_recipe(), tuned_standard(ranking, space)]))


def confirmed(history: History) -> list[Scored]:
    """Rank the finalists by their mean over the fresh seeds. One that failed on a seed is out."""
    runs: dict[Recipe, list[JobRow]] = {}
    for job in history.listed(history.stages(Purpose.CONFIRMATION)):
        runs.setdefault(recipe_of(job), []).append(job)
    means = [
        Scored(recipe, fmean(job.value or 0 for job in jobs), jobs, history.keeps_limit(jobs))
        for recipe, jobs in runs.items()
        if all(job.value is not None for job in jobs)
    ]
    return best_first(means)


def best_head(history: History) -> Scored | None:
    """Return the best head trial, valued by what choosing among them all is worth.

    Each half of the validation images picks a trial, which the other half then scores.
    """
    trials = ranked(history, history.listed(history.stages(Purpose.HEADS)))
    rivals = [trial for trial in trials if trial.keeps_limit == trials[0].keeps_limit]
    folds = [(trial.jobs[0].result or {}).get("folds") for trial in rivals]
    if not (folds and all(folds)):  # an earlier release recorded no halves
        return next(iter(trials), None)
    picked = [
        max(half, key=itemgetter("chosen_by"))["metrics"] for half in zip(*folds, strict=True)
    ]
    metrics = {name: fmean(half[name] for half in picked) for name in picked[0]}
    return replace(trials[0], value=metrics[history.definition.objective], cross_fitted=metrics)


@dataclass(frozen=True)
class Selection:
    """The recipes that go on to the test set."""

    standard: Recipe
    tuned_standard: Recipe
    paper: Recipe
    finalists: Sequence[Scored]  # best first
    with_head: Scored | None

    @property
    def plain(self) -> Scored | None:
        """The best within the paper's search space."""
        return next((own for own in self.finalists if not own.recipe.is_tuned()), None)

    @property
    def extended(self) -> Scored | None:
        return next((own for own in self.finalists if own.recipe.is_tuned()), None)

    @property
    def best(self) -> list[Scored]:
        """The best of each kind. The simpler kind comes first, and wins a tie."""
        return [own for own in (self.plain, self.with_head, self.extended) if own]

    @property
    def winner(self) -> Recipe:
        return best_first(self.best)[0].recipe

    def rivals(self) -> list[Recipe]:
        return [self.standard, self.tuned_standard, self.paper, *(own.recipe for own in self.best)]

    def ablation(self) -> list[Recipe]:
        """Add the winner's techniques one at a time, as in the paper's Table 1."""
        parts = self.winner.techniques
        return [self.winner.keeping(parts[:count]) for count in range(len(parts) + 1)]


def select(history: History) -> Selection | None:
    """Return None if no finalist trained on all of its seeds."""
    if not (best := confirmed(history)):
        return None
    space = history.definition.space
    return Selection(
        standard=space.standard(),
        tuned_standard=tuned_standard(ranked(history, history.competing(Purpose.CONTROL)), space),
        paper=space.paper_recipe(),
        finalists=best,
        with_head=best_head(history),
    )
