"""DeepSMOTE's autoencoder, for 32×32 images with values in [−1, 1]."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spaces.registry import is_small
from trainers.encoders.classifier import seeded

SIDE = 32
PUBLISHED_WIDTH = 64
# At its published width it would cost fifteen times a resnet8.
SMALL_WIDTH = 8


class Autoencoder(nn.Module):
    def __init__(self, latent_dim: int, backbone: str, seed: int, device: torch.device) -> None:
        super().__init__()
        w = SMALL_WIDTH if is_small(backbone) else PUBLISHED_WIDTH
        with seeded(seed):
            self.encoder = nn.Sequential(
                nn.Conv2d(3, w, 4, stride=2, padding=1, bias=False),
                nn.LeakyReLU(0.2, inplace=True),
                *_down(w, 2 * w, stride=2, padding=1),
                *_down(2 * w, 4 * w, stride=2, padding=1),
                *_down(4 * w, 8 * w, stride=1, padding=0),
                nn.Flatten(),
                nn.Linear(8 * w, latent_dim),
            )
            self.decoder = nn.Sequential(
                nn.Linear(latent_dim, 8 * w * 7 * 7),
                nn.ReLU(inplace=True),
                nn.Unflatten(1, (8 * w, 7, 7)),
                *_up(8 * w, 4 * w),
                *_up(4 * w, 2 * w),
                nn.ConvTranspose2d(2 * w, 3, 4, stride=2),
                nn.Tanh(),
                nn.Upsample(SIDE, mode="bilinear"),
            )
        self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor) -> Tensor:
        decoded: Tensor = self.decoder(self.encoder(images))
        return decoded


def from_pixels(pixels: Tensor) -> Tensor:
    return _resized(pixels.permute(0, 3, 1, 2) / 127.5 - 1, (SIDE, SIDE))


def to_pixels(images: Tensor, shape: Sequence[int]) -> Tensor:
    return ((_resized(images, shape) + 1) * 127.5).round().clamp(0, 255).byte().permute(0, 2, 3, 1)


def _resized(images: Tensor, shape: Sequence[int]) -> Tensor:
    if images.shape[2:] == tuple(shape):
        return images
    return F.interpolate(images, tuple(shape), mode="bilinear", antialias=True)


def _down(incoming: int, width: int, stride: int, padding: int) -> list[nn.Module]:
    convolution = nn.Conv2d(incoming, width, 4, stride, padding, bias=False)
    return [convolution, nn.BatchNorm2d(width), nn.LeakyReLU(0.2, inplace=True)]


def _up(incoming: int, width: int) -> list[nn.Module]:
    return [nn.ConvTranspose2d(incoming, width, 4), nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
