"""Choose recipes by their validation scores, as reading did. The JSON is spelled out."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from operator import itemgetter
from statistics import fmean

from storage.migrations.to_0004.settings import Json

SEARCHING = ("techniques", "control", "combination")
CHOSEN_BY = {
    "best-without-head": SEARCHING,
    "best-with-head": (*SEARCHING, "extended", "heads"),
    "best-extended": ("extended",),
    "tuned-standard": ("control",),
}
Merit = tuple[bool, float]  # whether it keeps --max-base-drop, and its objective


@dataclass(frozen=True)
class StoredJob:
    id: int
    stage: str | None
    role: str
    spec: Json
    value: float | None
    result: Json  # empty until it is complete


class Chooser:
    def __init__(self, study: Json, jobs: list[StoredJob], references: list[StoredJob]) -> None:
        self.study, self.references = study, references
        self.by_stage: dict[str | None, list[StoredJob]] = defaultdict(list)
        for job in jobs:
            if job.role != "support":
                self.by_stage[job.stage].append(job)

    def best_trial(self, stage: str) -> StoredJob | None:
        scored = [job for job in self.by_stage[stage] if job.value is not None]
        return max(scored, key=lambda job: self._merit([job]), default=None)

    def count_settings(self, stages: Collection[str]) -> int:
        specs = ((stage, job.spec) for stage in stages for job in self.by_stage[stage])
        return len({(stage, str(recipe_of(spec))) for stage, spec in specs})

    def count_trials_behind(self, role: str) -> int:
        stages = (s for s in self.study["stages"] if s["purpose"] in CHOSEN_BY.get(role, ()))
        return self.count_settings([stage["name"] for stage in stages if stage["samples"]])

    def contenders(self, standard: Json) -> tuple[str, dict[str, Json]]:
        """Return the winner's role, and the recipe in each role."""
        best: dict[str, tuple[Merit, Json]] = {}
        by_recipe: dict[str, list[StoredJob]] = defaultdict(list)
        for job in self.by_stage["confirmation"]:
            by_recipe[str(recipe_of(job.spec))].append(job)
        complete = [jobs for jobs in by_recipe.values() if all(job.result for job in jobs)]
        for jobs in sorted(complete, key=self._merit, reverse=True):
            role = "best-extended" if "offset" in jobs[0].spec["method"] else "best-without-head"
            best.setdefault(role, (self._merit(jobs), recipe_of(jobs[0].spec)))
        if head := self.best_trial("head"):
            best["best-with-head"] = (
                self._cross_fitted(head),
                recipe_of({"plugins": {}} | head.result),
            )
        control = self.best_trial("control")
        combinations = self.by_stage["combination-rung-1"] or self.by_stage["combination"]
        recipes = {role: recipe for role, (_, recipe) in best.items()} | {
            "standard": standard,
            "tuned-standard": recipe_of(control.spec) if control else standard,
            "paper": recipe_of(combinations[0].spec),
        }
        return max((role for role in CHOSEN_BY if role in best), key=lambda r: best[r][0]), recipes

    def _cross_fitted(self, best: StoredJob) -> Merit:
        """Value the best head trial by what each half of the images picks for the other."""
        keeps_limit, value = self._merit([best])
        trials = (job for job in self.by_stage["head"] if job.result)
        folds = [job.result.get("folds") for job in trials if self._merit([job])[0] == keeps_limit]
        if not all(folds):
            return keeps_limit, value
        picked = (max(half, key=itemgetter("chosen_by")) for half in zip(*folds, strict=True))
        return keeps_limit, fmean(half["metrics"][self.study["objective"]] for half in picked)

    def _merit(self, jobs: list[StoredJob]) -> Merit:
        limit, drops = self.study["max_base_drop"], []
        for job in jobs:
            start = job.result.get("base_session_acc")
            for reference in self.references if start is None else ():
                if reference.result and reference.spec["experiment"] == job.spec["experiment"]:
                    start = reference.result["metrics"]["base_acc"]
            chosen = (job.result.get("heads") or [job.result])[0]["metrics"]
            drops += [] if start is None else [start - chosen["base_acc"]]
        keeps_limit = limit is None or (bool(drops) and fmean(drops) <= limit + 1e-9)
        return keeps_limit, fmean(job.value or 0 for job in jobs)


def recipe_of(spec: Json) -> Json:
    return {key: spec[key] for key in ("method", "params", "plugins")}
