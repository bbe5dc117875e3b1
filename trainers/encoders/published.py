"""A model as its makers published it, on Hugging Face or in a folder. Read where a study starts."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal

import torch
from huggingface_hub import metadata_load, snapshot_download
from huggingface_hub.utils.tqdm import disable_progress_bars
from torch import nn

from spaces.errors import InputError, guess
from spaces.experiment import IMAGENET_CHANNELS, Architecture, Channels
from spaces.registry import BACKBONES
from trainers.encoders import hub
from trainers.encoders.classifier import seeded

CONFIG, PROCESSOR, CARD = "config.json", "preprocessor_config.json", "README.md"
WEIGHTS = (["model*.safetensors*"], ["pytorch_model*.bin*"])  # in order of preference
PILLOW_BILINEAR = 2


@dataclass(frozen=True)
class View:
    """How a model's makers prepare an image for it."""

    side: int
    channels: Channels
    crop_share: float  # of a photo's shorter side
    squash: bool
    filter: Literal["bilinear", "bicubic"]


@dataclass(frozen=True)
class Published(ABC):
    library: ClassVar[Literal["timm", "transformers"]]

    name: str  # on Hugging Face, or the folder's absolute path
    folder: Path
    config: dict[str, Any]

    @property
    @abstractmethod
    def view(self) -> View: ...

    @property
    @abstractmethod
    def patch(self) -> int:
        """Return the side of the patches that it cuts images into, or 1 if it cuts none."""

    @abstractmethod
    def _description(self, side: int) -> dict[str, Any]: ...

    @abstractmethod
    def _trained(self, folder: Path, description: dict[str, Any]) -> nn.Module: ...

    @property
    def licence(self) -> str | None:
        card = self.folder / CARD
        return (metadata_load(card) or {}).get("license") if card.is_file() else None

    def load(self, side: int, with_weights: bool) -> tuple[Architecture, nn.Module]:
        """Return its description and its network, once that has taken an image of this side."""
        with hub.explained(f"{self.name} cannot be loaded for images of {side} pixels"):
            description = self._description(side)
            self._check_patches(side)
            config = json.dumps(description, sort_keys=True)
            draft = Architecture(
                library=self.library, config=config, width=1, filter=self.view.filter
            )
            with seeded(0):  # a weight that no image reaches may be drawn, and is fingerprinted too
                model = (
                    self._trained(self._with_weights(), description)
                    if with_weights
                    else hub.new_model(draft)
                )
            with torch.no_grad():
                features = hub.HubBackbone(model, draft, side).eval()(torch.zeros(1, 3, side, side))
        return draft.model_copy(update={"width": features.shape[1]}), model

    def fitting_side(self, side: float) -> int:
        return self.patch * max(1, round(side / self.patch))

    def _check_patches(self, side: int) -> None:
        """Refuse a side that is no multiple of the patch: the image's edge would be dropped."""
        if side % self.patch:
            raise InputError(
                f"{self.name} cuts images into patches of {self.patch} pixels, so --image-size "
                f"must be a multiple of {self.patch}, such as {self.fitting_side(side)}."
            )

    def _with_weights(self) -> Path:
        if (self.folder / "model.safetensors").is_file():
            return self.folder
        for patterns in WEIGHTS:
            folder = _fetched(self.name, [CONFIG, *patterns])
            if any(folder.glob(patterns[0])):
                return folder
        raise InputError(f"{self.name} has no model.safetensors. Give --weights FILE or none.")


class _Timm(Published):
    library = "timm"

    @cached_property
    def view(self) -> View:
        from timm.data.config import resolve_data_config

        given = resolve_data_config(pretrained_cfg=self.config.get("pretrained_cfg") or self.config)
        return View(
            side=given["input_size"][-1],
            channels=(tuple(given["mean"]), tuple(given["std"])),
            crop_share=min(1.0, given["crop_pct"]),
            squash=given["crop_mode"] == "squash",
            filter="bilinear" if given["interpolation"] == "bilinear" else "bicubic",
        )

    @property
    def patch(self) -> int:
        by_name = re.findall(r"_patch(\d+)", self.config["architecture"])
        return _first(self.config.get("model_args", {}).get("patch_size") or by_name or 1)

    def _description(self, side: int) -> dict[str, Any]:
        arguments = dict(self.config.get("model_args", {}))
        arguments.pop("num_classes", None)
        if self.config.get("pretrained_cfg", self.config).get("fixed_input_size"):
            arguments["img_size"] = side
        return {"architecture": self.config["architecture"], "model_args": arguments}

    def _trained(self, folder: Path, description: dict[str, Any]) -> nn.Module:
        from timm.models import create_model

        return create_model(f"local-dir:{folder}", True, num_classes=0, **description["model_args"])


