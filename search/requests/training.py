"""The requests that train: `start`, `benchmark` and `run`. An experiment file can fill them in."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field

from search.records import Curve, Trial
from search.requests.base import Option, at_home, split_at_commas
from search.requests.data import WithData, by_dataset
from search.requests.durations import seconds_in, spelled_time
from search.requests.experiment_file import ExperimentFile
from search.requests.sent_files import require_harmless
from search.requests.shared import (
    CENTRE_CROP,
    DATA,
    EXPERIMENT,
    MACHINES,
    REPLICATES,
    SEARCH,
    SELECTION,
    AllImages,
    Device,
    FixedSettings,
    PrecisionOption,
    Storage,
    WithPlugins,
    Workers,
    parse_settings,
)
from spaces.errors import InputError
from spaces.experiment import Count, Finetune, JointData, Seed, Sessions, Validation
from spaces.jobs import Points
from spaces.registry import BACKBONES
from spaces.shared import SharedSettings, check_rates
from spaces.study import (
    DEFAULT_OBJECTIVE,
    DEFAULT_SEED,
    DEFAULT_TRIALS,
    Objective,
    Sampler,
    TrialCount,
    check_objective,
)
from storage.schema import MAX_INTEGER

log = logging.getLogger(__name__)


def _locate_dataset(dataset: str, folder: Path) -> str:
    from trainers.data.catalog import locate  # imports numpy

    return locate(dataset, folder)


def _locate_weights(weights: str, folder: Path) -> str:
    from trainers.run.start import locate_weights  # imports numpy

    return locate_weights(weights, folder)


def _locate_backbone(backbone: str, folder: Path) -> str:
    from trainers.run.start import locate_backbone  # imports numpy

    return locate_backbone(backbone, folder)


def _numbers(flag: str, given: Any) -> list[int]:
    try:
        return list(dict.fromkeys(map(int, split_at_commas(given))))
    except ValueError:
        raise InputError(f"{flag} takes whole numbers, such as 1,2,3.") from None


of_search = partial(Option, panel=SEARCH)
EpochCount = Annotated[int, Field(ge=0, le=MAX_INTEGER)]
Epochs = Annotated[EpochCount | None, by_dataset("Epochs of each training.", panel=EXPERIMENT)]


@dataclass(frozen=True, kw_only=True)
class TrainingRequest(WithData, WithPlugins):
    config: Annotated[
        str | Path | None,
        Option(
            "An experiment file (TOML). Other options override it.",
            metavar="FILE",
            panel=EXPERIMENT,
            in_file=False,
        ),
    ] = None
    dataset: Annotated[
        str | Path,
        Option(
            "digits (a demo), cifar100, mini_imagenet, cub200, or your own folder or CSV file.",
            panel=DATA,
            locate=_locate_dataset,
        ),
    ] = "digits"
    flip: Annotated[bool | None, by_dataset("Mirror training images at random.")] = None
    centre_crop: Annotated[
        bool | None,
        Option(CENTRE_CROP, default_text="only on mini_imagenet and cub200", panel=DATA),
    ] = None
    pad_scale: Annotated[
        float | None,
        Option(
            "Shift small tiles in training by this many eighths of their side.",
            default_text="1",
            panel=DATA,
        ),
    ] = None
    size_scale: Annotated[
        float | None,
        Option(
            "Show photos to the network at this share of the image size.",
            default_text="1",
            panel=DATA,
        ),
    ] = None
    backbone: Annotated[
        str | Path | None,
        by_dataset(
            f"{', '.join(BACKBONES)}, or a pretrained model: a timm name, a Hugging Face name or "
            "a folder. A+B joins frozen ones.",
            metavar="NAME",
            panel=EXPERIMENT,
            locate=_locate_backbone,
        ),
    ] = None
    weights: Annotated[
        str | Path | None,
        Option(
            "Start from imagenet (torchvision's), a Hugging Face name, a file, or none.",
            default_text="a pretrained backbone's own; imagenet for cub200; else none",
            panel=EXPERIMENT,
            locate=_locate_weights,
        ),
    ] = None
    finetune: Annotated[
        Finetune | None,
        Option(
            "What of a pretrained backbone is trained: nothing, low-rank adapters, or all of it.",
            default_text="none for a timm or Hugging Face backbone",
            panel=EXPERIMENT,
        ),
    ] = None
    name_prior: Annotated[
        bool,
        Option(
            "Let a frozen CLIP or SigLIP backbone read the classes' names, as a prior for every "
            "method. That is extra information, and every result says so.",
            panel=EXPERIMENT,
        ),
    ] = False
    joint_data: Annotated[
        JointData,
        Option(
            "With all, test-scored runs also train on the base images held out for validation.",
            panel=EXPERIMENT,
        ),
    ] = "nine-tenths"
    precision: PrecisionOption = "mixed"
    objective: Annotated[
        Objective,
        Option(
            "What to maximise: harmonic, gacc_last (the paper's), acc_last, base_acc or inc_acc.",
            metavar="METRIC",
            panel=SELECTION,
            parse=check_objective,
        ),
    ] = DEFAULT_OBJECTIVE
    validation: Annotated[
        Validation,
        Option(
            "A rehearsal lets base classes play the new ones. shots leaves each shot out in turn, "
            "and needs no second training; it is for FSCIL methods and base_only. spare reads up "
            "to 50 more labelled images of each new class.",
            panel=SELECTION,
        ),
    ] = "rehearsal"
    max_base_drop: Annotated[
        Points | None,
        Option(
            "Keep base accuracy on validation within this of standard joint training, or of an "
            "FSCIL method's own base session.",
            metavar="POINTS",
            default_text="no limit",
            panel=SELECTION,
        ),
    ] = None
    as_published: Annotated[
        bool,
        Option(
            "Give each method its authors' settings: SGD at their rates, no label smoothing, no "
            "aid in short runs, and the best epoch of the base session.",
            panel=EXPERIMENT,
        ),
    ] = False
    settings: FixedSettings = None
    device: Device = "auto"
    dry_run: Annotated[bool, Option("Train and store nothing, and estimate the cost.")] = False
    file: ExperimentFile = field(default_factory=ExperimentFile)  # what `config` held

    @classmethod
    def build(cls, given: Mapping[str, Any]) -> Self:
        given = {name: value for name, value in given.items() if value is not None}
        config = given.pop("config", None)
        if config is None:
            return super().build(given)
        file = config if isinstance(config, ExperimentFile) else read_experiment_file(config)
        options = cls.options()
        overridden = {*given, *(options[name].excludes for name in given)}
        from_file = file.values([o for name, o in options.items() if name not in overridden])
        require_harmless(file.path, from_file)
        return replace(super().build(from_file | given), config=file.path, file=file)

    def all_settings(self) -> dict[str, Any]:
        return {**self.file.settings, **(self.settings or {})}

    def check_rates(self, solvers: Collection[str]) -> None:
        """Refuse a rate that no solver reads. A file may serve other commands, so only warn."""
        check_rates(self.settings or {}, solvers)
        usual = SharedSettings().to_params()  # a saved recipe lists SGD's rates in any case
        try:
            check_rates([k for k, v in self.file.settings.items() if v != usual.get(k)], solvers)
        except InputError as error:
            log.warning("Warning: in %s, %s", self.file.path, error)


@dataclass(frozen=True, kw_only=True)
class StudyRequest(TrainingRequest):
    """What is stored in a database and trained by workers."""

    ranges: Annotated[
        Mapping[str, Any] | None,
        Option("Search ranges, as in an experiment file.", on_command_line=False, in_file=False),
    ] = None
    fresh: Annotated[bool, Option("Train again what other studies have already trained.")] = False
    workers: Workers = None
    storage: Storage = None
    on_trial: Annotated[
        Callable[[Trial, Curve], object] | None,
        Option(
            "Called with each trial as it finishes, and with its learning curve.",
            on_command_line=False,
            in_file=False,
        ),
    ] = None

    def all_ranges(self) -> dict[str, Any]:
        return {**self.file.ranges, **(self.ranges or {})}

    def all_settings(self) -> dict[str, Any]:
        in_file = {k: v for k, v in self.file.settings.items() if k not in (self.ranges or {})}
        return {**in_file, **(self.settings or {})}


@dataclass(frozen=True, kw_only=True)
class StartRequest(StudyRequest):
    common = ("taxonomy", "dataset", "backbone", "trials", "epochs", "name", "dry_run")

    taxonomy: Annotated[
        str | None,
        Option(
            "resampling, reweighting, optimizer, combination, extended, head or all.",
            excludes="method",
        ),
    ] = field(default=None, kw_only=False)
    method: Annotated[
        str | None,
        of_search(
            "Search one FSCIL method, or techniques joined by +, instead.", excludes="taxonomy"
        ),
    ] = None
    name: Annotated[str | None, Option("The study's name.", default_text="DATASET-TAXONOMY")] = None
    trials: Annotated[TrialCount, Option("Settings to try in each study.")] = DEFAULT_TRIALS
    trials_per_method: Annotated[
        TrialCount | None, of_search("Give each technique of a taxonomy this many trials instead.")
    ] = None
    sampler: Annotated[
        Sampler, of_search("How settings are drawn: random, or by tpe from the earlier trials.")
    ] = "random"
    time: Annotated[
        str | None,
        of_search(
            "Start no more trials once the study has run this long, such as 90s, 10m or 2h.",
            metavar="TIME",
            default_text="no limit",
            parse=lambda given: spelled_time(seconds_in(given)),
        ),
    ] = None
    head: Annotated[bool, of_search("Whether all includes the head study.")] = True
    paper_only: Annotated[
        bool,
        of_search("Leave the extended study, the offset and the newer heads out of all or head."),
    ] = False
    halving: Annotated[bool, of_search("Weed trials out at a ninth and a third of the epochs.")] = (
        False
    )
    seed: Annotated[Seed, of_search("Seed of sampling and of training.")] = DEFAULT_SEED
    epochs: Epochs = None


@dataclass(frozen=True, kw_only=True)
class BenchmarkRequest(StudyRequest):
    common = ("methods", "dataset", "backbone", "seeds", "epochs", "name", "dry_run")

    methods: Annotated[
        Sequence[str] | None,
        Option(
            "As for run, with commas between them. teen[teen.alpha=0.6] has settings of its own, "
            "teen@200 a budget, and study:NAME is that study's winner.",
            default_text="three joint recipes, prototype, the eight FSCIL methods, and three rows "
            "with joint-strong's head and offset",
            parse=split_at_commas,
        ),
    ] = field(default=None, kw_only=False)
    ladder: Annotated[
        str | None,
        Option(
            "Climb from the plain baseline to this joint row, one change a step.",
            metavar="ROW",
            default_text="joint-strong, unless --methods is given",
        ),
    ] = None
    seeds: Annotated[
        Sequence[int] | int | None,
        Option("Seeds of training.", default_text="1,2,3", parse=partial(_numbers, "--seeds")),
    ] = None
    epochs: Annotated[
        Sequence[EpochCount] | EpochCount | None,
        by_dataset("One budget, or several.", parse=partial(_numbers, "--epochs")),
    ] = None
    tune: Annotated[
        int, Field(ge=0), Option("First give each method N trials.", panel=SELECTION)
    ] = 0
    class_orders: Annotated[
        Count | None,
        Option(
            "Repeat every run in N orders of the classes. The first is the dataset's own.",
            default_text="1",
            panel=REPLICATES,
        ),
    ] = None
    shot_draws: Annotated[
        Count | None,
        Option(
            "Repeat every run on N draws of the shots. The first is the dataset's own.",
            default_text="1",
            panel=REPLICATES,
        ),
    ] = None
    vary_shots: Annotated[
        bool,
        Option(
            "Give each seed one draw of its own. That is the default with a frozen backbone or "
            "--epochs 0, unless --shot-draws or --split-seed is given.",
            panel=REPLICATES,
        ),
    ] = False
    name: Annotated[
        str | None,
        Option(
            "The benchmark's name. An existing one is added to.", default_text="DATASET-benchmark"
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class RunRequest(TrainingRequest):
    common = ("method", "dataset", "backbone", "epochs", "settings", "save")

    method: Annotated[
        str,
        Option(
            "joint (standard), joint-paper, joint-strong, joint-full, an FSCIL method, or "
            "techniques joined by +. `search list` shows them all."
        ),
    ] = field(kw_only=False)
    sessions: Annotated[
        Sessions, Option("Each session is a training of its own.", panel=EXPERIMENT)
    ] = "all"
    seed: Annotated[
        Seed, Option("Seed of training; the split stays the same.", panel=EXPERIMENT)
    ] = DEFAULT_SEED
    class_order: Annotated[
        int, Option("Which of a benchmark's --class-orders to train in.", panel=REPLICATES)
    ] = 1
    shot_draw: Annotated[
        int, Option("Which of a benchmark's --shot-draws to train on.", panel=REPLICATES)
    ] = 1
    epochs: Epochs = None
    reference: Annotated[
        Mapping[str, Any] | None,
        Option(
            "Fix a setting of the standard training that --max-base-drop measures from. May be "
            "repeated.",
            metavar="KEY=VALUE",
            panel=SELECTION,
            in_file=False,
            parse=partial(parse_settings, flag="--reference"),
        ),
    ] = None
    threads: Annotated[
        int,
        Field(ge=1, le=1024),
        Option("CPU threads. Results repeat exactly at an equal count.", panel=MACHINES),
    ] = 1
    save: Annotated[
        str | Path | None,
        Option("Write the model to this new file.", metavar="FILE", in_file=False),
    ] = None
    all_images: AllImages = False


def read_experiment_file(path: str | Path) -> ExperimentFile:
    """Read a file that may hold the keys of all three requests."""
    requests = (StartRequest, RunRequest, BenchmarkRequest)
    options = [option for request in requests for option in request.options().values()]
    return ExperimentFile.read(Path(at_home(path)), [o for o in options if o.in_file])
