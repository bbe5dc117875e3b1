"""The stages of a search.

Each stage's jobs are a pure function of what is stored, so racing workers plan the same jobs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from search.planning import choices
from search.planning.choices import ranking_of
from search.planning.halving import sampling_stages
from search.planning.jobs import new_job, reference_stages
from search.planning.optuna_params import describe_trials
from search.planning.pacing import with_trials
from search.planning.stage import JobMaker, PlannedStage, names_of
from search.results import selection
from search.results.history import History
from spaces import registry
from spaces.heads import OffsetSettings
from spaces.jobs import HeadTrial
from spaces.recipe import PAPER_TAXONOMIES, Recipe
from spaces.sampling import Sample, sample_combinations, sample_extended, sample_in_turns
from spaces.space import Space, Techniques
from spaces.stage import SEARCHING, Purpose, Stage
from spaces.stored_recipe import StoredRecipe
from spaces.study import SearchDefinition
from storage.new_job import NewJob
from storage.schema import REPEAT, SUPPORT, TRIAL


def search_plan(study: SearchDefinition) -> list[PlannedStage]:
    planner = _Planner(study)
    stages = planner.whole_search() if study.taxonomy == "all" else planner.one_study()
    baseline = PlannedStage(None, "baseline", Purpose.BASELINE, jobs=planner.baseline)
    return [*stages, baseline, *reference_stages(study)]


@dataclass(frozen=True)
class _Planner:
    study: SearchDefinition

    def one_study(self) -> list[PlannedStage]:
        study = self.study
        if study.taxonomy == "head":
            return [replace(self.head_stage(None, lambda _: study.given_recipes()), competes=True)]
        if study.taxonomy == "extended":
            return sampling_stages(study, None, Purpose.EXTENDED, self.of_extended)
        if study.taxonomy == "combination":
            return sampling_stages(study, None, Purpose.COMBINATION, self.of_earlier)
        sample = partial(self.of_taxonomy, study.taxonomy) if study.taxonomy else self.of_method
        return sampling_stages(study, None, Purpose.TECHNIQUES, sample)

    def whole_search(self) -> list[PlannedStage]:
        study, stages = self.study, []
        for taxonomy in PAPER_TAXONOMIES:
            sample = partial(self.of_taxonomy, taxonomy)
            stages += sampling_stages(study, taxonomy, Purpose.TECHNIQUES, sample)
        stages += sampling_stages(study, "control", Purpose.CONTROL, self.of_control)
        stages += sampling_stages(
            study, "combination", Purpose.COMBINATION, self.of_winners, after=names_of(stages)
        )
        if not study.paper_only:
            stages += sampling_stages(study, "extended", Purpose.EXTENDED, self.of_extended)

        def then(name: str, purpose: Purpose, jobs: JobMaker) -> PlannedStage:
            return PlannedStage(name, name, purpose, names_of(stages), jobs=jobs)

        stages.append(then("confirmation", Purpose.CONFIRMATION, self.confirmation))
        if study.head:
            stages.append(self.head_stage("head", _confirmed_finalists, after=names_of(stages)))
        return [
            *stages,
            then("test", Purpose.TEST, self.test),
            then("ablation", Purpose.TEST, self.ablation),
        ]

    def baseline(self, _: History) -> list[NewJob]:
        job = self.study.trial_job(self.study.baseline())
        return [] if job in self.study.references() else [new_job(self.study, SUPPORT, job)]

    def of_taxonomy(self, taxonomy: str, _: History) -> Sample:
        methods = [[technique] for technique in self.study.techniques_of(taxonomy)]
        return self._sample(methods, self.study.trials_per_method)

    def of_method(self, _: History) -> Sample:
        techniques = [type(part) for part in Recipe.parse(str(self.study.method), {}).techniques]
        return self._sample([techniques], self.study.trials_per_method)

    def of_control(self, _: History) -> Sample:
        return self._sample([[]], each=None)

    def of_extended(self, _: History) -> Sample:
        study = self.study
        techniques = [t for taxonomy in PAPER_TAXONOMIES for t in study.techniques_of(taxonomy)]
        start = study.no_search.recipe() if study.no_search else study.space.standard()
        return sample_extended(
            study.space, techniques, study.trials, study.seed, study.experiment, start
        )

    def of_winners(self, history: History) -> Sample:
        ranking = ranking_of(history, Purpose.TECHNIQUES, Purpose.CONTROL)
        # The last rung of a halving may hold only one technique, so the earlier ones follow it.
        rungs = reversed(history.stages(Purpose.TECHNIQUES))
        by_rung = [s for rung in rungs for s in selection.ranked(history, history.listed([rung]))]
        slots = choices.combination_slots(self.study, by_rung)
        return self._combinations(slots, choices.joins(ranking, self.study.space))

    def of_earlier(self, _: History) -> Sample:
        return self._combinations(self.study.slots, self.study.given_recipes())

    def confirmation(self, history: History) -> list[NewJob]:
        study = self.study
        finalists = choices.finalists(ranking_of(history, *SEARCHING), study.space)
        extended = ranking_of(history, Purpose.EXTENDED)[: choices.TOP_TRIALS]
        finalists += [trial.recipe.recipe() for trial in extended]
        if study.no_search and not study.paper_only:
            finalists.append(study.no_search.recipe())
        return [new_job(study, REPEAT, j) for f in finalists for j in study.confirmation_jobs(f)]

    def head_stage(
        self,
        name: str | None,
        finalists: Callable[[History], Sequence[Recipe]],
        after: tuple[str | None, ...] = (),
    ) -> PlannedStage:
        study = self.study
        space = study.space.without_shared_ranges()  # the models are trained already
        offset: Techniques = [] if study.paper_only else [OffsetSettings]

        def sample(_: History) -> Sample:
            methods = [[head, *offset] for head in study.techniques_of("head")]
            return sample_in_turns(
                space, methods, study.trials, study.seed, study.trials_per_method
            )

        def rows(history: History, heads: Sequence[Recipe]) -> list[NewJob] | None:
            models = finalists(history)
            return self.head_trials(heads, models, space) if models else None

        stage = Stage(name, "head", Purpose.HEADS, after, samples=True)
        # The search's time is often up by now, and each head's defaults train nothing.
        at_least = len(study.techniques_of("head")) if after and study.seconds else 1
        # Half of the images score the choice among heads, so no sampler may learn from them.
        return with_trials(study, stage, sample, rows, at_least, may_learn=False)

    def head_trials(
        self, heads: Sequence[Recipe], finalists: Sequence[Recipe], space: Space
    ) -> list[NewJob]:
        study = self.study
        models = {
            "experiment": study.experiment,
            "finalists": [StoredRecipe.of(finalist) for finalist in finalists],
            "seeds": study.confirmation_seeds,
            "rehearsal_draws": study.confirmation_rehearsals,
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
        if not (chosen := choices.contenders(history)):
            return None
        sessions = reversed(range(len(self.study.experiment.task_sizes)))
        winners = [job for session in sessions for job in self._tests([chosen.winner], session)]
        return winners + self._tests(list(chosen.by_role.values()))

    def ablation(self, history: History) -> list[NewJob] | None:
        chosen = choices.contenders(history)
        if not chosen:
            return None
        ladder = self.study.ladder_up_to(chosen.winner)
        return self._tests([*chosen.ablation(self.study.space), *ladder.values()])

    def _sample(self, methods: Sequence[Techniques], each: int | None) -> Sample:
        study = self.study
        return sample_in_turns(study.space, methods, study.trials, study.seed, each)

    def _combinations(self, names: dict[str, list[str]], included: Sequence[Recipe]) -> Sample:
        study = self.study
        slots = {slot: [registry.find(name).settings for name in names[slot]] for slot in names}
        return sample_combinations(study.space, slots, included, study.trials, study.seed)

    def _tests(self, recipes: Sequence[Recipe], session: int = -1) -> list[NewJob]:
        study = self.study
        return [
            new_job(study, REPEAT, run.test_jobs(recipe, study.objective)[session])
            for recipe in recipes
            for run in study.test_runs
        ]


def _confirmed_finalists(history: History) -> list[Recipe]:
    """List the trainings that a head trial can take, which has the study's own experiment."""
    recipes = (s.recipe for s in selection.confirmed(history) if not s.recipe.variation.to_params())
    return list(dict.fromkeys(stored.recipe().without_head() for stored in recipes))
