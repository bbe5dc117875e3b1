"""An experiment's backbone: its network, wrapped as `--finetune` asks."""

from functools import partial

import safetensors.torch

from spaces.experiment import Experiment
from spaces.jobs import weights_of
from trainers.encoders import hub
from trainers.encoders.backbones import Backbone, new_backbone, width_of
from trainers.encoders.finetuning import Adapted, Finetuned, Frozen
from trainers.encoders.joined import Joined
from trainers.engine.artifacts import require_artifact
from trainers.engine.hardware import Hardware
from trainers.runtime.results import JobContext

WRAPPERS = {"none": Frozen, "lora": Adapted, "full": Finetuned}


def backbone_for(experiment: Experiment, only_predicts: bool = False) -> Backbone:
    """Build the backbone with random weights. `load_pretrained` gives it the experiment's."""
    if not experiment.finetune:
        return _network(experiment, only_predicts)
    build = partial(_network, experiment, only_predicts)
    return WRAPPERS[experiment.finetune](build, feature_width(experiment))


def feature_width(experiment: Experiment) -> int:
    return experiment.published_width or width_of(experiment.backbone)


def load_pretrained(
    backbone: Backbone, experiment: Experiment, context: JobContext, hardware: Hardware
) -> None:
    """Load the experiment's pretrained weights, if it has any."""
    if isinstance(backbone, Frozen):
        # No partial: a copy of the backbone would copy the worker's pipe, and later close it.
        backbone.fetch = lambda: frozen_network(experiment, context, hardware)
        return
    for need in weights_of(experiment):
        if need.fingerprint not in context.memo:
            context.memo[need.fingerprint] = safetensors.torch.load(require_artifact(context, need))
        backbone.load_pretrained(context.memo[need.fingerprint])


def frozen_network(experiment: Experiment, context: JobContext, hardware: Hardware) -> Backbone:
    """Return the pretrained network that all of a search's jobs in this process share."""
    if experiment.joined:
        members = [frozen_network(member, context, hardware) for member in experiment.members()]
        return hardware.place(_joined(experiment, members))
    deciding = {"weights_fingerprint", "architecture", "image_size"}
    key = f"frozen {experiment.model_dump_json(include=deciding)}"
    if key not in context.memo:
        network = _network(experiment)
        need = weights_of(experiment)[0]
        network.load_pretrained(safetensors.torch.load(require_artifact(context, need)))
        context.memo[key] = hardware.place(network).requires_grad_(False).eval()
    shared: Backbone = context.memo[key]
    return shared


def _joined(experiment: Experiment, networks: list[Backbone]) -> Backbone:
    return Joined(networks, [member.channels for member in experiment.members() if member.channels])


def _network(experiment: Experiment, only_predicts: bool = False) -> Backbone:
    if experiment.joined:
        return _joined(experiment, list(map(_network, experiment.members())))
    architecture = experiment.architecture
    if not architecture:
        return new_backbone(experiment.backbone)
    assert experiment.image_size
    build = hub.blank_model if experiment.weights else hub.new_model
    build = hub.predicting_model if only_predicts else build
    return hub.HubBackbone(build(architecture), architecture, experiment.image_size)
