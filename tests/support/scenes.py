"""Pictures of made-up scenes, and the ways in which people come to have several of one."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from benchmarks.scenes import altered


def scene(*seed):
    """Noise at every scale, as photos have it, in a few colours of its own."""
    rng = np.random.default_rng(seed)
    layers = (rng.integers(256, size=(side, side, 3), dtype=np.uint8) for side in (3, 8, 20, 48))
    noise = np.mean([Image.fromarray(layer).resize((128, 96)) for layer in layers], axis=0) - 128
    pixels = noise @ (np.eye(3) + rng.uniform(0, 1, (3, 3))) + rng.uniform(70, 180, 3)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def resaved(image):
    image.resize((100, 75)).save(file := io.BytesIO(), "JPEG", quality=70)
    return Image.open(file)


ALTERATIONS = {
    "re-saved": resaved,
    "darker": lambda image: ImageEnhance.Brightness(image).enhance(0.4),
    "grey": ImageOps.grayscale,
    "mirrored": ImageOps.mirror,
    "on its side": lambda image: image.transpose(Image.Transpose.ROTATE_90),
    "moved": lambda image: altered(image, np.random.default_rng(0)),
}


def write_bursts(root, scenes, shots=3, first=0):
    """Write this many scenes of each class. The files' order says nothing of their scenes."""
    for label, (name, count) in enumerate(scenes.items()):
        (folder := Path(root, name)).mkdir(parents=True, exist_ok=True)
        for number in range(first, first + count):
            image, rng = scene(label, number), np.random.default_rng([label, number])
            for shot in range(shots):
                taken = altered(image, rng) if shot else image
                taken.save(folder / f"shot{shot}_{name}{number}.jpg", quality=90)
    return Path(root)


def scenes_of(images):
    """Return the true scene of each image that `write_bursts` wrote."""
    return [Path(images.name(n)).stem.partition("_")[2] for n in range(len(images))]
