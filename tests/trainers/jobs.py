from functools import cache

from spaces.experiment import Job
from spaces.recipe import STANDARD, TECHNIQUES
from trainers.data.catalog import define_experiment, load_dataset
from trainers.data.splits import partition_for_tuning
from trainers.joint import JointTraining, run_job

METHODS = [STANDARD, *TECHNIQUES]


class Recorder(list):
    epoch_done = list.append


@cache
def digits():
    return load_dataset("digits")


def make_job(
    data, method="joint", params=(), sessions="last", seed=1, split="validation", **choices
):
    return Job(
        experiment=define_experiment(
            "anywhere", data, **{"epochs": 2, "backbone": "resnet8"} | choices
        ),
        method=method,
        params=data.shared.to_params() | dict(params),
        sessions=sessions,
        seed=seed,
        split=split,
        objective="gacc_last",
    )


def train(data, device="cpu", **options):
    """The result, and the progress reported on the way."""
    recorder = Recorder()
    return run_job(make_job(data, **options), data, device, recorder), recorder


def joint_on_digits(hardware, **options):
    partition = partition_for_tuning(digits(), "spare", 1)
    return JointTraining(make_job(digits(), **options), partition, hardware, Recorder())
