"""Jobs and trainings on the digits."""

from functools import cache
from itertools import islice

import torch

from spaces.jobs import Job
from spaces.recipe import Recipe
from spaces.registry import BUILT_IN
from trainers.data.catalog import load_dataset
from trainers.engine.checkpoints import CheckpointedRun
from trainers.engine.hardware import Hardware
from trainers.run.job import LocalContext
from trainers.run.joint import JointTraining
from trainers.run.preparation import define_experiment
from trainers.run.workspace import Workspace

# Between them, every part that runs in a step.
STEP_METHODS = ["joint", "ldam", "class-balanced+sam", "balanced-batch+etf+imbsam", "joint-paper"]
METHODS = [name for name, part in BUILT_IN.items() if part.settings.taxonomy == "fscil"]
ON_CIFAR = {"standard_dataset": "cifar100", "standard_split": True, "task_sizes": (60, *[5] * 8)}
CPU = Hardware(torch.device("cpu"))


@cache
def digits():
    return load_dataset("digits")


def make_job(
    data, method="joint", params=(), sessions="last", seed=1, split="validation", **choices
):
    """With spare validation unless asked otherwise, so that it has the dataset's real classes."""
    return Job.of(
        Recipe.parse(method, data.shared.to_params() | dict(params)),
        experiment=define_experiment(
            "anywhere",
            data,
            **{"epochs": 2, "backbone": "resnet8", "validation": "spare"} | choices,
        ),
        sessions=sessions,
        seed=seed,
        split=split,
        objective="gacc_last",
    )


def train(data, device="cpu", **options):
    """The result, and the progress reported on the way."""
    reports = []
    context = LocalContext(data, device, lambda job, progress: reports.append(progress))
    return context.run(make_job(data, **options)), reports


def joint_training(hardware, data=None, context=None, **options):
    data = data or digits()
    job = make_job(data, **options)
    run = CheckpointedRun(context or LocalContext(data, "cpu"))
    return JointTraining(Workspace(job, data, hardware, run))


def weights_after_two_epochs(device, method):
    """Ten steps each, at a rate small enough that rounding does not grow."""
    params = {"lr": 1e-3, "batch_size": 32} | ({"cmo.mix_prob": 0.5} if "paper" in method else {})
    joint = joint_training(Hardware.choose(device, "float32"), method=method, params=params)
    model, training = joint.set_up(2)
    for epoch in range(2):
        list(islice(training.steps(epoch), 10))
    return model.state_dict()


class Serving(LocalContext):
    """Answers every need with the same artifact."""

    def artifact(self, need):
        return self.memo["artifact"]
