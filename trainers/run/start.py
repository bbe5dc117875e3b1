"""What a training starts from: the backbone, its weights, and the defaults that suit them."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import safetensors

from spaces.errors import InputError
from spaces.experiment import IMAGENET_CHANNELS, NO_WEIGHTS, TORCHVISION, Experiment
from spaces.registry import BACKBONES
from spaces.shared import SharedSettings
from trainers.data.cached_weights import cached_weights
from trainers.runtime.progress import log

if TYPE_CHECKING:
    from trainers.encoders.published import Published

WEIGHT_SUFFIXES = (".bin", ".ckpt", ".pt", ".pth", ".safetensors", ".tar")
FINE_TUNING_EPOCHS, FINE_TUNING_LR = 20, 0.01
FINE_TUNING = {"backbone": "resnet18", "epochs": FINE_TUNING_EPOCHS, "channels": IMAGENET_CHANNELS}
BY_FINETUNE = {"none": {"epochs": 10, "flip": False}, "lora": {"epochs": 5}, "full": {"epochs": 5}}
TUNING = SharedSettings(solver="adamw", adamw_lr=5e-4, lr=0.01, batch_size=64, warmup=0.1)
# On every weight, the adapters' rates would wipe out what the network has learned.
FULL_CNN = TUNING.model_copy(update={"adamw_lr": 1e-4, "lr": 1e-3})
FULL_TRANSFORMER = TUNING.model_copy(update={"adamw_lr": 2e-5, "lr": 5e-4})


@dataclass(frozen=True)
class Start:
    choices: dict[str, Any]  # the user's that are not None, with a published model's size
    published: "Published | None" = None

    @classmethod
    def of(cls, choices: Mapping[str, object]) -> Self:
        """Find the published model that `backbone` names, or else `weights`. It needs no data."""
        given: dict[str, Any] = {
            name: value for name, value in choices.items() if value is not None
        }
        if "weights" in given:
            given["weights"] = locate_weights(str(given["weights"]))
        if not (published := _find(given)):
            return cls(given)
        if "backbone" not in given:
            given["weights"] = published.name
            # Every method runs on the built-in ResNet-18, and timm's has the same layers.
            is_resnet18 = published.config.get("architecture") == "resnet18"
            if is_resnet18 and published.view.channels == IMAGENET_CHANNELS:
                return cls(given)
        of_model = {"image_size": published.view.side, "weights": published.name}
        return cls(of_model | given | {"backbone": published.name, "keeps_tiles": True}, published)

    def shrunk(self, share: float) -> Self:
        """Return it for smaller images, if its published model takes them."""
        assert self.published
        side = self.published.shrunk_side(share)
        return replace(self, choices=self.choices | {"image_size": side})

    def experiment(self, values: dict[str, Any]) -> Experiment:
        """Fill in an experiment. `values` are the dataset's defaults."""
        given, is_pretrained_by_default = dict(self.choices), "weights" in values
        weights = given.pop("weights", values.pop("weights", NO_WEIGHTS))
        if weights == NO_WEIGHTS and "finetune" in given:
            raise InputError(
                "--finetune needs pretrained weights: give --weights, or a --backbone with its own."
            )
        if self.published:
            view = self.published.view
            values |= {"channels": view.channels, "crop_share": view.crop_share}
            values |= {"squash": view.squash}
            if weights != NO_WEIGHTS:
                given.setdefault("finetune", "none")
        elif weights != NO_WEIGHTS and not is_pretrained_by_default:
            values |= FINE_TUNING
        values |= BY_FINETUNE.get(given.get("finetune", ""), {})
        experiment = Experiment.checked(**values | given)
        if experiment.centre_crop and not experiment.crop_side:
            raise InputError(
                "--centre-crop is for photos, and these images are small tiles of one size. "
                "Leave it out."
            )
        if experiment.is_frozen and experiment.flip:
            raise InputError(
                "--finetune none computes each image's features once, so it cannot --flip."
            )
        if weights == NO_WEIGHTS:
            experiment.check_budget(experiment.epochs)
        return self._with_weights(experiment, weights)

    def _with_weights(self, experiment: Experiment, weights: str) -> Experiment:
        if weights == NO_WEIGHTS and not self.published:
            return experiment
        if weights == TORCHVISION and experiment.backbone != "resnet18":
            raise InputError(
                f"ImageNet weights are for resnet18. For {experiment.backbone}, give "
                "--weights none."
            )
        from trainers.encoders import pretrained  # imports torch

        found: dict[str, Any] = {}
        if published := self.published:
            assert experiment.image_size
            is_own = weights == published.name
            found["architecture"], model = published.load(experiment.image_size, is_own)
            if published.commit and "@" not in published.name:
                log.info(
                    "For this very version again, give %s@%s.", published.name, published.commit
                )
            if is_own and (licence := published.licence):
                log.info("The licence of %s is %s.", published.name, licence)
        else:
            is_own, model = False, pretrained.skeleton_of(experiment.backbone)
        if weights != NO_WEIGHTS:
            tensors = (
                model.state_dict()
                if is_own
                else pretrained.fitting(weights, experiment.backbone, model)
            )
            found |= {"weights": weights, "weights_fingerprint": pretrained.keep(tensors)}
        return experiment.model_copy(update=found)


