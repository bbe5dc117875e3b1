"""A model as its makers published it, on Hugging Face or in a folder. Read where a study starts."""

import inspect
import json
import re
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from huggingface_hub import metadata_load, snapshot_download, try_to_load_from_cache
from huggingface_hub.utils.tqdm import disable_progress_bars
from PIL import Image
from torch import Tensor, nn

from spaces.errors import InputError, guess
from spaces.experiment import Architecture
from spaces.registry import BACKBONES
from trainers.encoders import hub
from trainers.encoders.classifier import seeded
from trainers.encoders.processors import View
from trainers.encoders.views import Preprocessing
from trainers.encoders.weights_file import read_tensors

CONFIG, CARD = "config.json", "README.md"
PROCESSORS = ("processor_config.json", "preprocessor_config.json")
WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")  # in order of preference
TOLERANCE = 0.01  # of the length of the library's features


@dataclass(frozen=True)
class Published(ABC):
    library: ClassVar[Literal["timm", "transformers"]]

    name: str  # on Hugging Face, maybe with @revision, or the folder's absolute path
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

    @abstractmethod
    def _library_features(self, model: nn.Module, picture: Image.Image) -> Tensor:
        """Prepare a picture as the library does, but for resizing it, and run the network."""

    @property
    def commit(self) -> str | None:
        return None if Path(self.name).is_absolute() else self.folder.name

    @property
    def licence(self) -> str | None:
        with suppress(InputError), hub.explained("Its card is missing or malformed"):
            return (metadata_load(self.folder / CARD) or {}).get("license")
        return None

    def load(self, side: int, with_weights: bool) -> tuple[Architecture, nn.Module]:
        """Return its description and its network, once that has taken an image of this side."""
        with hub.explained(f"{self.name} cannot be loaded for images of {side} pixels"):
            description, view = self._description(side), self.view
            self._check_patches(side)
            config = json.dumps(description, sort_keys=True)
            draft = Architecture(
                library=self.library, config=config, width=1, filter=view.filter, bgr=view.bgr
            )
            # Noise, at the size that the network takes: no crop and no filter comes into it.
            pixels = np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)
            # A weight that no image reaches may be drawn, and is fingerprinted too.
            with seeded(0), torch.no_grad():
                original = self._trained(self.with_weights(), description) if with_weights else None
                model = hub.new_model(draft)  # as a worker builds it
                if original is not None:
                    model.load_state_dict(original.state_dict(), assign=True)
                standardise = Preprocessing(*255 * torch.tensor(view.channels)).standardise
                network = hub.HubBackbone(model, draft, side).eval()
                features = network(standardise(torch.tensor(pixels[None])))
                if original is not None:
                    expected = self._library_features(original.eval(), Image.fromarray(pixels))
                    self._check_features(features, expected)
        return draft.model_copy(update={"width": features.shape[1]}), model

    def shrunk_side(self, share: float) -> int:
        """Return about this share of its own side, or its own if it cannot take that."""
        side = self._fitting_side(share * self.view.side)
        try:
            self.load(side, with_weights=False)
        except InputError:
            return self.view.side
        return side

    def _fitting_side(self, side: float) -> int:
        return self.patch * max(1, round(side / self.patch))

    def _check_features(self, ours: Tensor, expected: Tensor) -> None:
        if not expected.isfinite().all():
            raise InputError(f"{self.name} gives NaN or infinite features. Give other weights.")
        if (error := (ours - expected).norm() / expected.norm()) > TOLERANCE:
            raise InputError(
                f"{self.name} would give other features here than in {self.library} (by "
                f"{error:.0%}): its preprocessing or its network is of a kind that a model file "
                "cannot describe. Give another --backbone."
            )

    def _without_preprocessing(self, lacking: str) -> InputError:
        return InputError(
            f"{self.name} does not say how to preprocess its images: it has no {lacking}. Save "
            "the one that it was trained with into its folder, or give the model that it was "
            f"trained from as --backbone, with --weights {self.name}."
        )

    def _check_patches(self, side: int) -> None:
        """Refuse a side that is no multiple of the patch: the image's edge would be dropped."""
        if side % self.patch and side != self.view.side:
            raise InputError(
                f"{self.name} cuts images into patches of {self.patch} pixels, so --image-size "
                f"must be a multiple of {self.patch}, such as {self._fitting_side(side)}."
            )

    def fetch(self, patterns: list[str]) -> None:
        """Add those of these files that it has to its folder."""
        _fetched(self.name, [CONFIG, *patterns], self.commit)

    def with_weights(self) -> Path:
        if (self.folder / "model.safetensors").is_file():
            return self.folder
        for pattern in WEIGHTS:
            self.fetch([f"{pattern}*"])  # with the index of shards
            if any(self.folder.glob(pattern)):
                return self.folder
        raise InputError(f"{self.name} has no model.safetensors. Give --weights FILE or none.")


