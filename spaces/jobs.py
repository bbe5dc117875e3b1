"""Jobs: requests for one piece of work, as plain JSON. A job may need what others have built."""

from typing import Annotated, Literal, Self, cast

from pydantic import Field, TypeAdapter

from spaces import registry
from spaces.errors import InputError, reading_stored_json
from spaces.experiment import Count, Experiment, Seed, Sessions, Split
from spaces.fscil import MethodSettings
from spaces.recipe import STANDARD, Recipe
from spaces.resampling import DeepSmoteSettings
from spaces.settings import Params, Settings
from spaces.stored_recipe import StoredRecipe

FOLDS = 5
Points = Annotated[float, Field(ge=0, le=100)]  # of accuracy


class WeightsJob(Settings):
    """Pretrained weights. It is stored complete, so that workers need no internet."""

    kind: Literal["weights"] = "weights"
    fingerprint: str

    def needs(self) -> list["Need"]:
        return []


def weights_of(experiment: Experiment) -> list[WeightsJob]:
    """List the weights of each backbone, and then the vectors of the classes' names."""
    fingerprints = [member.weights_fingerprint for member in experiment.members()]
    fingerprints += [experiment.text_tower.fingerprint] if experiment.text_tower else []
    return [WeightsJob(fingerprint=each) for each in dict.fromkeys(fingerprints) if each]


def untrained_weights_of(experiment: Experiment) -> list[WeightsJob]:
    """Return what a job needs beside another job's model, in order to use that model."""
    return weights_of(experiment) if experiment.keeps_pretrained_weights else []


class JobSpec(StoredRecipe):
    """A job says everything that decides its result, down to the versions of the code."""

    versions: dict[str, int]
    experiment: Experiment

    @classmethod
    def of(cls, recipe: Recipe, **rest: object) -> Self:
        versions = registry.versions_of(part.name for part in recipe.techniques)
        return super().of(recipe, versions=versions, **rest)

    @property
    def reads_patches(self) -> bool:
        return any(key.endswith(".blocks") and v == "patches" for key, v in self.params.items())

    @property
    def has_todays_versions(self) -> bool:
        return self.versions == registry.versions_of(self.techniques)

    def require_code(self) -> None:
        """Refuse a job that this installation would train otherwise than was asked for."""
        self.require_plugins()
        if not self.has_todays_versions:
            raise InputError(
                f"This release trains {self.method} otherwise than the one that queued it. Use "
                "that release, or start the study again under another --name."
            )


class GeneratorJob(JobSpec):
    """Fit DeepSMOTE's autoencoder to one session's training set."""

    kind: Literal["generator"] = "generator"
    session: Literal["last"] | int
    seed: Seed
    split: Split
    full_data: bool

    def needs(self) -> list["Need"]:
        return []


class StageJob(JobSpec):
    """The first stage of FSCIL methods. All jobs with an equal one share it."""

    kind: Literal["stage"] = "stage"
    seed: Seed
    split: Split

    @classmethod
    def under(cls, job: "Job | StageJob", settings: MethodSettings) -> Self:
        # Validation and testing may have the same base images, and these choices change none.
        experiment = job.experiment.of_base_session().model_copy(
            update={"joint_data": "nine-tenths"}
        )
        split = "validation" if experiment.validates_real_sessions else job.split
        recipe = job.recipe().keeping([settings])
        return cls.of(recipe, experiment=experiment, seed=job.seed, split=split)

    def teacher(self) -> "StageJob | None":
        teacher = cast(MethodSettings, self.recipe().part("fscil")).teacher()
        return StageJob.under(self, teacher) if teacher else None

    def needs(self) -> list["Need"]:
        return [*filter(None, [self.teacher()]), *weights_of(self.experiment)]


