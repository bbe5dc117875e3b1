"""Every choice that a search makes. All of them are made on validation scores."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from search.analysis.history import History, recipe_of
from spaces.recipe import PAPER_TAXONOMIES, Recipe
from spaces.settings import Technique
from spaces.space import Space
from storage.studies import JobRow

TECHNIQUES_PER_SLOT = 2
TOP_TRIALS = 3

# The stages whose trials are sampled trainings.
FIRST_RUNG, SECOND_RUNG, LAST_RUNG = "rung-1", "rung-2", "rung-3"
SEARCH_STAGES = (*PAPER_TAXONOMIES, "control", "combination", LAST_RUNG)
REPEATS = ("confirmation", "test", "ablation")


@dataclass(frozen=True)
class Scored:
    recipe: Recipe
    value: float


def ranked(trials: Iterable[JobRow]) -> list[Scored]:
    """Best first. The earlier wins a tie, so published defaults beat an equal draw."""
    scored = [
        Scored(recipe_of(trial), trial.value)
        for trial in trials
        if trial.value is not None and trial.spec["split"] == "validation"
    ]
    return sorted(scored, key=lambda trial: -trial.value)


def count_trials(history: History, stages: Collection[str]) -> int:
    """The settings that these stages tried. With halving, only a first rung has them all."""
    first_rungs = [f"{stage}-{FIRST_RUNG}" for stage in stages] + ["head"] * ("head" in stages)
    return history.count_settings(first_rungs if history.definition.halving else stages)


def solo_trials(ranking: Sequence[Scored], taxonomy: str) -> list[Scored]:
    """Those that tried one technique of this taxonomy on its own."""
    return [s for s in ranking if [part.taxonomy for part in s.recipe.techniques] == [taxonomy]]


def best_techniques(ranking: Sequence[Scored], taxonomy: str) -> list[type[Technique]]:
    kinds = (type(trial.recipe.techniques[0]) for trial in solo_trials(ranking, taxonomy))
    return list(dict.fromkeys(kinds))[:TECHNIQUES_PER_SLOT]


def join_of_winners(ranking: Sequence[Scored], space: Space) -> Recipe | None:
    """Each taxonomy's best trial in one recipe, with the shared settings of the best of them."""
    winners = [best for taxonomy in PAPER_TAXONOMIES for best in solo_trials(ranking, taxonomy)[:1]]
    if len(winners) < 2:
        return None
    leader = max(winners, key=lambda winner: winner.value)
    return space.admitted(leader.recipe.keeping(w.recipe.techniques[0] for w in winners))


def tuned_standard(ranking: Sequence[Scored], space: Space) -> Recipe:
    return next((s.recipe for s in ranking if not s.recipe.techniques), space.standard())


def finalists(ranking: Sequence[Scored], space: Space) -> list[Recipe]:
    """The top trials, with the paper's recipe and the control's best beside them."""
    top = list(dict.fromkeys(s.recipe for s in ranking if s.recipe.techniques))[:TOP_TRIALS]
    return list(dict.fromkeys([*top, space.paper_recipe(), tuned_standard(ranking, space)]))


def confirmed(history: History) -> list[Scored]:
    """The finalists by their mean over the fresh seeds. One that failed on a seed is out."""
    values: dict[Recipe, list[float | None]] = {}
    for job in history.listed(["confirmation"]):
        values.setdefault(recipe_of(job), []).append(job.value)
    means = [
        Scored(recipe, fmean(value or 0 for value in seeds))
        for recipe, seeds in values.items()
        if None not in seeds
    ]
    return sorted(means, key=lambda finalist: -finalist.value)


@dataclass(frozen=True)
class Selection:
    """The recipes that go on to the test set."""

    standard: Recipe
    tuned_standard: Recipe
    paper: Recipe
    plain: Scored  # the best within the paper's search space
    with_head: Scored | None

    @property
    def winner(self) -> Recipe:
        use_head = self.with_head and self.with_head.value > self.plain.value
        return (self.with_head if self.with_head and use_head else self.plain).recipe

    def ablation(self) -> list[Recipe]:
        """The paper's Table 1: the winner's techniques, added one at a time."""
        parts = self.winner.techniques
        return [self.winner.keeping(parts[:count]) for count in range(len(parts) + 1)]


def select(history: History) -> Selection | None:
    """None if no finalist trained on all of its seeds."""
    if not (best := confirmed(history)):
        return None
    space = history.definition.space
    return Selection(
        standard=space.standard(),
        tuned_standard=tuned_standard(ranked(history.listed(["control"])), space),
        paper=space.paper_recipe(),
        plain=best[0],
        with_head=next(iter(ranked(history.listed(["head"]))), None),
    )
