"""How many wrong labels a fit's report finds: python -m benchmarks.suspects PHOTOS

For each seed it changes some labels at random, fits as `search fit` does, and reads suspects.csv.
The changes are given as --fixes, so no file moves and the frozen features are computed once.
"""

import argparse
import csv
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import search
from trainers.data.folder import classes_in

LONGER = 1.5  # the list that is read, over the number of changed labels


def changed_labels(photos: Path, share: float, seed: int) -> dict[str, str]:
    classes, random = classes_in(photos), np.random.default_rng(seed)
    images = [(file, name) for name, files in classes.items() for file in files]
    rows = random.choice(len(images), round(share * len(images)), replace=False)
    return {
        file: str(random.choice([other for other in classes if other != name]))
        for file, name in (images[row] for row in rows)
    }


def suspects(photos: Path, changed: dict[str, str], folder: Path) -> list[str]:
    with (table := folder / "changed.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label"), *changed.items()])
    storage = f"sqlite:///{folder}/fit.db"
    search.fit(
        photos,
        fixes=[table] if changed else None,
        name="fit",
        save=folder / "model",
        image_size=224,
        groups="none",
        time="10m",
        workers=1,
        storage=storage,
    )
    search.report("fit", folder / "report", storage=storage)
    with (folder / "report/suspects.csv").open(encoding="utf-8-sig", newline="") as file:
        return [row["path"] for row in csv.DictReader(file)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of images for each class")
    parser.add_argument("--share", type=float, default=0.05)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4])
    args = parser.parse_args()
    photos = args.photos.resolve()
    print("seed,changed,suspects,read,found,found %")
    for seed in args.seeds:
        changed = changed_labels(photos, args.share, seed)
        with TemporaryDirectory() as folder:
            listed = suspects(photos, changed, Path(folder))
        read = listed[: int(LONGER * len(changed))]
        found = len(changed.keys() & set(read))
        share = f"{100 * found / max(1, len(changed)):.1f}"
        print(seed, len(changed), len(listed), len(read), found, share, sep=",", flush=True)


if __name__ == "__main__":
    main()
