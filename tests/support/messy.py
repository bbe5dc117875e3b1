"""Rewrite a dataset folder in every harmless way that keeps its pixels."""

from itertools import cycle

import numpy as np
from PIL import Image

ORIENTATION = 0x0112


def _turned(image, file):
    exif = Image.Exif()
    exif[ORIENTATION] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(file, exif=exif)


def _palette(image, file):
    colours, indices = np.unique(np.asarray(image).reshape(-1, 3), axis=0, return_inverse=True)
    if len(colours) <= 256:
        image = Image.fromarray(indices.reshape(image.size[::-1]).astype(np.uint8))
        image.putpalette(colours.tobytes())
    image.save(file)


def _grey(bits):
    def save(image, file):
        pixels = np.asarray(image)
        if (pixels == pixels[..., :1]).all():
            grey = pixels[..., 0]
            image = Image.fromarray(grey if bits == 8 else grey.astype(np.uint16) * 257)
        image.save(file)

    return save


FORMS = [
    (".PNG", Image.Image.save),
    (".bmp", Image.Image.save),
    (".webp", lambda image, file: image.save(file, lossless=True)),
    (" copy 写真.png", lambda image, file: image.convert("RGBA").save(file)),
    (".tif", lambda image, file: image.convert("CMYK").save(file)),
    (".png", _turned),
    (".png", _palette),
    (".png", _grey(8)),
    (".png", _grey(16)),
    (".JPG", lambda image, file: image.save(file, "PNG")),  # misnamed, as downloads often are
]


def make_messy(root, aside):
    moved, aside = {}, aside.resolve()
    aside.mkdir()
    files = sorted(root.glob("*/*/*.png"))
    for number, (file, (ending, save)) in enumerate(zip(files, cycle(FORMS), strict=False)):
        with Image.open(file) as opened:
            image = opened.convert("RGB")
        file.unlink()
        new = file.parent / ["", "batch 2/día", "a"][number % 3] / f"{file.stem}{ending}"
        new.parent.mkdir(parents=True, exist_ok=True)
        save(image, new)
        if number % 7 == 0:
            new.symlink_to(new.rename(aside / f"{number}{new.suffix}"))
        moved[str(file.relative_to(root))] = str(new.relative_to(root)).replace("/", "\\")
    for file in (root / "index_list").iterdir():
        lines = [moved[line] for line in file.read_text().split()]
        file.write_bytes(("\ufeff" + "\r\n\r\n".join(lines)).encode())
    for folder in (root, root / "train", *(root / "train").iterdir()):
        for stray in (".DS_Store", "._a.png", "Thumbs.db", "notes.txt", "__MACOSX/a.png"):
            (folder / stray).parent.mkdir(exist_ok=True)
            (folder / stray).write_text("not an image")
        (folder / ".ipynb_checkpoints").mkdir()
        Image.new("RGB", (3, 3)).save(folder / ".ipynb_checkpoints/a.png")
    (files[-1].parent / "loop").symlink_to(files[-1].parent)
