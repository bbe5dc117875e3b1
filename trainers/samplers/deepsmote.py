"""Dablain, Krawczyk and Chawla, "DeepSMOTE", IEEE TNNLS 2022.

An autoencoder is fitted to the training set. Each small class is then filled with decoded codes
v + U(0, 1)·(v′ − v), where v′ is one of the k codes of that class nearest to v.
"""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from spaces.experiment import Experiment, fit_epochs
from spaces.resampling import DeepSmoteSettings
from trainers.data.dataset import Images
from trainers.encoders.source import PixelSource
from trainers.engine.artifacts import unpack
from trainers.engine.batches import batch_slices
from trainers.engine.hardware import upload
from trainers.engine.loop import Loop, gradient_of
from trainers.runtime.heartbeat import heartbeat
from trainers.runtime.randomness import Chance, generator
from trainers.runtime.results import JobFailed
from trainers.samplers.autoencoder import Autoencoder, from_pixels, to_pixels
from trainers.samplers.resampler import Shuffle, TrainingSet

BATCH = 100


class GeneratorTraining(Loop[tuple[Tensor, Tensor]]):
    """Adam in float32, on reconstruction error plus a penalty that sees one class at a time."""

    def __init__(
        self,
        settings: DeepSmoteSettings,
        images: Images,
        experiment: Experiment,
        seed: int,
        device: torch.device,
    ) -> None:
        model = Autoencoder(settings.latent_dim, experiment.backbone, seed, device)
        pixels = PixelSource(images, device)
        members = (np.flatnonzero(images.labels == label) for label in np.unique(images.labels))
        classes = [indices for indices in members if len(indices) > 1]
        if not classes:
            raise JobFailed("DeepSMOTE needs a class with at least two training images.")

        def batches(epoch: int) -> Iterator[tuple[Tensor, Tensor]]:
            """Pair the indices of each batch with those of some images of one class."""
            rng = generator(seed, Chance.GENERATOR_EPOCH, epoch)
            order = upload(rng.permutation(len(images)), pixels.index_device)
            shuffled = [order[part] for part in batch_slices(len(order), BATCH)]
            chosen = rng.integers(len(classes), size=len(shuffled))
            drawn = [rng.permutation(classes[c])[:BATCH] for c in chosen]
            samples = upload(np.concatenate(drawn), order.device).split(list(map(len, drawn)))
            return zip(shuffled, samples, strict=True)

        def loss(indices: tuple[Tensor, Tensor]) -> Tensor:
            batch, classmates = (from_pixels(pixels[part]) for part in indices)
            reconstruction = F.mse_loss(model(batch), batch)
            with torch.no_grad():
                codes = model.encoder(classmates)
            target = classmates.roll(1, dims=0) if settings.penalty == "shifted" else classmates
            return reconstruction + F.mse_loss(model.decoder(codes), target)

        optimizer = torch.optim.Adam(model.parameters(), settings.gen_lr, foreach=True)
        epochs = max(1, fit_epochs(settings.gen_epochs, experiment.epochs))
        super().__init__(model, optimizer, epochs, batches, gradient_of(loss))


def interpolate(codes: Tensor, count: int, k: int, rng: np.random.Generator) -> Tensor:
    """Draw new codes by SMOTE within one class. A class of one image repeats its code."""
    k = max(1, min(k, len(codes) - 1))
    nearest = torch.cdist(codes, codes).fill_diagonal_(torch.inf).topk(k, largest=False).indices
    pairs = rng.integers((len(codes), k), size=(count, 2))
    start, neighbour = torch.tensor(pairs.T, device=codes.device)
    way = torch.tensor(rng.random((count, 1)), dtype=codes.dtype, device=codes.device)
    return codes[start].lerp(codes[nearest[start, neighbour]], way)


class DeepSmote(Shuffle):
    def __init__(self, settings: DeepSmoteSettings, data: TrainingSet) -> None:
        super().__init__(data)
        assert data.generator is not None
        model = Autoencoder(
            settings.latent_dim, data.experiment.backbone, data.seed, self.view.device
        )
        unpack(data.generator, "generator", into=model.eval())

        real = self.view.images
        lacking = (round(settings.fill * self.real_counts.max()) - self.real_counts).clip(min=0)
        pixels = [real.store.pixels[real.rows[:0]]]
        for label in heartbeat.over(np.flatnonzero(lacking).tolist()):
            images = torch.tensor(real.take(real.labels == label).pixels, device=self.view.device)
            with torch.no_grad():
                codes = torch.cat([model.encoder(from_pixels(p)) for p in images.split(BATCH)])
                rng = generator(data.seed, Chance.SYNTHESIS, label)
                for part in interpolate(codes, lacking[label], settings.k, rng).split(BATCH):
                    pixels.append(to_pixels(model.decoder(part), real.shape).cpu().numpy())
        synthetic = Images.of(np.concatenate(pixels), np.repeat(np.arange(len(lacking)), lacking))
        self.view = self.view.extended(synthetic, settings.augment_synthetic)
