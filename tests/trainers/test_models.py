import pytest
import torch
import torchvision
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from spaces.registry import BACKBONES
from trainers.encoders.backbones import new_backbone
from trainers.encoders.classifier import Classifier
from trainers.engine.hardware import Hardware


def classifier(backbone, seen=100, seed=1):
    def head(width):
        return nn.Linear(width, 100, bias=False)

    return Classifier(
        lambda: new_backbone(backbone), head, seen, seed, Hardware(torch.device("cpu"))
    ).eval()


@pytest.mark.parametrize(
    ("backbone", "side", "parameters", "macs"),
    [
        ("resnet20", 32, 1_096_096, 162_378_240),
        ("resnet20-narrow", 32, 278_224, 40_818_944),
        ("resnet18", 84, 11_227_712, 296_108_800),
    ],
)
def test_backbones_have_the_published_size(backbone, side, parameters, macs):
    model = classifier(backbone)
    with FlopCounterMode(display=False) as counter:
        model(torch.zeros(1, 3, side, side))
    assert sum(p.numel() for p in model.parameters()) == parameters
    assert counter.get_total_flops() == 2 * macs


def test_every_backbone_that_can_be_asked_for_exists():
    assert [new_backbone(name).width for name in BACKBONES] == [128, 64, 64, 512]


def test_resnet18_is_torchvisions():
    theirs, ours = torchvision.models.resnet18().eval(), new_backbone("resnet18").eval()
    theirs.fc = nn.Identity()
    ours.load_state_dict(theirs.state_dict())
    images = torch.randn(2, 3, 64, 64)
    torch.testing.assert_close(ours(images), theirs(images))


def test_every_session_starts_from_the_same_weights_and_scores_only_seen_classes():
    images = torch.randn(2, 3, 8, 8)
    early, late = classifier("resnet8", seen=60)(images), classifier("resnet8")(images)
    assert torch.equal(early, late[:, :60])
    assert not torch.equal(late, classifier("resnet8", seed=2)(images))
