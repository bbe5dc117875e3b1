"""The baseline: joint training as the field's scripts do it, and no worse.

A DataLoader with 4 workers, torchvision's transforms image by image, eager float32 with cuDNN's
autotuning, `.item()` at each step, and all of ImbSAM's passes on every batch. The images are
already decoded in memory, which flatters it on photos.
"""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, WeightedRandomSampler
from torchvision import transforms

from trainers.data.dataset import Images
from trainers.encoders.backbones import new_backbone
from trainers.samplers.mixing import cut_box

BATCH, WORKERS, BASE_CLASSES, MIX_PROB, RHO = 128, 4, 60, 0.2, 0.05


class Pictures(Dataset[tuple[Tensor, int]]):
    def __init__(self, images: Images) -> None:
        self.images, side = images, images.shape[0]
        crop = (
            transforms.RandomCrop(side, side // 8)
            if side <= 32
            else transforms.RandomResizedCrop(84)
        )
        rest = (
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize(0.5, 0.27),
        )
        self.pixels, self.transform = images.pixels, transforms.Compose([crop, *rest])

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        pixels = self.pixels[index]
        return self.transform(Image.fromarray(pixels)), int(self.images.labels[index])


def usual_steps(
    images: Images,
    backbone: str,
    is_paper: bool,
    device: str,
    dtype: torch.dtype = torch.float32,
    lr: float = 0.1,
) -> Iterator[Tensor]:
    """With 16 bits as `dtype`, the network runs under autocast."""
    torch.backends.cudnn.benchmark = True
    body, counts = new_backbone(backbone), np.bincount(images.labels)
    model = nn.Sequential(body, nn.Linear(body.width, len(counts), bias=False)).to(device)
    if dtype != torch.float32:
        model.forward = torch.autocast(torch.device(device).type, dtype)(model.forward)  # type: ignore[method-assign]
    optimizer = torch.optim.SGD(model.parameters(), lr, 0.9, weight_decay=5e-4, nesterov=True)
    log_prior, rng = torch.tensor(counts, device=device).log(), np.random.default_rng(0)
    rare_first = WeightedRandomSampler((1 / counts[images.labels]).tolist(), len(images))
    ordinary, weighted = (
        DataLoader(
            Pictures(images),
            BATCH,
            sampler is None,
            sampler,
            num_workers=WORKERS,
            pin_memory=device != "cpu",
            multiprocessing_context="fork",  # Linux's default, which a spawned process has lost
        )
        for sampler in (None, rare_first)
    )
    while True:
        second: Iterator[list[Tensor]] = iter(weighted) if is_paper else iter(())
        for inputs, labels in ordinary:
            inputs, labels = inputs.to(device), labels.to(device)
            optimizer.zero_grad()
            if is_paper:
                others, other_labels = (tensor.to(device) for tensor in next(second))
                lam = 1.0
                if rng.random() < MIX_PROB:
                    box = cut_box((32, 32), rng.random(), rng.integers(32, size=2).tolist())
                    inputs, lam = (
                        torch.where(torch.tensor(box, device=device), others, inputs),
                        1 - box.mean(),
                    )
                loss = _imbsam(
                    model, inputs, labels, other_labels if lam < 1 else labels, lam, log_prior
                )
            else:
                loss = F.cross_entropy(model(inputs).float(), labels)
                loss.backward()
            optimizer.step()
            yield torch.tensor(loss.item())


def _imbsam(
    model: nn.Module, inputs: Tensor, a: Tensor, b: Tensor, lam: float, log_prior: Tensor
) -> Tensor:
    def losses() -> Tensor:
        logits = model(inputs).float() + log_prior
        first, other = (F.cross_entropy(logits, labels, reduction="none") for labels in (a, b))
        return (lam * first + (1 - lam) * other) / len(a)

    weights, is_tail, first = (
        list(model.parameters()),
        torch.maximum(a, b) >= BASE_CLASSES,
        losses(),
    )
    (first * ~is_tail).sum().backward(retain_graph=True)
    ascent = torch.autograd.grad((first * is_tail).sum(), weights)
    scale = RHO / (nn.utils.get_total_norm(ascent) + 1e-16)
    for weight, gradient in zip(weights, ascent, strict=True):
        weight.data.add_(gradient * scale)
    (2 * (losses() * is_tail).sum()).backward()
    for weight, gradient in zip(weights, ascent, strict=True):
        weight.data.sub_(gradient * scale)
    return first.sum()
