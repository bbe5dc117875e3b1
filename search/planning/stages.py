"""Which jobs a study has, and which stage of `--taxonomy all` comes next.

Everything here is a pure function of what is stored, so racing workers plan the same thing.
"""

from collections.abc import Sequence

from search.analysis import selection
from search.analysis.history import History
from search.analysis.selection import SEARCH_STAGES, Scored, Selection
from search.planning.halving import opening, promotions
from search.planning.jobs import new_job
from search.planning.optuna_params import describe_trials
from spaces.jobs import HeadTrial
from spaces.method import Method
from spaces.recipe import PAPER_TAXONOMIES, Recipe
from spaces.registry import techniques_of
from spaces.sampling import sample_combinations, sample_methods
from spaces.space import Techniques
from spaces.study import StudyDefinition
from storage.creation import NewJob, Stages
from storage.schema import REPEAT, SUPPORT, TRIAL


def first_stages(study: StudyDefinition, earlier: Sequence[Scored]) -> Stages:
    """`earlier` ranks the trials of finished studies of the same experiment."""
    baseline = new_job(SUPPORT, study.trial_job(study.baseline()))
    stages: dict[str | None, Sequence[NewJob]] = {}
    if study.taxonomy == "all":
        for taxonomy in PAPER_TAXONOMIES:
            stages |= _taxonomy(study, taxonomy, taxonomy)
        return {**stages, **_methods(study, "control", [[]], each=None), None: [baseline]}

    if study.taxonomy is None:
        assert study.method
        techniques = [*map(type, Recipe.parse(study.method, {}).techniques)]
        stages |= _methods(study, None, [techniques], study.trials_per_method)
    elif study.taxonomy == "combination":
        stages |= _combinations(study, None, earlier)
    elif study.taxonomy == "head":
        stages[None] = _heads(study, selection.finalists(earlier, study.space))
    else:
        stages |= _taxonomy(study, None, study.taxonomy)
    trials = stages.get(None, [])
    is_a_trial = any(trial.key == baseline.key for trial in trials)
    return stages | {None: trials if is_a_trial else [baseline, *trials]}


def next_stages(history: History) -> Stages | None:
    """What follows once all stored jobs have finished. None when the search is over."""
    study = history.definition
    if promoted := promotions(history):
        return promoted
    if study.taxonomy != "all" or history.has_stage("test"):
        return None
    ranking = selection.ranked(history.listed(SEARCH_STAGES))
    if not history.has_stage("combination"):
        return _combinations(study, "combination", ranking)
    if not history.has_stage("confirmation"):
        finalists = selection.finalists(ranking, study.space)
        jobs = [job for finalist in finalists for job in study.confirmation_jobs(finalist)]
        return {"confirmation": [new_job(REPEAT, job) for job in jobs]}
    if not (chosen := selection.select(history)):
        return None
    if study.head and not history.has_stage("head"):
        return {"head": _heads(study, [best.recipe for best in selection.confirmed(history)])}
    return _test_and_ablation(study, chosen)


def _taxonomy(study: StudyDefinition, stage: str | None, taxonomy: str) -> Stages:
    return _methods(study, stage, [[t] for t in techniques_of(taxonomy)], study.trials_per_method)


def _methods(
    study: StudyDefinition, stage: str | None, methods: Sequence[Techniques], each: int | None
) -> Stages:
    recipes = sample_methods(study.space, methods, study.trials, study.seed, each)
    return opening(study, stage, recipes, with_shared=not any(methods))


def _combinations(study: StudyDefinition, stage: str | None, ranking: Sequence[Scored]) -> Stages:
    slots = {t: selection.best_techniques(ranking, t) or techniques_of(t) for t in PAPER_TAXONOMIES}
    joined = selection.join_of_winners(ranking, study.space)
    included = [*filter(None, [study.space.paper_recipe(), joined])]
    recipes = sample_combinations(study.space, slots, included, study.trials, study.seed)
    return opening(study, stage, recipes, with_shared=True)


def _heads(study: StudyDefinition, finalists: Sequence[Recipe]) -> list[NewJob]:
    space = study.space.without_shared_ranges()  # the models are trained already
    methods = [[head] for head in techniques_of("head")]
    heads = sample_methods(space, methods, study.trials, study.seed, study.trials_per_method)
    models = {
        "experiment": study.experiment,
        "finalists": [Method.of(finalist) for finalist in finalists],
        "seeds": study.confirmation_seeds,
        "objective": study.objective,
    }
    described = describe_trials(heads, space, with_shared=False)
    return [
        new_job(TRIAL, HeadTrial.of(h, **models), d) for h, d in zip(heads, described, strict=True)
    ]


def _test_and_ablation(study: StudyDefinition, chosen: Selection) -> Stages:
    def jobs(recipes: Sequence[Recipe], sessions: Sequence[int]) -> list[NewJob]:
        return [
            new_job(REPEAT, j) for r in recipes for s in sessions for j in study.test_jobs(r, s)
        ]

    sessions = range(len(study.experiment.task_sizes))
    rivals = [chosen.standard, chosen.tuned_standard, chosen.paper, chosen.plain.recipe]
    rivals += [chosen.with_head.recipe] if chosen.with_head else []
    return {
        "test": jobs([chosen.winner], sessions[::-1]) + jobs(rivals, sessions[-1:]),
        "ablation": jobs(chosen.ablation(), sessions[-1:]),
    }
