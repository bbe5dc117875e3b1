"""What a search builds its later stages from, given the ranking of the earlier ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter

from search.records import Role
from search.results import selection
from search.results.history import History
from search.results.selection import Scored
from spaces.recipe import PAPER_TAXONOMIES, Recipe
from spaces.reweighting import BalancedSoftmaxSettings
from spaces.settings import Technique
from spaces.space import Space
from spaces.stage import Purpose
from spaces.study import SearchDefinition

TECHNIQUES_PER_SLOT = 2
TOP_TRIALS = 3


def ranking_of(history: History, *purposes: Purpose) -> list[Scored]:
    return selection.ranked(history, history.competing(*purposes))


def solo_trials(ranking: Sequence[Scored], taxonomy: str) -> list[Scored]:
    """Keep the trials that tried one technique of this taxonomy on its own."""
    solos = (trial for trial in ranking if len(trial.recipe.techniques) == 1)
    return [trial for trial in solos if trial.recipe.recipe().part(taxonomy)]


def combination_slots(study: SearchDefinition, ranking: Sequence[Scored]) -> dict[str, list[str]]:
    """Name each taxonomy's best techniques, or all of them if none has been tried."""
    slots = {}
    for taxonomy in PAPER_TAXONOMIES:
        tried = list(dict.fromkeys(trial.recipe.method for trial in solo_trials(ranking, taxonomy)))
        every = [technique.name for technique in study.techniques_of(taxonomy)]
        slots[taxonomy] = tried[:TECHNIQUES_PER_SLOT] or every
    return slots


def joins(ranking: Sequence[Scored], space: Space) -> list[Recipe]:
    """Return the paper's recipe, and one that joins each taxonomy's best trial."""
    winners = [best for taxonomy in PAPER_TAXONOMIES for best in solo_trials(ranking, taxonomy)[:1]]
    if len(winners) < 2:
        return [space.paper_recipe()]
    leader = max(winners, key=attrgetter("merit")).recipe.recipe()  # for its shared settings
    joined = leader.keeping(winner.recipe.recipe().techniques[0] for winner in winners)
    return [space.paper_recipe(), space.admitted(joined)]


def tuned_standard(ranking: Sequence[Scored], space: Space) -> Recipe:
    return next((s.recipe.recipe() for s in ranking if not s.recipe.techniques), space.standard())


def finalists(ranking: Sequence[Scored], space: Space) -> list[Recipe]:
    """Pick the top trials, the paper's recipe and the best trial of the control study."""
    distinct = list(dict.fromkeys(s.recipe for s in ranking if s.recipe.techniques))
    top = [stored.recipe() for stored in distinct[:TOP_TRIALS]]
    return list(dict.fromkeys([*top, space.paper_recipe(), tuned_standard(ranking, space)]))


@dataclass(frozen=True)
class Contenders:
    """The recipes that go on to the test set."""

    by_role: dict[Role, Recipe]
    winning_role: Role

    @property
    def winner(self) -> Recipe:
        return self.by_role[self.winning_role]

    def ablation(self, space: Space) -> list[Recipe]:
        """Add the winner's techniques one at a time, as in the paper's Table 1."""
        parts, joint = self.winner.techniques, self.winner.with_settings(base_only=False)
        steps = [joint.keeping(parts[:count]) for count in range(len(parts))]
        if joint.part("head"):  # only a head makes up for what uniform smoothing costs
            usual = space.recipe([BalancedSoftmaxSettings], {}).part("reweighting")
            steps = [s if s.part("head") else _smoothing_as(usual, s) for s in steps]
        return list(dict.fromkeys([*steps, joint, self.winner]))  # base_only is a step of its own


def _smoothing_as(usual: Technique | None, recipe: Recipe) -> Recipe:
    assert isinstance(usual, BalancedSoftmaxSettings)
    smoothing = {"smooth_to": usual.smooth_to}
    return recipe.keeping(
        part.model_copy(update=smoothing) if isinstance(part, BalancedSoftmaxSettings) else part
        for part in recipe.techniques
    )


def contenders(history: History) -> Contenders | None:
    """Return None if no finalist trained on all of its seeds."""
    study = history.definition
    assert isinstance(study, SearchDefinition)
    confirmed, space = selection.confirmed(history), study.space
    if not confirmed:
        return None
    no_search = next((s for s in confirmed if s.recipe == study.no_search), None)
    found = [s for s in confirmed if s is not no_search]
    # The simpler kind comes first, and wins a tie.
    kinds: dict[Role, list[Scored]] = {
        "best-without-head": [s for s in found if not s.recipe.is_tuned],
        "best-with-head": list(filter(None, [selection.best_head(history)])),
        "best-extended": [s for s in found if s.recipe.is_tuned],
    }
    best = {role: finalists[0] for role, finalists in kinds.items() if finalists}
    gaining: list[tuple[Role, Scored]] = [
        (role, finalist)
        for role, finalists in kinds.items()
        for finalist in finalists
        if not no_search or selection.is_real_gain(finalist, no_search, found)
    ]
    winning_role: Role = "no-search"
    if gaining:
        winning_role, leader = max(gaining, key=lambda pair: pair[1].merit)
        best[winning_role] = leader
    by_role: dict[Role, Recipe] = {
        "standard": space.standard(),
        "tuned-standard": tuned_standard(ranking_of(history, Purpose.CONTROL), space),
        "paper": space.paper_recipe(),
    }
    by_role |= {role: scored.recipe.recipe() for role, scored in best.items()}
    if study.no_search:
        by_role["no-search"] = study.no_search.recipe()
    winner = by_role[winning_role]
    finish = [winner.part("head"), winner.part("balance")]
    joint = winner.with_settings(base_only=False)  # else no technique would have an effect
    matched: dict[Role, Recipe] = {
        "matched-standard": joint.keeping(finish),
        "matched-paper": joint.keeping([*by_role["paper"].techniques, *finish]),
    }
    by_role |= {role: rival for role, rival in matched.items() if rival not in by_role.values()}
    return Contenders(by_role, winning_role)
