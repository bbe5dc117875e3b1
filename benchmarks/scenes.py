"""Folders on which to check a fit's estimate: python -m benchmarks.scenes KIND SOURCE OUT

tiles: SOURCE is a clone of github.com/abin24/Magnetic-tile-defect-datasets. (Huang, Qiu and Yuan).
    A third of each class's tiles is held out, with all their exposures.
bursts: SOURCE is a clone of github.com/alexeygrigorev/clothing-dataset-small. Some training photos
    are each replaced by three altered shots.

It writes OUT/photos to fit on and OUT/unseen to evaluate on. Files get random names, so that their
order says nothing. OUT/scenes.csv has the truth.
"""

import argparse
import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance

GARMENTS, SHOTS = 30, 3  # of each class, and of each garment


@dataclass(frozen=True)
class Shot:
    part: str
    label: str
    scene: str
    image: Image.Image | Path


def tiles(source: Path, rng: np.random.Generator) -> Iterator[Shot]:
    """The exposures of a tile have neighbouring numbers, which gives the scenes roughly."""
    for folder in sorted(source.glob("MT_*")):
        by_number = {int(re.findall("[0-9]+", f.stem)[1]): f for f in folder.glob("Imgs/*.jpg")}
        numbers = sorted(by_number)
        gap = 400 if folder.name == "MT_Free" else 1400
        scenes = np.cumsum(np.diff(numbers, prepend=numbers[0]) > gap)
        count = scenes[-1] + 1
        unseen = rng.permutation(count)[: round(count / 3)]
        for number, scene in zip(numbers, scenes, strict=True):
            part = "unseen" if scene in unseen else "photos"
            yield Shot(part, folder.name, f"{folder.name} {scene}", by_number[number])


def bursts(source: Path, rng: np.random.Generator) -> Iterator[Shot]:
    for folder in sorted((source / "train").iterdir()):
        files = sorted(folder.iterdir())
        for index in rng.permutation(len(files))[:GARMENTS]:
            with Image.open(files[index]) as photo:
                for _ in range(SHOTS):
                    yield Shot("photos", folder.name, files[index].stem, altered(photo, rng))
    for file in sorted([*source.glob("test/*/*"), *source.glob("validation/*/*")]):
        yield Shot("unseen", file.parent.name, file.stem, file)


def altered(photo: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Turn a photo by up to 8 degrees, keep 75 to 95% of its sides, and change its brightness."""
    turned = photo.convert("RGB").rotate(rng.uniform(-8, 8), Image.Resampling.BILINEAR)
    size = np.array(photo.size) * rng.uniform(0.75, 0.95)
    corner = (photo.size - size) * rng.random(2)
    cropped = turned.crop((*corner, *(corner + size)))
    return ImageEnhance.Brightness(cropped).enhance(rng.uniform(0.7, 1.3))


def main() -> None:
    kinds = {"tiles": tiles, "bursts": bursts}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=kinds)
    parser.add_argument("source", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    rng, rows = np.random.default_rng(args.seed), [("file", "scene")]
    for shot in kinds[args.kind](args.source, rng):
        file = args.out / shot.part / shot.label / f"{rng.bytes(6).hex()}.jpg"
        file.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(shot.image, Path):
            file.write_bytes(shot.image.read_bytes())
        else:
            shot.image.save(file, quality=85)
        rows.append((file.name, shot.scene))
    with (args.out / "scenes.csv").open("w", newline="") as table:
        csv.writer(table).writerows(rows)


if __name__ == "__main__":
    main()
