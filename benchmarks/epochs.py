"""Time a few epochs of the last session: python -m benchmarks.epochs --device cpu"""

import argparse
import time
from statistics import median

import numpy as np

from spaces.jobs import Job
from spaces.recipe import PAPER, STANDARD, Recipe, techniques_of
from trainers.data.catalog import load_dataset, locate
from trainers.data.dataset import Dataset, Images
from trainers.hardware import Hardware, occupy
from trainers.joint import JointTraining
from trainers.loop import run_epoch
from trainers.preparation import define_experiment
from trainers.protocol import SessionData
from trainers.run import LocalHost


def noise_shaped_like_cifar100() -> Dataset:
    """Speed does not depend on the pixels."""
    labels = np.repeat(np.arange(100), [500] * 60 + [5] * 40)
    pixels = np.random.default_rng(0).integers(256, size=(len(labels), 32, 32, 3), dtype=np.uint8)
    images = Images.of(pixels, labels)
    return Dataset(
        class_names=tuple(map(str, range(100))),
        task_sizes=(60, *[5] * 8),
        train=images,
        listed=np.ones(len(labels), bool),
        read_test=lambda: images,
        defaults={"backbone": "resnet20", "pad": 4, "flip": True},
    )


def epoch_seconds(joint: JointTraining) -> list[float]:
    _, training = joint.set_up(joint.sessions[-1])
    seconds = []
    for epoch in range(joint.epochs):
        started = time.perf_counter()
        run_epoch(training.steps(epoch), epoch)
        seconds.append(time.perf_counter() - started)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", required=True, help="cpu or cuda:N")
    parser.add_argument("--dataset", help="default: noise in the shape of CIFAR-100")
    parser.add_argument("--backbone")
    parser.add_argument("--precision", default="mixed")
    parser.add_argument("--epochs", type=int, default=3, help="timed, after one to warm up")
    reweighting = [technique.name for technique in techniques_of("reweighting")]
    parser.add_argument("--methods", nargs="+", default=[STANDARD, *reweighting, PAPER])
    args = parser.parse_args()

    occupy(args.device, threads=1)
    data = load_dataset(locate(args.dataset)) if args.dataset else noise_shaped_like_cifar100()
    experiment = define_experiment(
        args.dataset or "noise",
        data,
        backbone=args.backbone,
        precision=args.precision,
        epochs=args.epochs + 1,
    )
    hardware = Hardware.choose(args.device, experiment.precision)
    print(f"{experiment.dataset}, {experiment.backbone}, {hardware.describe()}")
    for method in args.methods:
        recipe = Recipe.parse(method, data.shared.to_params())
        job = Job.of(
            recipe,
            experiment=experiment,
            sessions="last",
            seed=1,
            split="test",
            objective="gacc_last",
        )
        sessions = SessionData(data, experiment, "test", recipe.full_data)
        images = len(sessions.training_images(len(data.task_sizes) - 1))
        joint = JointTraining(job, sessions, hardware, LocalHost(data, args.device))
        seconds = median(epoch_seconds(joint)[1:])
        print(f"{method:18}{seconds:8.2f} s/epoch{images / seconds:9.0f} images/s")


if __name__ == "__main__":
    main()
