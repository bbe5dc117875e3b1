"""What a backbone is, and the built-in ones.

Those are residual networks (He et al., CVPR 2016), with torchvision's layer names.
"""

import math
import pkgutil
from collections import OrderedDict
from collections.abc import Sequence
from functools import cache, partial
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spaces.registry import find_backbone

LEAST_SIDE = 16  # to which a ResNet's training images shrink, for each stride of its stem

CELLS = 3  # on each side of the finest grid that a head reads


class Backbone(nn.Module):
    """Images to pooled features of `width` values."""

    width: int
    pooled_width: int  # of all its `pooled_blocks` together

    def pooled_blocks(self, images: Tensor) -> list[Tensor]:
        """Return what a head may read. The last one is `forward`'s."""
        return [self(images)]

    def pooled_grid(self, images: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Return the blocks pooled on a grid, and `pooled_blocks`. Without maps they are alike."""
        blocks = self.pooled_blocks(images)
        return blocks, blocks

    @property
    def grid_width(self) -> int:
        return self.pooled_width

    def pooled_patches(self, images: Tensor) -> list[Tensor]:
        """Return each channel's maximum over the last patches or map, and then `forward`'s.

        Both have `width` values. A network without patches gives `forward`'s twice.
        """
        return [self(images)] * 2

    def pretrained_part(self) -> nn.Module:
        """Return the module after whose layers pretrained weights are named."""
        return self

    @torch.no_grad()
    def load_pretrained(self, tensors: dict[str, Tensor]) -> None:
        state = self.pretrained_part().state_dict()
        # An adapter keeps the layer that it wraps as its `base_layer`.
        places = {name.replace(".base_layer.", "."): place for name, place in state.items()}
        for name, tensor in tensors.items():
            places[name].copy_(tensor)


class Shrink(nn.Module):
    """Scales training images down, for progressive resizing."""

    def __init__(self, least_side: int) -> None:
        super().__init__()
        self.scale, self.least_side = 1.0, least_side

    def forward(self, images: Tensor) -> Tensor:
        if not self.training or self.scale == 1:
            return images
        scale = min(1, max(self.scale, self.least_side / min(images.shape[2:])))
        size = [round(scale * side) for side in images.shape[2:]]
        return F.interpolate(images, size, mode="bilinear", antialias=True)


class ResNet(nn.Sequential, Backbone):
    shrink: Shrink

    def __init__(self, widths: Sequence[int], blocks: int, large_images: bool = False) -> None:
        kernel, stride = (7, 2) if large_images else (3, 1)
        layers: OrderedDict[str, nn.Module] = OrderedDict(
            shrink=Shrink(LEAST_SIDE * stride**2),
            conv1=nn.Conv2d(3, widths[0], kernel, stride, padding=kernel // 2, bias=False),
            bn1=nn.BatchNorm2d(widths[0]),
            relu=nn.ReLU(inplace=True),
        )
        if large_images:
            layers["maxpool"] = nn.MaxPool2d(3, stride=2, padding=1)
        for number, (incoming, width) in enumerate(zip([widths[0], *widths], widths, strict=False)):
            layers[f"layer{number + 1}"] = _stage(incoming, width, blocks, halve=number > 0)
        layers.update(avgpool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten())
        super().__init__(layers)

        self.width, self.pooled_width = widths[-1], blocks * sum(widths[-2:])
        self.cell_channels = widths[1]
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")

    def pooled_blocks(self, images: Tensor) -> list[Tensor]:
        """Pool the output of each block of the last two stages. The last one is `forward`'s."""
        stages = self._maps(images)
        return [_pooled(block) for block in stages[-2] + stages[-1]]

    def pooled_grid(self, images: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Pool the two halves of those blocks, and the cells of the second stage's output.

        A network that has seen few classes tells new ones apart largely by where things are.
        """
        stages = self._maps(images)
        blocks = stages[-2] + stages[-1]
        halves = [_on_grid(block, rows=2, columns=1) for block in blocks]
        cells = _on_grid(stages[0][-1], rows=CELLS, columns=CELLS)
        return [*halves, cells], [_pooled(block) for block in blocks]

    @property
    def grid_width(self) -> int:
        return 2 * self.pooled_width + CELLS**2 * self.cell_channels

    def _maps(self, images: Tensor) -> list[list[Tensor]]:
        """Return each block's output, by stage from the second one on."""
        start = list(dict(self.named_children())).index("layer2")
        layers = list(self)
        hidden, stages = nn.Sequential(*layers[:start])(images), []
        for stage in layers[start:-2]:
            outputs = []
            for block in stage.children():
                hidden = block(hidden)
                outputs.append(hidden)
            stages.append(outputs)
        return stages

    def pooled_patches(self, images: Tensor) -> list[Tensor]:
        *layers, pool, flatten = self
        last_map = nn.Sequential(*layers)(images)
        return [last_map.amax(dim=(2, 3)), flatten(pool(last_map))]

    def halves(self) -> tuple[nn.Sequential, nn.Sequential]:
        """Split the network after its second stage. The halves share this one's layers."""
        layers = list(self.named_children())
        cut = [name for name, _ in layers].index("layer3")
        return nn.Sequential(OrderedDict(layers[:cut])), nn.Sequential(OrderedDict(layers[cut:]))


def _pooled(block: Tensor) -> Tensor:
    return F.adaptive_avg_pool2d(block, 1).flatten(1)


def _on_grid(block: Tensor, rows: int, columns: int) -> Tensor:
    """The root evens out channels that a few images excite (Yang et al., ICLR 2021)."""
    height, width = block.shape[2:]
    cells = product(_spans(height, rows), _spans(width, columns))
    return torch.cat([_pooled(block[:, :, ys, xs]) for ys, xs in cells], dim=1).float().sqrt()


def _spans(length: int, count: int) -> list[slice]:
    """Cut as adaptive pooling does, which ONNX has only for lengths that divide evenly."""
    return [slice(n * length // count, math.ceil((n + 1) * length / count)) for n in range(count)]


def _stage(incoming: int, width: int, blocks: int, halve: bool) -> nn.Sequential:
    from torchvision.models.resnet import BasicBlock  # slow to import

    if halve:
        shortcut = nn.Sequential(
            nn.Conv2d(incoming, width, 1, 2, bias=False), nn.BatchNorm2d(width)
        )
        first = BasicBlock(incoming, width, stride=2, downsample=shortcut)
    else:
        first = BasicBlock(incoming, width)
    return nn.Sequential(first, *(BasicBlock(width, width) for _ in range(blocks - 1)))


resnet20 = partial(ResNet, (32, 64, 128), blocks=3)
resnet20_narrow = partial(ResNet, (16, 32, 64), blocks=3)
resnet8 = partial(ResNet, (16, 32, 64), blocks=1)
resnet18 = partial(ResNet, (64, 128, 256, 512), blocks=2, large_images=True)


def new_backbone(name: str) -> ResNet:
    backbone: ResNet = pkgutil.resolve_name(find_backbone(name).code)()
    return backbone


@cache
def width_of(name: str) -> int:
    with torch.device("meta"):
        return new_backbone(name).width