class _Timm(Published):
    library = "timm"

    @cached_property
    def view(self) -> View:
        from timm.data.config import resolve_data_config

        if "mean" not in self._pretrained_cfg:
            raise self._without_preprocessing(f"pretrained_cfg with a mean in its {CONFIG}")
        given = resolve_data_config(pretrained_cfg=self._pretrained_cfg)
        return View(
            side=given["input_size"][-1],
            channels=(tuple(given["mean"]), tuple(given["std"])),
            bgr=False,
            crop_share=min(1.0, given["crop_pct"]),
            squash=given["crop_mode"] == "squash",
            filter="bilinear" if given["interpolation"] == "bilinear" else "bicubic",
        )

    @property
    def patch(self) -> int:
        by_name = re.findall(r"_patch(\d+)", self.config["architecture"])
        return _first((self.config.get("model_args") or {}).get("patch_size") or by_name or 1)

    @property
    def _pretrained_cfg(self) -> dict[str, Any]:
        return self.config.get("pretrained_cfg") or self.config

    def _description(self, side: int) -> dict[str, Any]:
        from timm.models import create_model

        arguments = dict(self.config.get("model_args") or {})
        # With these, timm would download from any address and into any folder.
        if of_loading := arguments.keys() & inspect.signature(create_model).parameters.keys():
            raise InputError(f"The {CONFIG} of {self.name} may not set {min(of_loading)}.")
        arguments.pop("num_classes", None)
        if self._pretrained_cfg.get("fixed_input_size"):
            arguments["img_size"] = side
        return {"architecture": self.config["architecture"], "model_args": arguments}

    def _trained(self, folder: Path, description: dict[str, Any]) -> nn.Module:
        from timm.models import create_model

        arguments = description["model_args"] | {"num_classes": 0}
        if self.config.get("model_type") == "timm_wrapper":  # transformers saved it
            files = next(filter(None, (list(folder.glob(pattern)) for pattern in WEIGHTS)))
            tensors = {
                name.removeprefix("timm_model."): tensor
                for file in files
                for name, tensor in read_tensors(file).items()
            }
            arguments["pretrained_cfg_overlay"] = {"source": "", "state_dict": tensors}
        return create_model(f"local-dir:{folder}", True, **arguments)

    def _library_features(self, model: nn.Module, picture: Image.Image) -> Tensor:
        from timm.data.config import resolve_data_config
        from timm.data.transforms_factory import create_transform

        as_it_is = {"input_size": (3, *picture.size), "crop_pct": 1.0}
        transform = create_transform(**resolve_data_config(as_it_is, model=model))
        features: Tensor = model(transform(picture)[None])
        return features


class _Transformers(Published):
    library = "transformers"

    @cached_property
    def view(self) -> View:
        with hub.explained(f"The image processor of {self.name} cannot be used"):
            self._description(0)  # a better reason to refuse it, if it is no image encoder
            return View.of_processor(self._processor)

    @cached_property
    def _processor(self) -> Any:
        from transformers import AutoImageProcessor

        # Its class's defaults are no way out: they give DINOv2 the statistics of CLIP.
        if not any((self.folder / name).is_file() for name in PROCESSORS):
            raise self._without_preprocessing(f"image processor ({PROCESSORS[1]})")
        with hub.quiet_transformers():
            return AutoImageProcessor.from_pretrained(self.folder, trust_remote_code=False)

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
        kinds = kinds if isinstance(kinds, tuple) else [kinds]
        takes = {kind.main_input_name for kind in kinds}
        if takes != {"pixel_values"} or getattr(config, "is_encoder_decoder", False):
            raise InputError(
                f"{self.name} is a {self.config['model_type']} model, and not an image encoder."
            )
        if {"spatial_shapes", "grid_thw"} & inspect.signature(kinds[0].forward).parameters.keys():
            raise InputError(
                f"{self.name} takes lists of patches, and not whole images. Of SigLIP 2's NaFlex, "
                "give timm's version, such as timm/naflexvit_base_patch16_siglip.v2_webli."
            )
        return description

    def _trained(self, folder: Path, description: dict[str, Any]) -> nn.Module:
        from transformers import AutoModel

        with hub.quiet_transformers():  # it would list the classifier's tensors as unused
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

    def _library_features(self, model: nn.Module, picture: Image.Image) -> Tensor:
        given = self._processor(picture, do_resize=False, do_center_crop=False, return_tensors="pt")
        return hub.run_transformers(model, given["pixel_values"])[1]


def find_published(name: str) -> Published | None:
    """Find a timm or transformers model by name or folder. None if that describes neither."""
    repository, at, revision = name.partition("@")
    if "/" not in repository:
        name = _timm_repository(repository) + at + revision
    with disable_progress_bars():  # these files are small
        folder = _fetched(name, [CONFIG])
        with suppress(InputError):  # offline, the cache may hold only what the library fetches
            _fetched(name, [CONFIG, *PROCESSORS, CARD], folder.name)
    config = _read_json(folder / CONFIG) if (folder / CONFIG).is_file() else {}
    if "architecture" in config:
        return _Timm(name, folder, config)
    return _Transformers(name, folder, config) if "model_type" in config else None


def is_downloaded(name: str) -> bool:
    """Return whether a model's weights are on this disk, without asking Hugging Face."""
    return isinstance(try_to_load_from_cache(name, "model.safetensors"), str)


def download(name: str) -> None:
    _fetched(name, [CONFIG, "model.safetensors"])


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


def _fetched(name: str, patterns: list[str], commit: str | None = None) -> Path:
    """Return the model's folder, with those of these files that it has."""
    if Path(name).is_absolute():
        if not Path(name).is_dir():
            raise InputError(f"There is no model folder {name}.")
        return Path(name)
    repository, _, revision = name.partition("@")
    with hub.explained(f"{name!r} is not on this disk, and cannot be fetched from Hugging Face"):
        revision = commit or revision or "main"
        return Path(snapshot_download(repository, revision=revision, allow_patterns=patterns))


def _read_json(file: Path) -> dict[str, Any]:
    with hub.explained(f"Cannot read {file}"):
        return dict(json.loads(file.read_bytes()))


def _first(sides: Any) -> int:
    return int(sides[0] if isinstance(sides, list | tuple) else sides)
