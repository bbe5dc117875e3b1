"""Two more cases of `benchmarks.throughput`: a frozen backbone's features, and a small search."""

import os
import tempfile
import time
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image

from benchmarks import usual_script
from spaces.experiment import Precision
from spaces.fit import DEFAULT_BACKBONE
from trainers.data.catalog import load_dataset
from trainers.data.digits import load_digits
from trainers.data.splits import partition_for_tuning
from trainers.encoders.frozen import preprocessing_for
from trainers.engine.checkpoints import CheckpointedRun
from trainers.engine.hardware import Hardware, configure_device
from trainers.run.job import LocalContext
from trainers.run.preparation import prepare

Side = Literal["ours", "baseline", "autocast"]
PHOTOS, PHOTO_BATCH = 64, 32
TRIALS, EPOCHS = 8, 20


def feature_rate(side: Side, device: str, precision: Precision) -> float:
    """Return images a second, from 1600×1200 JPEGs to features, once the model is loaded."""
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["SEARCH_CACHE"] = f"{scratch}/cache"
        rng, photos = np.random.default_rng(0), Path(scratch, "photos")
        for number in range(PHOTOS):
            (folder := photos / str(number % 2)).mkdir(parents=True, exist_ok=True)
            coarse = Image.fromarray(rng.integers(256, size=(150, 200, 3), dtype=np.uint8))
            coarse.resize((1600, 1200)).save(folder / f"{number}.jpg")
        hardware = Hardware.choose(device, precision if side != "baseline" else "float32")
        timed = _our_features if side == "ours" else _usual_features
        return PHOTOS / timed(photos, hardware, precision)


def _our_features(photos: Path, hardware: Hardware, precision: Precision) -> float:
    configure_device(str(hardware.device), threads=torch.get_num_threads())
    choices = {"backbone": DEFAULT_BACKBONE, "one_task": True, "precision": precision}
    prepared = prepare(photos, choices, None, scores_test=False)
    experiment, images = prepared.experiment, prepared.dataset.train
    run = CheckpointedRun(LocalContext(prepared.dataset, str(hardware.device)))
    features = preprocessing_for(experiment, images, hardware, run).features
    assert features
    features.caches[0].extract(images.take(np.arange(2)))
    os.environ["SEARCH_CACHE"] += "-empty"  # so that they are decoded again
    started = time.perf_counter()
    features.read(load_dataset(str(photos), experiment).train, patches=False)
    return time.perf_counter() - started


@torch.no_grad()
def _usual_features(photos: Path, hardware: Hardware, precision: Precision) -> float:
    from transformers import AutoImageProcessor, AutoModel

    processor: Any = AutoImageProcessor.from_pretrained(DEFAULT_BACKBONE)
    model = AutoModel.from_pretrained(DEFAULT_BACKBONE).to(hardware.device).eval()
    files = sorted(photos.glob("*/*"))

    def extract(some: list[Path]) -> None:
        inputs = processor([Image.open(file).convert("RGB") for file in some], return_tensors="pt")
        with torch.autocast(hardware.device.type, hardware.dtype, hardware.dtype != torch.float32):
            model(**inputs.to(hardware.device)).pooler_output.cpu()

    extract(files[:2])
    started = time.perf_counter()
    for start in range(0, PHOTOS, PHOTO_BATCH):
        extract(files[start : start + PHOTO_BATCH])
    return time.perf_counter() - started


def search_rate(side: Side, device: str, precision: Precision) -> float:
    """Return trials a minute of a search over the learning rate on `digits`, start-up included."""
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch:
        storage = f"sqlite:///{scratch}/studies.db"
        if side == "ours":
            _our_search(storage, device, precision)
        else:
            _usual_search(storage, device)
    return 60 * TRIALS / (time.perf_counter() - started)


def _our_search(storage: str, device: str, precision: Precision) -> None:
    import search

    search.start(
        method="joint",
        trials=TRIALS,
        epochs=EPOCHS,
        settings={"batch_size": usual_script.BATCH},
        as_published=True,
        validation="spare",
        storage=storage,
        device=device,
        precision=precision,
    )


def _usual_search(storage: str, device: str) -> None:
    import optuna

    data = partition_for_tuning(load_digits(), "spare", seed=1)
    steps = EPOCHS * -(-len(data.train) // usual_script.BATCH)

    def objective(trial: optuna.Trial) -> float:
        lr = trial.suggest_float("lr", 0.01, 0.3, log=True)
        losses = usual_script.usual_steps(data.train, "resnet8", False, device, lr=lr)
        return list(islice(losses, steps))[-1].item()  # it is spared the validation

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    optuna.create_study(storage=storage).optimize(objective, TRIALS)


WHOLE_TASKS = {"features": feature_rate, "search": search_rate}
