"""A trained model with all that is needed to use it, as one safetensors file."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import safetensors
import safetensors.torch
import torch
from pydantic import Field, ValidationError
from torch import Tensor, nn

from spaces.errors import InputError
from spaces.experiment import Channels, Experiment, Precision
from spaces.fscil import MethodSettings
from spaces.recipe import Recipe
from spaces.stored_recipe import StoredRecipe
from trainers.encoders.building import backbone_for
from trainers.encoders.classifier import Classifier
from trainers.encoders.finetuning import make_whole
from trainers.encoders.hub import explained
from trainers.encoders.tensor_names import from_file, to_file
from trainers.encoders.views import Preprocessing
from trainers.engine.artifacts import copied, load_resized
from trainers.engine.hardware import Hardware
from trainers.fscil.method import Setup
from trainers.heads.head import new_head
from trainers.heads.headed import Headed
from trainers.losses.cross_entropy import LossContext
from trainers.model.classifier import FeatureClassifier
from trainers.model.incremental import new_method, with_head
from trainers.model.known import KnownImages
from trainers.model.shipping import anonymous, drop_class_means
from trainers.model.upgrades import (
    has_published_names,
    split_off_known,
    upgraded_card,
    upgraded_tensors,
)
from trainers.runtime.progress import log
from trainers.runtime.results import DecisionRule
from trainers.steps.training import build_objective
from trainers.validation.calibration import Calibration
from trainers.validation.name_prior import NamePrior, WithNames
from trainers.validation.offset import Shifted

FORMAT = 3
METADATA_KEY, CHECKSUM_KEY = "fscil-search", "sha256"


class Card(StoredRecipe):
    """Stored as JSON in the file's metadata. A change to it needs a step in `upgrades`."""

    format: int = FORMAT
    class_names: tuple[str, ...]
    sessions: int  # learned so far, the base session included
    seed: int
    experiment: Experiment
    base_images: int
    stored_shape: tuple[int, int]  # what the decoder resizes an image to
    channels: Channels  # in 0…255
    calibration: Calibration | None = None  # None if no image was held out
    commits: dict[str, str] = Field(default_factory=dict)  # of its weights, by name on Hugging Face
    rule: DecisionRule | None = None  # without one, an image gets its likeliest class
    # The classes by the digests of their former names, which may not be meant for others' eyes.
    renamed: dict[str, str] = Field(default_factory=dict)

    @property
    def scale(self) -> float:
        """Return the factor from the network's scores to calibrated logits."""
        return self.calibration.scale if self.calibration else 1.0

    @property
    def draft_size(self) -> tuple[int, int] | None:
        """Return the least size to which predicting reduces a JPEG while it decodes it."""
        side = max(self.stored_shape)
        return None if self.experiment.loader == "plain" else (side, side)

    @property
    def input_shape(self) -> tuple[int, int]:
        side = self.experiment.crop_side
        return (side, side) if side else self.stored_shape