class _Transformers(Published):
    library = "transformers"

    @cached_property
    def view(self) -> View:
        file = self.folder / PROCESSOR
        given = _read_json(file) if file.is_file() else {}
        encoder = self.config.get("vision_config", self.config)
        size = given.get("size", encoder.get("image_size", 224))
        side, share = _side_of(size), given.get("crop_pct")
        if given.get("do_center_crop") and "crop_size" in given:
            side = _side_of(given["crop_size"])
            share = share or side / _side_of(size)
        mean, deviation = IMAGENET_CHANNELS if given.get("do_normalize", True) else (0, 1)
        return View(
            side=side,
            channels=(_rgb(given.get("image_mean", mean)), _rgb(given.get("image_std", deviation))),
            crop_share=min(1.0, share or 1.0),
            squash="height" in size if isinstance(size, dict) else not share,
            filter="bilinear"
            if given.get("resample", PILLOW_BILINEAR) == PILLOW_BILINEAR
            else "bicubic",
        )

    @property
    def patch(self) -> int:
        return _first(
            getattr(hub.transformers_config(self._description(0)), "patch_size", None) or 1
        )

    def _description(self, side: int) -> dict[str, Any]:
        from transformers import CONFIG_MAPPING, MODEL_MAPPING

        if self.config["model_type"] not in CONFIG_MAPPING:
            raise InputError(
                f"{self.name} is a {self.config['model_type']!r} model, which this version of "
                "transformers lacks. A model's own code is never run."
            )
        dropped = ("id2label", "label2id", "auto_map", "_name_or_path", "transformers_version")
        description = {key: value for key, value in self.config.items() if key not in dropped}
        config = hub.transformers_config(description)
        kinds: Any = MODEL_MAPPING.get(type(config), ())
        takes = {kind.main_input_name for kind in (kinds if isinstance(kinds, tuple) else [kinds])}
        if takes != {"pixel_values"} or getattr(config, "is_encoder_decoder", False):
            raise InputError(
                f"{self.name} is a {self.config['model_type']} model, and not an image encoder."
            )
        return description

    def _trained(self, folder: Path, description: dict[str, Any]) -> nn.Module:
        from transformers import AutoModel

        with _quiet_transformers():  # it would list the classifier's tensors as unused
            loaded, report = AutoModel.from_pretrained(
                folder,
                config=hub.transformers_config(description),
                dtype=torch.float32,
                trust_remote_code=False,
                use_kernels=False,
                output_loading_info=True,
            )
        model = hub.without_dense_pooler(loaded)
        read = {name for name in model.state_dict() if not name.endswith("mask_token")}
        if missing := read & set(report["missing_keys"]):
            raise InputError(f"The weights of {self.name} lack {min(missing)}.")
        return model


def find_published(name: str) -> Published | None:
    """Find a timm or transformers model by name or folder. None if that describes neither."""
    if "/" not in name:
        name = _timm_repository(name)
    with disable_progress_bars():  # these files are small
        folder = _fetched(name, [CONFIG, PROCESSOR, CARD])
    config = _read_json(folder / CONFIG) if (folder / CONFIG).is_file() else {}
    if "architecture" in config:
        return _Timm(name, folder, config)
    return _Transformers(name, folder, config) if "model_type" in config else None


def _timm_repository(name: str) -> str:
    """Spell out the weights that a bare name means today, since that drifts between versions."""
    from timm.models import get_pretrained_cfg, list_pretrained

    known = {form for full in list_pretrained() for form in (full, full.partition(".")[0])}
    if name not in known:
        raise InputError(
            f"Unknown backbone {name!r}.{guess(name, [*BACKBONES, *known])} Give one of "
            f"{', '.join(BACKBONES)}, a timm name, a Hugging Face name such as "
            "facebook/dinov2-small, or a model's folder."
        )
    return str(getattr(get_pretrained_cfg(name), "hf_hub_id", None) or f"timm/{name}")


def _fetched(name: str, patterns: list[str]) -> Path:
    if Path(name).is_absolute():
        if not Path(name).is_dir():
            raise InputError(f"There is no model folder {name}.")
        return Path(name)
    with hub.explained(f"{name!r} is not on this disk, and cannot be fetched from Hugging Face"):
        return Path(snapshot_download(name, allow_patterns=patterns))


def _read_json(file: Path) -> dict[str, Any]:
    with hub.explained(f"Cannot read {file}"):
        return dict(json.loads(file.read_bytes()))


def _side_of(size: int | dict[str, int]) -> int:
    return size if isinstance(size, int) else size.get("shortest_edge") or size["height"]


def _rgb(given: Any) -> tuple[float, ...]:
    return tuple(map(float, given if isinstance(given, list | tuple) else [given] * 3))


def _first(sides: Any) -> int:
    return int(sides[0] if isinstance(sides, list | tuple) else sides)


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    from transformers.utils import logging

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
