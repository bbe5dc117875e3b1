"""Work that a built-in ResNet's training can leave out: large images early, early layers late.

Progressive resizing (Howard, 2018) shows images at half their side, then at three quarters, and
then whole. Freezing (Brock et al., 2017) spares the last epochs the dearest part of the backward
pass, which is the first stage.
"""

from torch import nn

from spaces.shared import SharedSettings
from trainers.encoders.backbones import ResNet

FIRST_STAGE = ("conv1", "bn1", "layer1")


def image_scale(settings: SharedSettings, epoch: int, epochs: int) -> float:
    middle = (epoch + 0.5) / epochs
    if middle >= settings.resizing or epoch == epochs - 1:  # BatchNorm must end on whole images
        return 1.0
    return 0.5 if middle < settings.resizing / 2 else 0.75


def take_shortcuts(model: nn.Module, settings: SharedSettings, epoch: int, epochs: int) -> None:
    """Set the model's ResNets up for an epoch."""
    is_frozen = (epoch + 0.5) / epochs > 1 - settings.freezing
    for network in model.modules():
        if isinstance(network, ResNet):
            network.shrink.scale = image_scale(settings, epoch, epochs)
            for name in FIRST_STAGE if is_frozen else ():
                network.get_submodule(name).requires_grad_(False)
