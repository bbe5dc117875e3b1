"""Link a sample of CIFAR-100's folders, so that large frozen backbones take less time on it.

Images are drawn at random, since neighbours by file name show one kind of a class. A smaller
sample is part of a larger one, so it has cached some of that one's features.
"""

import argparse
import random
import shutil
from collections import defaultdict
from pathlib import Path


def link_sample(source: Path, sample: Path, base_images: int, test_images: int) -> None:
    shutil.copytree(source / "index_list", sample / "index_list")
    by_class = defaultdict(list)
    for line in (source / "index_list/session_1.txt").read_text().split():
        by_class[Path(line).parent.name].append(line)
    for name, lines in by_class.items():
        random.Random(name).shuffle(lines)
    listed = [line for lines in by_class.values() for line in lines[:base_images]]
    (sample / "index_list/session_1.txt").write_text("\n".join(listed))

    files = [source / line for line in listed]
    for folder in (source / "test").iterdir():
        shuffled = sorted(folder.iterdir())
        random.Random(folder.name).shuffle(shuffled)
        files += shuffled[:test_images]
        if folder.name not in by_class:  # other draws of the shots come from all of its images
            files += (source / "train" / folder.name).iterdir()
    for file in files:
        link = sample / file.relative_to(source)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(file.resolve())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a folder with train, test and index_list")
    parser.add_argument("sample", type=Path, help="the new folder")
    parser.add_argument("--base-images", type=int, default=50, help="of each base class")
    parser.add_argument("--test-images", type=int, default=100, help="of each class")
    args = parser.parse_args()
    link_sample(args.source, args.sample, args.base_images, args.test_images)
