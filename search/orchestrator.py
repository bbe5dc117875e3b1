"""Turn a request into a stored study: its trials, sampled in advance, and its baseline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    distribution_to_json,
)

from search.records import BASELINE
from spaces.errors import InputError
from spaces.experiment import Job
from spaces.ranges import Choice, LogUniform, Range, Value
from spaces.recipe import Recipe, check_params, techniques_of
from spaces.sampling import sample_trials, searched_ranges
from spaces.settings import Technique
from spaces.shared import SharedSettings
from spaces.study import StudyDefinition, StudyOptions, check_objective
from storage.database import Database
from storage.mirror import Mirror
from storage.schema import TRIAL
from storage.studies import Json, NewJob, StudyRow, create_study, find_study
from trainers.data.catalog import define_experiment, load_dataset, locate
from trainers.data.splits import partition_for_tuning

MAX_NAME_LENGTH = 200


@dataclass(frozen=True)
class Plan:
    name: str
    definition: StudyDefinition
    jobs: list[NewJob]


def plan_study(
    taxonomy: str,
    *,
    name: str | None,
    dataset: str | Path,
    trials: int,
    objective: str,
    seed: int,
    settings: Mapping[str, Value],
    **experiment_choices: object,
) -> Plan:
    """Check the whole request, the cheap parts first. Nothing is stored yet."""
    techniques = techniques_of(taxonomy)
    check_objective(objective)
    fixed = check_params(settings, techniques)
    options = StudyOptions.checked(
        taxonomy=taxonomy, trials=trials, objective=objective, seed=seed, settings=fixed
    )
    location = locate(dataset)
    name = f"{Path(location).resolve().name}-{taxonomy}" if name is None else name
    if not (name.strip() and name.isprintable() and len(name) <= MAX_NAME_LENGTH):
        raise InputError(f"A study's name needs 1 to {MAX_NAME_LENGTH} printable characters.")
    sampled = sample_trials(techniques, options.trials, options.seed, fixed)

    data = load_dataset(location)
    experiment = define_experiment(location, data, **experiment_choices)
    # A split that cannot be made is refused here, and not by thirty failed trials.
    partition_for_tuning(data, experiment.validation, experiment.split_seed)
    definition = StudyDefinition(**dict(options), experiment=experiment)
    shared = SharedSettings.from_params(data.shared.to_params() | fixed)

    jobs = [NewJob(BASELINE, 0, _spec(definition, Recipe(shared, {})), searched={})]
    for number, technique in enumerate(sampled):
        spec = _spec(definition, Recipe(shared, {taxonomy: technique}))
        jobs.append(NewJob(TRIAL, number, spec, _searched(technique, techniques, fixed)))
    return Plan(name, definition, jobs)


def open_study(db: Database, plan: Plan) -> StudyRow:
    """Store the planned study, or find that the same one is there already."""
    db.set_up()
    with Mirror(db) as mirror:
        # In this order: a racing start writes its own rows before Optuna's.
        if mirror.has_study(plan.name) and not find_study(db, plan.name):
            raise InputError(
                f"{db} holds an Optuna study {plan.name!r} that is not ours. Give another --name."
            )
        study = create_study(db, plan.name, plan.definition.model_dump(), plan.jobs)
        stored = StudyDefinition.model_validate(study.definition)
        if differences := stored.differences(plan.definition):
            raise InputError(
                f"The study {plan.name!r} exists with other settings: {'; '.join(differences)}. "
                "Repeat its settings to resume it, or give another --name."
            )
        mirror.publish_pending()
    return study


def _spec(study: StudyDefinition, recipe: Recipe) -> Json:
    return Job(
        experiment=study.experiment,
        method=recipe.method,
        params=recipe.to_params(),
        sessions="last",
        seed=study.seed,
        split="validation",
        objective=study.objective,
    ).model_dump()


def _searched(
    settings: Technique, rivals: Sequence[type[Technique]], fixed: Mapping[str, Value]
) -> Json:
    """The parameters that vary in this study, as Optuna wants them."""

    def entry(value: Value, distribution: BaseDistribution) -> Json:
        return {"value": value, "distribution": distribution_to_json(distribution)}

    params, defaults = settings.to_params(), type(settings)().to_params()
    methods = CategoricalDistribution([technique.name for technique in rivals])
    return {"method": entry(settings.name, methods)} | {
        key: entry(params[key], _distribution(span, defaults[key]))
        for key, span in searched_ranges(type(settings), fixed).items()
    }


def _distribution(span: Range, default: Value) -> BaseDistribution:
    if isinstance(span, Choice):
        return CategoricalDistribution(span.options)
    # Optuna refuses a value outside its distribution, and a default may be (β = 1).
    low, high = min(span.low, float(default)), max(span.high, float(default))
    return FloatDistribution(low, high, log=isinstance(span, LogUniform))
