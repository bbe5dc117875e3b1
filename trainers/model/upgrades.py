"""Convert model files of older formats as they are loaded. Nothing else knows those formats."""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor

from trainers.model.known import KnownImages

# Formats 1 and 2 left these out while they had these values. Never change them.
SHARED = {"solver": "sgd", "warmup": 0.0, "label_smoothing": 0.0, "best_epoch": True}
SHARED |= {"muon_lr": 0.08, "adamw_lr": 5e-3, "adamw_decay": 0.05}
SHARED |= {"decay": "cosine", "projector": 0, "base_only": False}
SHARED |= dict.fromkeys(["turns", "mixing", "contrast", "resizing", "freezing", "averaging"], 0.0)
HEADS = ("whitened", "ridge", "crt", "incremental-whitened", "incremental-ridge")
UPRIGHT: dict[str, object] = {"turned": False, "any_way_up": False}
BY_PART: dict[str, dict[str, object]] = {
    **{name: {"temperature": 16.0} for name in ("cec", "fact", "warp", "savc")},
    "s3c": {"temperature": 16.0, "base_rows": "learned"},
    "yourself": {"temperature": 12.0, "base_weight": 0.0},
    "balanced-softmax": {"smooth_to": "uniform"},
    "class-mean": {"blocks": "last", "mirror": False} | UPRIGHT,
    **dict.fromkeys(HEADS, UPRIGHT),
}
EXPERIMENT = dict.fromkeys(["crop_side", "crop_share", "architecture", "finetune", "image_size"])
EXPERIMENT |= {"pad_scale": 1.0, "size_scale": 1.0}
EXPERIMENT |= dict.fromkeys(["class_depth", "max_sessions", "training_images", "standard_dataset"])
EXPERIMENT |= dict.fromkeys(["squash", "keeps_tiles", "one_task"], False)
EXPERIMENT |= {"class_order": 1, "reorders_base": False, "shot_draw": 1, "groups": "none"}
EXPERIMENT |= {"joined": [], "name_prior": False, "text_tower": None, "rehearsal_draw": 1}
# Their mixed meant 16 bits on GPUs alone, so only float32 gives a processor's scores again.
PRECISIONS = {"mixed": "float32", "bfloat16": "mixed", "float32": "float32"}


def upgraded_card(card: dict[str, Any]) -> dict[str, Any]:
    if card["format"] > 2:
        return card
    left_out = {
        f"{name}.{setting}": value
        for name in card["method"].split("+")
        for setting, value in BY_PART.get(name, {}).items()
    }
    experiment = EXPERIMENT | card["experiment"]
    experiment.pop("by_name", None)
    if experiment["architecture"]:
        experiment["architecture"] = experiment["architecture"] | {"bgr": False}
    experiment["centre_crop"] = experiment["crop_side"] is not None
    experiment["loader"] = "drafting" if experiment.pop("reading", 1) > 1 else "plain"
    experiment["precision"] = PRECISIONS[experiment["precision"]]
    return card | {
        "params": SHARED | left_out | card["params"],
        "plugins": {name: record["source"] for name, record in card.get("plugins", {}).items()},
        "experiment": experiment,
        "commits": {},
        "rule": None,
        "renamed": {},
    }


def has_published_names(card: dict[str, Any]) -> bool:
    """Formats 1 and 2 named tensors as transformers did in memory, which only it can read."""
    return bool(card["format"] > 2)


def split_off_known(tensors: dict[str, Tensor]) -> tuple[dict[str, Tensor], KnownImages | None]:
    """In format 2, a fit's model held what its private file now does."""
    if "known_features" not in tensors:
        return tensors, None
    rest = dict(tensors)
    features, keys = rest.pop("known_features"), rest.pop("known_keys").numpy()
    return rest, KnownImages.of(features, rest["known_labels"].numpy(), keys)


def upgraded_tensors(
    card: dict[str, Any], tensors: dict[str, Tensor], wanted: Collection[str]
) -> dict[str, Tensor]:
    """Format 1 kept what all three of its heads need beside the model, whichever one it had."""
    if card["format"] == 2 and "offset_limits" in wanted:  # a fit's model, which lacked them
        return tensors | {"offset_limits": torch.stack(tensors["offsets"].aminmax())}
    if card["format"] > 1 or not any(name.startswith("model.") for name in wanted):
        return tensors
    renamed = {n if n.startswith("model.") else f"head.{n}": t for n, t in tensors.items()}
    return {name: t for name, t in renamed.items() if name in wanted or name.startswith("model.")}
