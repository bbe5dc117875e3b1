"""Take out of a model what predicting does not need, and what a stranger should not see."""

import json
from pathlib import Path
from typing import Any

from torch import nn

from spaces.experiment import JOIN, Architecture, Experiment, Member, TextTower
from trainers.heads.sums import SumsHead

LOCAL = "local"  # in place of a path
OF_ITS_TRAINING = ("name_or_path", "id2label", "label2id")  # a backbone's config has them


def anonymous(experiment: Experiment) -> Experiment:
    """Return it without any path, and without the fingerprints of its images and weights."""
    changes: dict[str, object] = {"dataset": "", "fingerprint": "", "new_classes": ()}
    changes["weights_fingerprint"] = None
    for field in ("backbone", "weights"):
        if Path(getattr(experiment, field) or "").is_absolute():
            changes[field] = LOCAL
    if experiment.joined:
        names = experiment.backbone.split(JOIN)
        shown = JOIN.join(LOCAL if Path(name).is_absolute() else name for name in names)
        changes |= {"backbone": shown, "weights": shown}
        changes["joined"] = tuple(map(_anonymous_member, experiment.joined))
    if tower := experiment.text_tower:
        model = LOCAL if Path(tower.model).is_absolute() else tower.model
        changes["text_tower"] = TextTower(model=model, fingerprint=None)
    if experiment.architecture:
        changes["architecture"] = _anonymous_architecture(experiment.architecture)
    return experiment.model_copy(update=changes)


def drop_class_means(network: nn.Module) -> None:
    """Keep only their average in heads that learn no more, since those score by nothing else."""
    for head in network.modules():
        if isinstance(head, SumsHead) and not len(head.scatter):
            head.means = head.means.mean(dim=0, keepdim=True)


def _anonymous_member(member: Member) -> Member:
    architecture = _anonymous_architecture(member.architecture)
    return member.model_copy(update={"architecture": architecture, "weights_fingerprint": None})


def _anonymous_architecture(architecture: Architecture) -> Architecture:
    config, built = json.loads(architecture.config), None
    if architecture.library == "transformers":
        from transformers import AutoConfig

        built = AutoConfig.for_model(**json.loads(architecture.config))  # it changes its arguments
    cleaned = json.dumps(_without_remarks(config, built), sort_keys=True)
    return architecture.model_copy(update={"config": cleaned})


def _without_remarks(config: dict[str, Any], built: object) -> dict[str, Any]:
    """Drop paths, and any text that is no setting of `built`, if that is transformers' config."""
    kept = {}
    for key, value in config.items():
        # An older CLIP repeats its `vision_config` as `vision_config_dict`.
        is_declared = hasattr(type(built), key.removesuffix("_dict"))
        is_setting = is_declared or not hasattr(built, "model_type")
        if isinstance(value, dict):
            value = _without_remarks(value, getattr(built, key, None))
        text = json.dumps(value, ensure_ascii=False)
        is_remark = key.endswith(OF_ITS_TRAINING) or ('"' in text and not is_setting)
        if not (is_remark or "/" in text or "\\" in text):
            kept[key] = value
    return kept