def shared_settings(experiment: Experiment, by_dataset: SharedSettings) -> SharedSettings:
    """Return the defaults for fine-tuning weights that the dataset's own defaults do not expect."""
    if not experiment.finetune:
        return by_dataset.model_copy(update={"lr": FINE_TUNING_LR})
    if experiment.is_frozen:
        return SharedSettings()
    if experiment.finetune == "lora":
        return TUNING
    with safetensors.safe_open(cached_weights(str(experiment.weights_fingerprint)), "np") as file:
        has_batch_norm = any(name.endswith("running_mean") for name in file.keys())  # noqa: SIM118
    return FULL_CNN if has_batch_norm else FULL_TRANSFORMER


def commits_of(experiments: Iterable[Experiment]) -> dict[str, str]:
    """Return the commit of each one's weights that have just been fetched from Hugging Face."""
    names = {each.weights for each in experiments if each.weights and each.weights[0] != "/"}
    if not names - {TORCHVISION}:
        return {}
    from huggingface_hub import try_to_load_from_cache

    commits = {}
    for name, file in product(sorted(names), ("config.json", "model.safetensors")):
        repository, _, revision = name.partition("@")
        path = try_to_load_from_cache(repository, file, revision=revision or None)
        if isinstance(path, str):
            commits[name] = Path(path).parent.name
    return commits


def locate_weights(weights: str, relative_to: Path = Path()) -> str:
    """Return a file or a model's folder by its absolute path, and a name as it is."""
    file = relative_to / Path(weights).expanduser()
    is_path = file.is_file() or file.suffix in WEIGHT_SUFFIXES or _is_model_folder(weights, file)
    return os.path.abspath(file) if is_path else weights  # noqa: PTH100 (keeps links)


def locate_backbone(backbone: str, relative_to: Path = Path()) -> str:
    folder = relative_to / Path(backbone).expanduser()
    is_folder = backbone not in BACKBONES and _is_model_folder(backbone, folder)
    return os.path.abspath(folder) if is_folder else backbone  # noqa: PTH100 (keeps links)


def _is_model_folder(given: str, path: Path) -> bool:
    return given.startswith(("/", ".", "~")) or (path / "config.json").is_file()


def _find(given: dict[str, Any]) -> "Published | None":
    backbone, weights = given.get("backbone"), given.get("weights", NO_WEIGHTS)
    is_file = Path(weights).is_absolute() and not Path(weights).is_dir()
    if backbone in BACKBONES or (
        not backbone and (is_file or weights in (NO_WEIGHTS, TORCHVISION))
    ):
        return None
    from trainers.encoders.published import find_published  # imports torch

    published = find_published(locate_backbone(str(backbone)) if backbone else weights)
    if backbone and not published:
        raise InputError(f"{backbone} has no config.json of a timm or transformers model.")
    return published