class BaseLimit(Settings):
    """How much base accuracy a model may lose against standard joint training, on validation."""

    points: Points
    standard: Params  # that training's settings

    def check(self, recipe: Recipe, experiment: Experiment) -> None:
        if not (experiment.epochs or recipe.part("fscil")):
            raise InputError(
                "--max-base-drop measures from standard joint training, which needs some --epochs."
            )

    def reference(self, experiment: Experiment, objective: str) -> "Job":
        """Return the one training that all seeds are held against."""
        return Job.of(
            Recipe.parse(STANDARD, self.standard),
            experiment=experiment.of_validation(),
            sessions="last",
            seed=1,
            split="validation",
            objective=objective,
            keep_weights=True,
        )


class Job(JobSpec):
    """Train a recipe or an FSCIL method, and score it. Trials, test rows and `search run` alike."""

    kind: Literal["joint"] = "joint"
    sessions: Sessions | int
    seed: Seed
    split: Split
    objective: str  # the metric that is the job's value, and that its learning curve follows
    keep_weights: bool = False
    base_limit: BaseLimit | None = None  # only where the recipe is tuned
    test_fingerprint: str | None = None  # of the only test set that it may be scored on

    def needs(self) -> list["Need"]:
        recipe = self.recipe()
        tuning = [calibration] if (calibration := self.calibration()) else []
        if self.base_limit and not (tuning or recipe.part("fscil")):
            tuning = [self.base_limit.reference(self.experiment, self.objective)]
        if recipe.part("fscil"):
            return [self.first_stage(), *tuning, *untrained_weights_of(self.experiment)]
        if recipe.fits_on_features():
            return [self.trained_model(), *tuning, *untrained_weights_of(self.experiment)]
        later_sessions = range(1, len(self.experiment.task_sizes))
        sessions = later_sessions if self.sessions == "all" else [self.sessions]
        return [*filter(None, map(self.generator, sessions)), *weights_of(self.experiment)]

    def validates_too(self) -> bool:
        """Whether this test job's last model is the one that a validation job would train."""
        return self.reaches_last_session() and self._leaves_validation_images()

    def reaches_last_session(self) -> bool:
        return self.sessions in ("all", "last", len(self.experiment.task_sizes) - 1)

    def tests_earlier_session(self) -> bool:
        """Whether its model is only for a head to build on. The one to save is the last."""
        return self.split == "test" and not self.reaches_last_session()

    def calibration(self) -> "Job | None":
        """The validation job that chooses the head and the offset, if this job has no images to."""
        if self.split == "validation" or self._leaves_validation_images():
            return None
        if not self.recipe().is_tuned():
            return None
        is_last = self.sessions != "all" and self.reaches_last_session()
        is_each = self.experiment.validates_real_sessions and not is_last
        sessions = self.sessions if is_each else "last"
        changes = {"split": "validation", "sessions": sessions, "keep_weights": True}
        images = {"experiment": self.experiment.of_validation(), "test_fingerprint": None}
        return self.model_copy(update=changes | images)

    def _leaves_validation_images(self) -> bool:
        experiment, recipe = self.experiment, self.recipe()
        same_images = experiment.joint_data == "nine-tenths" or recipe.part("fscil") is not None
        return same_images and experiment.validates_real_sessions and not recipe.full_data

    def first_stage(self) -> StageJob:
        return StageJob.under(self, cast(MethodSettings, self.recipe().part("fscil")).first_stage())

    def trained_model(self) -> "Job":
        """The job whose model this job's head is put on."""
        same = ("experiment", "sessions", "seed", "split", "objective", "test_fingerprint")
        shared = {name: getattr(self, name) for name in same}
        trained = self.recipe().without_head()
        if trained.shared.base_only:  # one training, whatever the session and the shots
            shared |= {"sessions": 0, "experiment": self.experiment.of_base_session()}
        if shared["sessions"] == 0:
            trained = trained.with_settings(base_only=False).in_base_session()
        return Job.of(trained, **shared, keep_weights=True)

    def holder_of_weights(self) -> "Job":
        return self.trained_model() if self.recipe().fits_on_features() else self

    def generator(self, session: Literal["last"] | int) -> GeneratorJob | None:
        recipe = self.recipe()
        resampling = recipe.part("resampling")
        if session == 0 or not isinstance(resampling, DeepSmoteSettings):
            return None
        return GeneratorJob(
            method=resampling.name,
            params=resampling.generator_params(),
            versions=registry.versions_of([resampling.name]),
            experiment=self.experiment,
            session="last" if self.sessions == "last" else session,
            seed=self.seed,
            split=self.split,
            full_data=recipe.full_data,
        )


