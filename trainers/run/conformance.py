"""What every method must do, checked in seconds on a few digits."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import safetensors.torch
import torch

from spaces.jobs import AnyJob, Job, Need
from spaces.ranges import Value
from spaces.recipe import Recipe
from trainers.data.dataset import Dataset
from trainers.data.digits import load_digits
from trainers.encoders.views import EvaluationView
from trainers.model.file import TrainedModel
from trainers.run.job import LocalContext, run_job, train_model
from trainers.run.preparation import define_experiment
from trainers.runtime.results import Progress, Result

IMAGES_PER_CLASS, EPOCHS, BATCH_SIZE = 12, 2, 32


@dataclass
class RecordingContext(LocalContext):
    """Keeps the checkpoint of each of its own job's epochs."""

    kept: list[tuple[Progress, bytes]] = field(default_factory=list)

    def epoch_done(self, progress: Progress, checkpoint: Callable[[], bytes]) -> None:
        self.kept.append((progress, checkpoint()))

    def artifact(self, need: Need) -> bytes | None:
        return LocalContext(self.dataset, self.device, memo=self.memo).artifact(need)


def tiny_digits() -> Dataset:
    digits = load_digits()
    labels = digits.train.labels
    few = (
        np.array([np.sum(labels[:i] == label) for i, label in enumerate(labels)]) < IMAGES_PER_CLASS
    )
    test = digits.read_test().take(np.arange(80))
    return replace(
        digits, train=digits.train.take(few), listed=digits.listed[few], read_test=lambda: test
    )


def timeless(result: Result) -> Result:
    """Return the result without its times, which leaves what must repeat exactly."""
    tensors = safetensors.torch.load(result.artifact) if result.artifact else {}
    weights = safetensors.torch.save({k: t for k, t in tensors.items() if k != "seconds"})
    return replace(result, train_seconds=0, update_seconds=0, artifact=weights, without_model=None)


def check_method(method: str, params: Mapping[str, Value]) -> Iterator[tuple[str, bool]]:
    """Yield each property that a method must have, and whether it holds."""
    data = tiny_digits()
    job = Job.of(
        Recipe.parse(method, {"batch_size": BATCH_SIZE, **params}),
        experiment=define_experiment("digits", data, epochs=EPOCHS),
        sessions="last",
        seed=1,
        split="test",
        objective="gacc_last",
        keep_weights=True,
    )
    context = RecordingContext(data, "cpu")
    result, model = train_model(job, data, "cpu", context)

    def weights(result: Result) -> object:
        tensors = safetensors.torch.load(result.artifact or b"")
        return safetensors.torch.save({k: t for k, t in tensors.items() if k.startswith("session")})

    def rerun(
        job: AnyJob, data: Dataset, checkpoint: bytes | None = None
    ) -> tuple[Result, RecordingContext]:
        recording = RecordingContext(data, "cpu", memo=context.memo, checkpoint=checkpoint)
        return run_job(job, data, "cpu", recording), recording

    def resumes(job: AnyJob, whole: Result, kept: list[tuple[Progress, bytes]]) -> bool:
        middle = kept[(len(kept) - 1) // 2][1] if kept else None
        return timeless(rerun(job, data, middle)[0]) == timeless(whole)

    torch.default_generator.manual_seed(2)  # whatever ran before must not matter
    np.random.seed(2)
    stages = [(need, *rerun(need, data)) for need in job.needs() if need.kind != "weights"]
    again = rerun(job, data)[0]
    same_stages = all(
        timeless(run).artifact == timeless(replace(run, artifact=context.artifact(need))).artifact
        for need, run, _ in stages
    )
    yield "The same seed gives the same model", same_stages and timeless(again) == timeless(result)
    stages_resume = all(resumes(need, run, recording.kept) for need, run, recording in stages)
    job_resumes = resumes(job, result, context.kept)
    yield "An interrupted run resumes to the same model", job_resumes and stages_resume

    test = data.read_test()
    relabelled = replace(data, read_test=lambda: test.labelled(np.roll(test.labels, 1)))
    blind = rerun(job, relabelled)[0]
    yield (
        "Test labels change nothing",
        (weights(blind), blind.predictions) == (weights(result), result.predictions),
    )

    images = next(iter(EvaluationView(test, model.preprocessing)))
    with torch.no_grad(), TemporaryDirectory() as folder:
        together = model.network.eval()(images)
        alone = torch.cat([model.network(image[None]) for image in images[:4]])
        file = Path(folder, "model.safetensors")
        file.write_bytes(model.to_bytes())
        reloaded = TrainedModel.load(file, "cpu").network(images)
    yield (
        "An image's scores do not depend on its batch",
        torch.allclose(alone, together[:4], atol=1e-3),
    )
    yield "A saved model gives the same scores", torch.equal(reloaded, together)
