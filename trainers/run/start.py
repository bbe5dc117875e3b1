"""What a training starts from: the backbone, its weights, and the defaults that suit them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import safetensors

from spaces.errors import InputError
from spaces.experiment import (
    IMAGENET_CHANNELS,
    JOIN,
    NO_WEIGHTS,
    TORCHVISION,
    Architecture,
    Experiment,
    Member,
    TextTower,
    joined_names,
)
from spaces.registry import BACKBONES
from spaces.shared import SharedSettings
from trainers.data.cached_weights import cached_weights
from trainers.data.listing import as_text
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
    joined: "tuple[Published, ...]" = ()  # the further backbones of a join

    @classmethod
    def of(cls, choices: Mapping[str, object]) -> Self:
        """Find the published model that `backbone` names, or else `weights`. It needs no data."""
        given: dict[str, Any] = {
            name: value for name, value in choices.items() if value is not None
        }
        if "weights" in given:
            given["weights"] = locate_weights(str(given["weights"]))
        if len(names := joined_names(str(given.get("backbone", "")))) > 1:
            return cls._of_join(given, names)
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

    @classmethod
    def _of_join(cls, given: dict[str, Any], names: list[str]) -> Self:
        backbone = given["backbone"]
        if set(names) & set(BACKBONES):
            raise InputError(
                f"{backbone} joins a built-in network, which has no weights. Join pretrained ones, "
                "such as timm/resnet18.a1_in1k."
            )
        members = [_published(name) for name in names]
        name = JOIN.join(member.name for member in members)
        if len({member.name for member in members}) < len(members):
            raise InputError(f"{backbone} joins a backbone with itself. Name each one once.")
        if given.get("finetune", "none") != "none":
            raise InputError("Joined backbones stay frozen. Leave out --finetune, or give one.")
        if "weights" in given:
            raise InputError("Joined backbones keep their own weights. Leave out --weights.")
        # Photos are stored for the first, so it must be the one that wants the most pixels.
        first, *others = sorted(members, key=lambda member: -member.view.side)
        of_join = {"backbone": name, "keeps_tiles": True}
        return cls({"image_size": first.view.side} | given | of_join, first, tuple(others))

    def shrunk(self, share: float) -> Self:
        """Return it for smaller images, if its published model takes them."""
        assert self.published
        side = self.published.shrunk_side(share)
        return replace(self, choices=self.choices | {"image_size": side})

    def experiment(self, values: dict[str, Any], class_names: Sequence[str]) -> Experiment:
        """Fill in an experiment. `values` are the dataset's defaults."""
        given, is_pretrained_by_default = dict(self.choices), "weights" in values
        weights = given.pop("weights", values.pop("weights", NO_WEIGHTS))
        if self.published and self.joined:
            weights = self.published.name  # the others' are added last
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
        experiment = self._with_weights(experiment, weights)
        if self.joined:
            experiment = self._with_members(experiment)
        return self._with_names(experiment, class_names) if experiment.name_prior else experiment

    def _with_names(self, experiment: Experiment, class_names: Sequence[str]) -> Experiment:
        """Read the classes' names with the first backbone that has a text tower."""
        from trainers.encoders.pretrained import keep  # imports torch
        from trainers.encoders.text_tower import has_text_tower, name_tensors

        members = [self.published, *self.joined] if self.published else []
        towers = [place for place, member in enumerate(members) if has_text_tower(member)]
        if not (towers and experiment.is_frozen and experiment.weights == experiment.backbone):
            raise InputError(
                "--name-prior needs a frozen CLIP or SigLIP model from transformers, with its own "
                "weights. Give one as --backbone, such as google/siglip2-base-patch16-224, or "
                "join it to yours."
            )
        place, widths = towers[0], [member.published_width for member in experiment.members()]
        published, names = members[place], list(map(as_text, class_names))
        tensors = name_tensors(published, names, sum(widths[:place]), sum(widths[place + 1 :]))
        tower = TextTower(model=published.name, fingerprint=keep(tensors))
        return experiment.model_copy(update={"text_tower": tower})

    def _with_members(self, experiment: Experiment) -> Experiment:
        """Add a join's further backbones. --image-size scales them as it does the first."""
        from trainers.encoders.pretrained import keep  # imports torch

        assert self.published
        assert experiment.image_size
        share, members = experiment.image_size / self.published.view.side, []
        for published in self.joined:
            side = published.view.side if share == 1 else published.shrunk_side(share)
            architecture, model = _load(published, side, with_weights=True)
            member = Member(
                architecture=architecture,
                image_size=side,
                channels=published.view.channels,
                weights_fingerprint=keep(model.state_dict()),
            )
            members.append(member)
        return experiment.model_copy(
            update={"joined": tuple(members), "weights": experiment.backbone}
        )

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
            found["architecture"], model = _load(published, experiment.image_size, is_own)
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


def _load(published: "Published", side: int, with_weights: bool) -> tuple[Architecture, Any]:
    loaded = published.load(side, with_weights)
    if published.commit and "@" not in published.name:
        log.info("For this very version again, give %s@%s.", published.name, published.commit)
    if with_weights and (licence := published.licence):
        log.info("The licence of %s is %s.", published.name, licence)
    return loaded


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
    sources = (name for each in experiments if each.weights for name in joined_names(each.weights))
    names = {name for name in sources if name[0] != "/"}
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
    file = relative_to / weights
    is_path = file.is_file() or file.suffix in WEIGHT_SUFFIXES or _is_model_folder(weights, file)
    return os.path.abspath(file) if is_path else weights  # noqa: PTH100 (keeps links)


def locate_backbone(backbone: str, relative_to: Path = Path()) -> str:
    if len(names := joined_names(backbone, relative_to)) > 1:
        return JOIN.join(locate_backbone(name, relative_to) for name in names)
    folder = relative_to / os.path.expanduser(backbone)  # noqa: PTH111 (a part of a join)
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
    if backbone:
        return _published(str(backbone))
    from trainers.encoders.published import find_published  # imports torch

    return find_published(weights)


def _published(backbone: str) -> "Published":
    from trainers.encoders.published import find_published  # imports torch

    published = find_published(locate_backbone(backbone))
    if not published:
        raise InputError(f"{backbone} has no config.json of a timm or transformers model.")
    return published