class HeadTrial(JobSpec):
    """Put one head on each finalist's models. The finalist with the best mean gives the result."""

    kind: Literal["head-trial"] = "head-trial"
    finalists: list[StoredRecipe]
    seeds: list[Seed]
    rehearsal_draws: list[Count]  # of each seed
    split: Literal["validation"] = "validation"
    objective: str
    base_limit: BaseLimit | None = None

    def experiments(self) -> list[Experiment]:
        """Return each seed's experiment."""
        return list(map(self.experiment.in_rehearsal, self.rehearsal_draws))

    def models(self, finalist: StoredRecipe) -> list[Job]:
        common = {"split": self.split, "objective": self.objective, "keep_weights": True}
        return [
            Job.of(finalist.recipe(), **common, experiment=experiment, sessions="last", seed=seed)
            for seed, experiment in zip(self.seeds, self.experiments(), strict=True)
        ]

    def require_plugins(self) -> None:
        for finalist in self.finalists:
            finalist.require_plugins()

    def needs(self) -> list["Need"]:
        jobs = (job for finalist in self.finalists for job in self.models(finalist))
        models = [job.holder_of_weights() for job in jobs]
        limit, experiments = self.base_limit, dict.fromkeys(self.experiments())
        references = [limit.reference(each, self.objective) for each in experiments if limit]
        return [*models, *references, *untrained_weights_of(self.experiment)]


class FinetuneJob(JobSpec):
    """Fine-tune a backbone on a one-task dataset, and keep each image's features."""

    kind: Literal["finetune"] = "finetune"
    seed: Seed
    fold: int | None  # the one that is left out. None trains on all images, and keeps the weights
    split: Literal["validation"] = "validation"

    def needs(self) -> list["Need"]:
        return list(weights_of(self.experiment))


class CrossValidation(JobSpec):
    """Score a head on every image of a one-task dataset, each time fitted on the other folds."""

    kind: Literal["cross-validation"] = "cross-validation"
    seed: Seed
    split: Literal["validation"] = "validation"
    objective: Literal["balanced_acc"] = "balanced_acc"
    positive: tuple[int, ...] = ()  # the classes whose held-out log odds it keeps

    @property
    def head_label(self) -> str:
        """Return the head's name, with the settings that a fit varies."""
        name = self.method.rpartition("+")[2]
        keys = (f"{name}.shrinkage", f"{name}.penalty")
        label = " ".join([name, *(f"{self.params[key]:g}" for key in keys if key in self.params)])
        return f"{label} on patches" if self.reads_patches else label

    def finetuning(self, fold: int | None) -> FinetuneJob:
        trained = self.recipe().without_head()
        return FinetuneJob.of(trained, experiment=self.experiment, seed=self.seed, fold=fold)

    def needs(self) -> list["Need"]:
        folds = () if self.experiment.is_frozen else range(FOLDS)
        return [*weights_of(self.experiment), *map(self.finetuning, folds)]


SessionJob = Job | GeneratorJob | StageJob | HeadTrial
AnyJob = SessionJob | FinetuneJob | CrossValidation
Need = AnyJob | WeightsJob
_ANY_JOB: TypeAdapter[AnyJob] = TypeAdapter(Annotated[AnyJob, Field(discriminator="kind")])


def is_training(job: AnyJob) -> bool:
    """Return False for a job that only fits a head or an offset to another job's model."""
    return not job.recipe().fits_on_features()


def parse_job(spec: object) -> AnyJob:
    with reading_stored_json():
        return _ANY_JOB.validate_python(spec)
