"""Jobs that have every built-in part between them, taken through a model's life on any device."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from spaces.jobs import CrossValidation, HeadTrial
from spaces.recipe import Recipe
from spaces.stored_recipe import StoredRecipe
from tests.support.jobs import METHODS, digits, make_job
from trainers.data.sessions import as_one_task
from trainers.encoders.views import EvaluationView
from trainers.engine.loop import class_scores
from trainers.model.file import TrainedModel
from trainers.model.learning import learn_classes
from trainers.run.conformance import RecordingContext
from trainers.run.fit import fitted_model
from trainers.run.job import LocalContext, run_job, train_model
from trainers.run.preparation import define_experiment

BRIEF = {
    "s3c.session_steps": 1,
    "warp.session_steps": 1,
    "cec.queries": 2,
    "cec.ways": 2,
    "cmo.mix_prob": 1,
    "deepsmote.latent_dim": 8,
    "yourself.batch_draws": 30,
    "yourself.rectifier_epochs": 20,  # two, at this budget
}
FROM_SCRATCH = [
    ("joint-paper", {}),
    ("deepsmote+ldam+class-mean", {"solver": "adamw"}),
    ("balanced-batch+etf+sam", {"solver": "muon"}),
    *((method, {}) for method in METHODS if method != "teen"),
    ("teen+offset", {}),
    ("ldam+imbsam", {"turns": 0.5, "mixing": 0.5, "projector": 8, "contrast": 0.1}),
    ("whitened+offset", {"base_only": True, "whitened.turned": True, "averaging": 0.9}),
    ("prototype+ridge", {"turns": 0.5, "projector": 8, "resizing": 0.7, "freezing": 0.4}),
    ("best-head", {"best-head.any_way_up": True}),
]
PRETRAINED = [
    ("none", "dinov2", "class-balanced+best-head+offset"),
    ("none", "clip", "crt"),
    ("none", "timm-cnn", "incremental-ridge"),
    ("lora", "vit", "tau-norm"),
    ("lora", "resnet", "teen"),
    ("full", "timm-vit", "logit-adjust"),
]
FITS = [("none", "whitened"), ("lora", "ridge")]


def cases(names, rows):
    ids = ["-".join(own for own in row if isinstance(own, str)) for row in rows]
    return pytest.mark.parametrize(names, rows, ids=ids)


@cache
def few_digits(each=8):
    """So few of each class that an epoch is one batch."""
    whole = digits()
    labels = whole.train.labels
    few = np.concatenate([np.flatnonzero(labels == label)[:each] for label in np.unique(labels)])
    test = whole.read_test().take(np.arange(30))
    return replace(
        whole,
        train=whole.train.take(few),
        listed=whole.listed[few],
        read_test=lambda: test,
        task_sizes=(6, 4),
    )


def brief_job(method, params=(), **choices):
    own = Recipe.parse(method, {}).all_params()
    brief = {key: value for key, value in BRIEF.items() if key in own}
    return make_job(few_digits(), method, brief | dict(params), **{"split": "test"} | choices)


def live_through(job, device, memo):
    """Train, resume, restore, save, load and learn. `memo` shares first stages between jobs."""
    data, job = few_digits(), job.model_copy(update={"keep_weights": True})
    context = RecordingContext(data, device, memo=memo)
    result, model = train_model(job, data, device, context)
    expected = scores(model)
    if context.kept:
        resuming = LocalContext(data, device, memo=memo, checkpoint=context.kept[0][1])
        assert_alike(scores(train_model(job, data, device, resuming)[1]), expected)
    if not job.recipe().fits_on_features():
        restored = train_model(job, data, device, context, result.artifact)[1]
        assert_alike(scores(restored), expected)
    loaded = reloaded(model, device)
    if job.recipe().part("fscil"):
        learn_a_class(loaded)


def try_a_head(device):
    body = brief_job("joint", epochs=1)
    trial = HeadTrial.of(
        Recipe.parse("ridge", {}),
        experiment=body.experiment,
        finalists=[StoredRecipe.of(body.recipe())],
        seeds=[1],
        rehearsal_draws=[1],
        objective=body.objective,
    )
    assert LocalContext(few_digits(), device).run(trial).folds


def fit(backbone, finetune, head, device):
    data = as_one_task(few_digits())
    choices = {"backbone": backbone, "finetune": finetune, "epochs": int(finetune != "none")}
    choices["precision"] = "float32"  # the second device has no autocast
    experiment = define_experiment(
        "anywhere", data, one_task=True, validation="cross-validation", **choices
    )
    job = CrossValidation.of(Recipe.parse(head, {}), experiment=experiment, seed=1)
    context = LocalContext(data, device)
    for need in job.needs():
        context.artifact(need)
    calibration = run_job(job, data, device, context).calibration
    model = fitted_model(job, calibration, data, device, context)
    learn_a_class(replace(reloaded(model, device), known=model.known))


def scores(model):
    view = EvaluationView(few_digits().read_test(), model.preprocessing)
    return class_scores(model.network, view).cpu()


def assert_alike(actual, expected):
    """A real GPU does not repeat itself exactly."""
    torch.testing.assert_close(actual, expected, atol=1e-2, rtol=1e-2)


def reloaded(model, device):
    Path("model").write_bytes(model.to_bytes())
    there, here = (TrainedModel.load(Path("model"), own) for own in (device, "cpu"))
    assert there.preprocessing.device == torch.device(device)
    assert_alike(scores(there), scores(here))
    assert_alike(scores(there), scores(model))
    return there


def learn_a_class(model):
    files = [f"{number}.png" for number in range(2)]
    for file, pixels in zip(files, few_digits().read_test().pixels, strict=False):
        Image.fromarray(255 - pixels).save(file)
    assert scores(learn_classes(model, {"inverted": files}).model).shape[1] == 11
