"""Compare ONNX files with predict: python -m benchmarks.deployed MODEL FOLDER ONNX [ONNX …]

It labels 300 of the images in FOLDER/<class>/, on one thread. Times are of the processor, with
reading the files and without starting.
"""

import argparse
import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

import search
from trainers.model.exported import OnnxFile, read_picture

PHOTOS = 300


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("folder", type=Path)
    parser.add_argument("onnx", type=Path, nargs="+")
    args = parser.parse_args()
    torch.set_num_threads(1)
    every = sorted(args.folder.glob("*/*"))
    files = [every[n] for n in np.linspace(0, len(every) - 1, PHOTOS).round().astype(int)]
    model = search.load_model(args.model, device="cpu")

    def run(onnx: OnnxFile) -> list[str]:
        size = json.loads(onnx.session.get_modelmeta().custom_metadata_map["draft_size"])
        return [model.class_names[onnx.run(read_picture(f, size)[None])[1][0]] for f in files]

    ways: dict[str, Callable[[], list[str]]] = {
        "predict": lambda: [found.label for found in model.predict(files)]
    }
    ways |= {file.name: partial(run, OnnxFile(file)) for file in args.onnx}
    truth, labels = [file.parent.name for file in files], {}
    print("how,images a second,agreement,accuracy")
    for name, label in ways.items():
        started = time.process_time()
        labels[name] = label()
        speed = len(files) / (time.process_time() - started)
        shares = (100 * np.equal(labels[name], to).mean() for to in (labels["predict"], truth))
        print(name, *(f"{figure:.1f}" for figure in (speed, *shares)), sep=",", flush=True)


if __name__ == "__main__":
    main()