@dataclass(frozen=True)
class TrainedModel:
    card: Card
    network: nn.Module  # from standardised images to logits
    known: KnownImages | None = None  # a fit's images, which `to_bytes` leaves out

    @property
    def preprocessing(self) -> Preprocessing:
        device = next(self.network.parameters()).device
        return Preprocessing.given(self.card.experiment, self.card.channels, device)

    def with_commits(self, commits: Mapping[str, str]) -> Self:
        """Record those of a study's commits that its own weights are from."""
        weights = self.card.experiment.weights or ""
        own = {name: commit for name, commit in commits.items() if name in weights}
        return replace(self, card=self.card.model_copy(update={"commits": own}))

    def with_rule(self, rule: DecisionRule | None) -> Self:
        return replace(self, card=self.card.model_copy(update={"rule": rule}))

    def to_bytes(self) -> bytes:
        """Return the file to ship."""
        make_whole(self.network)
        drop_class_means(self.network)
        shipped = self.card.model_copy(update={"experiment": anonymous(self.card.experiment)})
        tensors, card = copied(to_file(self.network)), shipped.model_dump(mode="json")
        # Under one key, since several are written in random order and equal models would differ.
        checked = json.dumps(card | {CHECKSUM_KEY: _checksum(card, tensors)})
        return safetensors.torch.save(tensors, {METADATA_KEY: checked})

    @classmethod
    def load(cls, file: Path, device: str, precision: Precision | None = None) -> Self:
        try:
            with safetensors.safe_open(file, "pt") as opened:
                metadata = opened.metadata() or {}
                tensors = {name: opened.get_tensor(name) for name in opened.keys()}  # noqa: SIM118
            if (stored := json.loads(metadata[METADATA_KEY]))["format"] > FORMAT:
                raise InputError(f"{file} is from a newer release. Upgrade fscil-search.")
            checksum = stored.pop(CHECKSUM_KEY, None)  # older files have none
            if checksum not in (None, _checksum(stored, tensors)):
                raise InputError(f"{file} is damaged: its checksum differs. Copy it again.")
            card = Card.model_validate(upgraded_card(stored) | {"format": FORMAT})
        except FileNotFoundError:
            raise InputError(f"There is no model file {file}.") from None
        except (OSError, safetensors.SafetensorError):
            raise InputError(
                f"{file} is cut off, or not a safetensors file. Copy it again."
            ) from None
        except (KeyError, TypeError, json.JSONDecodeError, ValidationError):
            raise InputError(
                f"{file} was not written by `search fit`, `search run --save` or "
                "`search best --save`."
            ) from None
        card = _with_plugins_at_hand(card, file)
        precision = precision or card.experiment.precision
        hardware = Hardware.choose(device, precision, float16=not card.plugins)
        make_whole(network := _untrained(card, hardware, has_published_names(stored)))
        hardware.place(network)
        tensors, known = split_off_known(tensors)
        tensors = upgraded_tensors(stored, tensors, network.state_dict().keys())
        with explained(f"{file} does not hold the weights of {card.method}"):
            tensors = from_file(network, tensors)
        if odd := tensors.keys() ^ network.state_dict().keys():
            raise InputError(f"{file} does not hold the weights of {card.method}: see {min(odd)}.")
        load_resized(network, tensors)
        return cls(card, network.eval(), known)


def _checksum(card: dict[str, object], tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(json.dumps(card).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _with_plugins_at_hand(card: Card, file: Path) -> Card:
    """Only warn of changed code, since a model must outlive small edits to its plugin."""
    current = StoredRecipe.of(Recipe.parse(card.method, card.params)).plugins
    for name, source in card.plugins.items():
        if name in current and current[name] != source:
            log.warning("Warning: %s was trained with other code of the plugin %s.", file, name)
    return card.model_copy(update={"plugins": current})


def _untrained(card: Card, hardware: Hardware, is_published: bool) -> nn.Module:
    if card.experiment.one_task:
        backbone = backbone_for(card.experiment, only_predicts=is_published)
        return FeatureClassifier(backbone, card.recipe().part("head"), hardware)
    model, base_classes = _unshifted(card, hardware), card.experiment.task_sizes[0]
    if card.experiment.name_prior:
        model = WithNames(model, NamePrior(), hardware)
    return Shifted(model, base_classes) if card.recipe().part("balance") else model


def _unshifted(card: Card, hardware: Hardware) -> nn.Module:
    recipe, experiment = card.recipe(), card.experiment
    if isinstance(settings := recipe.part("fscil"), MethodSettings):
        setup = Setup(
            experiment, experiment.task_sizes, card.base_images, card.input_shape, hardware
        )
        return with_head(new_method(settings, setup, card.seed), recipe.head(), card.seed)
    counts = torch.ones(len(card.class_names))
    objective = build_objective(
        recipe, LossContext(counts, sum(experiment.task_sizes), experiment.epochs)
    )
    backbone = partial(backbone_for, experiment)
    projector = recipe.shared.projector
    model = Classifier(backbone, objective.make_head, len(counts), card.seed, hardware, projector)
    if not recipe.fits_on_features():
        return model
    head = new_head(recipe.part("head"), experiment.task_sizes[0])
    return Headed(model, objective.logit_scale, head, experiment.flip)
