"""Every choice that a search makes. All of them are made on validation scores."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from search.analysis.history import History, recipe_of
from search.analysis.stage import Purpose
from spaces.recipe import PAPER_TAXONOMIES, Recipe
from spaces.settings import Technique
from spaces.space import Space
from storage.studies import JobRow

TECHNIQUES_PER_SLOT = 2
TOP_TRIALS = 3

# The stages whose trials are trainings that a search chooses among.
SEARCHING = (Purpose.TECHNIQUES, Purpose.CONTROL, Purpose.COMBINATION)


@dataclass(frozen=True)
class Scored:
    recipe: Recipe
    value: float
    jobs: Sequence[JobRow]  # whose mean the value is


def ranked(trials: Iterable[JobRow]) -> list[Scored]:
    """Rank trials, best first. The earlier wins a tie, so published defaults beat an equal draw."""
    scored = [
        Scored(recipe_of(trial), trial.value, [trial])
        for trial in trials
        if trial.value is not None and trial.spec["split"] == "validation"
    ]
    return sorted(scored, key=lambda trial: -trial.value)


def best_recipe(trials: Iterable[JobRow], untuned: Recipe) -> Recipe:
    return next((trial.recipe for trial in ranked(trials)), untuned)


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
    leader = max(winners, key=lambda winner: winner.value)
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
        Scored(recipe, fmean(job.value or 0 for job in jobs), jobs)
        for recipe, jobs in runs.items()
        if all(job.value is not None for job in jobs)
    ]
    return sorted(means, key=lambda finalist: -finalist.value)


@dataclass(frozen=True)
class Selection:
    """The recipes that go on to the test set."""

    standard: Recipe
    tuned_standard: Recipe
    paper: Recipe
    finalists: Sequence[Scored]  # best first
    with_head: Scored | None

    @property
    def plain(self) -> Scored:
        """The best within the paper's search space."""
        return self.finalists[0]

    @property
    def winner(self) -> Recipe:
        use_head = self.with_head and self.with_head.value > self.plain.value
        return (self.with_head if self.with_head and use_head else self.plain).recipe

    def rivals(self) -> list[Recipe]:
        best = [scored.recipe for scored in (self.plain, self.with_head) if scored]
        return [self.standard, self.tuned_standard, self.paper, *best]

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
        tuned_standard=tuned_standard(ranked(history.competing(Purpose.CONTROL)), space),
        paper=space.paper_recipe(),
        finalists=best,
        with_head=next(iter(ranked(history.listed(history.stages(Purpose.HEADS)))), None),
    )
