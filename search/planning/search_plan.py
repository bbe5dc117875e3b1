"""The stages of a search.

Each stage's jobs are a pure function of what is stored, so racing workers plan the same jobs.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from search.analysis import selection
from search.analysis.history import History
from search.analysis.selection import Scored
from search.analysis.stage import JobMaker, Purpose, Stage
from search.planning.halving import sampling_stages
from search.planning.jobs import new_job, reference_stages
from search.planning.optuna_params import describe_trials
from spaces.heads import OffsetSettings
from spaces.jobs import HeadTrial
from spaces.method import Method
from spaces.recipe import PAPER_TAXONOMIES, Recipe
from spaces.sampling import sample_combinations, sample_extended, sample_methods
from spaces.space import Techniques
from spaces.study import SearchDefinition
from storage.new_job import NewJob
from storage.schema import REPEAT, SUPPORT, TRIAL


def search_plan(study: SearchDefinition, earlier: Sequence[Scored] = ()) -> list[Stage]:
    """List a search's stages. A lone combination or head study builds on the `earlier` trials."""
    planner = _Planner(study)
    stages = planner.whole_search() if study.taxonomy == "all" else planner.one_study(earlier)
    baseline = Stage(None, "baseline", Purpose.BASELINE, planner.baseline)
    return [*stages, baseline, *reference_stages(study)]


@dataclass(frozen=True)
class _Planner:
    study: SearchDefinition

    def one_study(self, earlier: Sequence[Scored]) -> list[Stage]:
        study = self.study
        if study.taxonomy == "head":
            finalists = selection.finalists(earlier, study.space)
            heads = Stage(None, "head", Purpose.HEADS, lambda _: self.head_trials(finalists))
            return [replace(heads, samples=True, competes=True)]
        if study.taxonomy == "extended":
            return sampling_stages(study, None, Purpose.EXTENDED, self.of_extended)
        if study.taxonomy == "combination":
            purpose = Purpose.COMBINATION
            return sampling_stages(study, None, purpose, lambda _: self.combinations(earlier))
        sample = partial(self.of_taxonomy, study.taxonomy) if study.taxonomy else self.of_method
        return sampling_stages(study, None, Purpose.TECHNIQUES, sample)

    def whole_search(self) -> list[Stage]:
        study, stages = self.study, []
        for taxonomy in PAPER_TAXONOMIES:
            sample = partial(self.of_taxonomy, taxonomy)
            stages += sampling_stages(study, taxonomy, Purpose.TECHNIQUES, sample)
        stages += sampling_stages(study, "control", Purpose.CONTROL, self.of_control)
        stages += sampling_stages(
            study, "combination", Purpose.COMBINATION, self.of_winners, after=tuple(stages)
        )
        if study.extended:
            stages += sampling_stages(study, "extended", Purpose.EXTENDED, self.of_extended)

        def then(name: str, purpose: Purpose, jobs: JobMaker) -> Stage:
            return Stage(name, name, purpose, jobs, after=tuple(stages))

        stages.append(then("confirmation", Purpose.CONFIRMATION, self.confirmation))
        if study.head:
            stages.append(replace(then("head", Purpose.HEADS, self.heads), samples=True))
        return [
            *stages,
            then("test", Purpose.TEST, self.test),
            then("ablation", Purpose.TEST, self.ablation),
        ]

    def baseline(self, _: History) -> list[NewJob]:
        job = self.study.trial_job(self.study.baseline())
        return [] if job in self.study.references() else [new_job(self.study, SUPPORT, job)]

    def of_taxonomy(self, taxonomy: str, _: History) -> list[Recipe]:
        methods = [[technique] for technique in self.study.techniques_of(taxonomy)]
        return self._sample(methods, self.study.trials_per_method)

    def of_method(self, _: History) -> list[Recipe]:
        techniques = [*map(type, Recipe.parse(str(self.study.method), {}).techniques)]
        return self._sample([techniques], self.study.trials_per_method)

    def of_control(self, _: History) -> list[Recipe]:
        return self._sample([[]], each=None)

    def of_extended(self, _: History) -> list[Recipe]:
        study, is_pretrained = self.study, bool(self.study.experiment.weights)
        techniques = [t for taxonomy in PAPER_TAXONOMIES for t in study.techniques_of(taxonomy)]
        return sample_extended(study.space, techniques, study.trials, study.seed, is_pretrained)

    def of_winners(self, history: History) -> list[Recipe]:
        return self.combinations(_ranking(history, *selection.SEARCHING))

    def combinations(self, ranking: Sequence[Scored]) -> list[Recipe]:
        study = self.study
        slots = {
            taxonomy: selection.best_techniques(ranking, taxonomy) or study.techniques_of(taxonomy)
            for taxonomy in PAPER_TAXONOMIES
        }
        joined = selection.join_of_winners(ranking, study.space)
        included = [*filter(None, [study.space.paper_recipe(), joined])]
        return sample_combinations(study.space, slots, included, study.trials, study.seed)

    def confirmation(self, history: History) -> list[NewJob]:
        study = self.study
        finalists = selection.finalists(_ranking(history, *selection.SEARCHING), study.space)
        finalists += [best.recipe for best in _ranking(history, Purpose.EXTENDED)[:1]]
        return [new_job(study, REPEAT, j) for f in finalists for j in study.confirmation_jobs(f)]

    def heads(self, history: History) -> list[NewJob] | None:
        finalists = [*dict.fromkeys(f.recipe.without_head() for f in selection.confirmed(history))]
        return self.head_trials(finalists) if finalists else None

    def head_trials(self, finalists: Sequence[Recipe]) -> list[NewJob]:
        study = self.study
        space = study.space.without_shared_ranges()  # the models are trained already
        offset: Techniques = [OffsetSettings] if study.extended else []
        methods = [[head, *offset] for head in study.techniques_of("head")]
        heads = sample_methods(space, methods, study.trials, study.seed, study.trials_per_method)
        models = {
            "experiment": study.experiment,
            "finalists": [Method.of(finalist) for finalist in finalists],
            "seeds": study.confirmation_seeds,
            "objective": study.objective,
            "base_limit": study.base_limit,
        }
        described = describe_trials(heads, space, False, study.experiment)
        return [
            new_job(study, TRIAL, HeadTrial.of(head, **models), searched)
            for head, searched in zip(heads, described, strict=True)
        ]

    def test(self, history: History) -> list[NewJob] | None:
        """Score the winner in every session, the last one first, and its rivals in the last."""
        if not (chosen := selection.select(history)):
            return None
        sessions = reversed(range(len(self.study.experiment.task_sizes)))
        winners = [job for session in sessions for job in self._tests([chosen.winner], session)]
        return winners + self._tests(chosen.rivals())

    def ablation(self, history: History) -> list[NewJob] | None:
        chosen = selection.select(history)
        return self._tests(chosen.ablation()) if chosen else None

    def _sample(self, methods: Sequence[Techniques], each: int | None) -> list[Recipe]:
        study = self.study
        return sample_methods(study.space, methods, study.trials, study.seed, each)

    def _tests(self, recipes: Sequence[Recipe], session: int = -1) -> list[NewJob]:
        study = self.study
        return [
            new_job(study, REPEAT, run.test_jobs(recipe, study.objective)[session])
            for recipe in recipes
            for run in study.test_runs
        ]


def _ranking(history: History, *purposes: Purpose) -> list[Scored]:
    return selection.ranked(history, history.competing(*purposes))
