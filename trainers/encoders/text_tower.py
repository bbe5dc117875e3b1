"""Class names as vectors, from the text tower of CLIP or SigLIP. It runs where a study starts."""

import hashlib
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from huggingface_hub.utils.tqdm import disable_progress_bars
from torch import Tensor

from spaces.errors import InputError
from trainers.data.shelves import FEATURES
from trainers.encoders import hub
from trainers.encoders.published import Published

PROMPT = "a photo of a {}."
REFERENCE_NAME = "thing"  # its vector tells one text tower from another
TOKENIZER_FILES = ["*token*", "*.model", "vocab.*", "merges.txt"]
BATCH = 16


def has_text_tower(published: Published) -> bool:
    return published.config.get("model_type") in ("clip", "siglip")


def in_words(name: str) -> str:
    """Spell a class as a caption would, where a dataset has n01532829 or 001.Laysan_Albatross."""
    if re.fullmatch(r"n\d{8}", name):
        with suppress(KeyError):
            name = _imagenet().label_name_to_description(name).partition(",")[0]
    return re.sub(r"[_/]", " ", re.sub(r"^\d+\.(?=[^\W\d])", "", name)).lower()


@cache
def _imagenet() -> Any:
    from timm.data.imagenet_info import ImageNetInfo  # slow to import

    return ImageNetInfo()


class TextReader:
    def __init__(self, published: Published) -> None:
        from transformers import AutoModel, AutoTokenizer

        self.folder = published.with_weights()
        with suppress(InputError), disable_progress_bars():  # offline, they may be cached
            published.fetch(TOKENIZER_FILES)
        with (
            hub.explained(f"The text tower of {published.name} cannot be loaded"),
            hub.quiet_transformers(),
        ):
            options: dict[str, Any] = {"trust_remote_code": False}
            self.tokenizer = AutoTokenizer.from_pretrained(self.folder, **options)
            self.model, report = AutoModel.from_pretrained(
                self.folder,
                dtype=torch.float32,
                use_kernels=False,
                output_loading_info=True,
                **options,
            )
        if report["missing_keys"]:
            raise InputError(f"The weights of {published.name} lack {min(report['missing_keys'])}.")
        # Without its files, transformers makes a tokenizer that knows no word.
        if len(self.tokenizer) <= len(self.tokenizer.all_special_ids):
            raise InputError(f"{published.name} has no tokenizer. Save its own into that folder.")

    @property
    def projection(self) -> Tensor:
        """Return the matrix from the image tower's features to the space of the vectors."""
        if layer := getattr(self.model, "visual_projection", None):
            matrix: Tensor = layer.weight.detach().T
            return matrix
        return torch.eye(self.model.config.vision_config.hidden_size)

    @property
    def logit_scale(self) -> Tensor:
        """Return the factor from cosines to logits that the model was trained with."""
        scale: Tensor = self.model.logit_scale.detach().exp().reshape(())
        return scale

    def vectors(self, names: Sequence[str]) -> Tensor:
        """Return a row of length 1 for each name. They are cached, so that a study can resume."""
        files = sorted((file.name, file.stat().st_mtime_ns) for file in self.folder.iterdir())
        tower = hashlib.sha256(repr(files).encode() + os.fsencode(self.folder)).digest()
        prompts = [PROMPT.format(in_words(name)) for name in names]
        keys = [tower + prompt.encode() for prompt in prompts]

        def compute(some: list[bytes]) -> dict[bytes, bytes]:
            rows = self._embedded([key.removeprefix(tower).decode() for key in some])
            return {key: row.numpy().tobytes() for key, row in zip(some, rows, strict=True)}

        found = FEATURES.fill(keys, compute, BATCH, "Read {} of {} class names.")
        return torch.from_numpy(np.stack([np.frombuffer(found[key], np.float32) for key in keys]))

    @torch.no_grad()
    def _embedded(self, prompts: list[str]) -> Tensor:
        # SigLIP reads the last place, and was trained on padded texts without a mask.
        length = self.model.config.text_config.max_position_embeddings
        tokens = self.tokenizer(
            prompts, padding="max_length", max_length=length, truncation=True, return_tensors="pt"
        )
        return F.normalize(self.model.get_text_features(tokens["input_ids"]).pooler_output)


def name_tensors(
    published: Published, names: Sequence[str], before: int, after: int
) -> dict[str, Tensor]:
    """Return all that a prior needs. A join has features `before` and `after` this model's."""
    reader = TextReader(published)
    reference, *vectors = reader.vectors([REFERENCE_NAME, *names])
    return {
        "projection": F.pad(reader.projection, (0, 0, before, after)),
        "scale": reader.logit_scale,
        "reference": reference,
    } | {f"name {name}": vector for name, vector in zip(names, vectors, strict=True)}
