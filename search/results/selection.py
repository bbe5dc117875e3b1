"""Rank what a study has scored on validation images. Every choice is made from these rankings."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter, itemgetter
from statistics import fmean, variance

from search.results.history import History, recipe_of
from spaces.stage import Purpose
from spaces.stored_recipe import StoredRecipe
from storage.studies import JobRow, Json

# What a finalist must gain over the fixed recipe: so many points, and so many standard errors.
MIN_GAIN, MIN_ERRORS = 1.0, 2.0


@dataclass(frozen=True)
class Scored:
    recipe: StoredRecipe
    value: float
    jobs: Sequence[JobRow]  # whose mean the value is
    keeps_limit: bool = True  # of --max-base-drop
    cross_fitted: Json | None = None  # the metrics, where they are not those of the jobs
    by_seed: Mapping[int, float] = field(default_factory=dict)  # of a finalist, or the best head

    @property
    def merit(self) -> tuple[bool, float, float]:
        """Where no new class is ever right, harmonic means are all 0, and accuracy decides."""
        metrics = ((job.result or {}).get("metrics", {}) for job in self.jobs)
        accuracy = 0.0 if self.value else fmean(m.get("acc_last") or 0 for m in metrics)
        return self.keeps_limit, self.value, accuracy


def ranked(history: History, trials: Iterable[JobRow]) -> list[Scored]:
    """Rank trials, best first. The earlier wins a tie, so published defaults beat an equal draw."""
    study = history.definition
    scored = [
        Scored(recipe_of(trial, study), trial.value, [trial], history.keeps_limit([trial]))
        for trial in trials
        if trial.value is not None and trial.spec["split"] == "validation"
    ]
    return best_first(scored)


def best_first(scored: Iterable[Scored]) -> list[Scored]:
    return sorted(scored, key=attrgetter("merit"), reverse=True)


def confirmed(history: History) -> list[Scored]:
    """Rank the finalists by their mean over the fresh seeds. One that failed on a seed is out."""
    runs: dict[StoredRecipe, list[JobRow]] = {}
    for job in history.listed(history.stages(Purpose.CONFIRMATION)):
        runs.setdefault(recipe_of(job, history.definition), []).append(job)
    means = []
    for recipe, jobs in runs.items():
        by_seed = {job.spec["seed"]: job.value for job in jobs if job.value is not None}
        if all(job.value is not None for job in jobs):
            mean = fmean(by_seed.values())
            means.append(Scored(recipe, mean, jobs, history.keeps_limit(jobs), by_seed=by_seed))
    return best_first(means)


def is_real_gain(ours: Scored, fixed: Scored, finalists: Sequence[Scored]) -> bool:
    """Return whether a lead over the fixed recipe exceeds the noise of the confirmation's runs."""
    if ours.keeps_limit != fixed.keeps_limit:
        return ours.keeps_limit
    if ours.recipe == fixed.recipe:
        return False
    alike = (each for each in finalists if each.recipe.is_tuned == ours.recipe.is_tuned)
    noises = [_noise(each, fixed) for each in alike]
    # Three runs may agree by luck, so the other finalists' noise counts too.
    noise = max(_noise(ours, fixed), fmean(noises or [0]))
    error = (noise / len(fixed.by_seed)) ** 0.5
    return ours.value - fixed.value > max(MIN_GAIN, MIN_ERRORS * error)


def _noise(ours: Scored, theirs: Scored) -> float:
    """Return the variance of the gain. It pairs by seed, as some rehearsals are harder for both."""
    gains = [value - theirs.by_seed[seed] for seed, value in ours.by_seed.items()]
    return variance(gains) if gains else 0


def best_head(history: History) -> Scored | None:
    """Return the best head trial, valued by what choosing among them all is worth.

    Each half of the validation images picks a trial, which the other half then scores.
    """
    trials = ranked(history, history.listed(history.stages(Purpose.HEADS)))
    rivals = [trial for trial in trials if trial.keeps_limit == trials[0].keeps_limit]
    folds = [(trial.jobs[0].result or {}).get("folds") for trial in rivals]
    if not (folds and all(folds)):  # the trials have no scores by half
        return next(iter(trials), None)
    picked = [max(half, key=itemgetter("chosen_by")) for half in zip(*folds, strict=True)]
    metrics = {n: fmean(half["metrics"][n] for half in picked) for n in picked[0]["metrics"]}
    values = zip(*(half.get("by_seed", ()) for half in picked), strict=True)
    by_seed = dict(zip(trials[0].jobs[0].spec["seeds"], map(fmean, values), strict=False))
    value = metrics[history.definition.objective]
    return replace(trials[0], value=value, cross_fitted=metrics, by_seed=by_seed)


def validated(history: History) -> list[Scored]:
    """List the finalists, best first, and then the best of them with a searched head."""
    return [*confirmed(history), *filter(None, [best_head(history)])]
