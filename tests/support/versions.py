"""Tiny trainings of every built-in part, and the numbers that each version of it gives.

Stored results are reused by job key, and a key knows a part's code only by its version. After
raising a version, or adding a part or a setting, update the pins:

    python -m tests.support.versions

A pin holds every setting of its job, so a changed default changes nothing here.
"""

import json
import re
import sys
from functools import cache
from unittest.mock import patch

import numpy as np
import torch
import torch.nn.functional as F

from spaces import registry
from spaces.jobs import Job
from spaces.recipe import STANDARD, Recipe
from tests.support import ROOT
from trainers.data.dataset import Dataset, Images
from trainers.encoders.views import EvaluationView
from trainers.engine.loop import class_scores
from trainers.run.job import LocalContext, train_model
from trainers.run.preparation import define_experiment

PIN_FILE = ROOT / "tests/trainers/versions.json"
COMMAND = "python -m tests.support.versions"
# Processors differ by about 1e-5, and by 7e-4 where DeepSMOTE rounds its images to bytes.
TOLERANCE, WIDER_TOLERANCES = 1e-3, {"deepsmote": 5e-3}
TASK_SIZES, IMAGES_PER_CLASS, SHOTS, SIDE = (4, 2, 2), 9, 3, 8


@cache
def patterns():
    """Noisy colour patterns without symmetry, so that every flip, crop and colour change counts."""
    rng, classes = np.random.default_rng(0), sum(TASK_SIZES)
    templates = rng.integers(160, size=(classes, SIDE, SIDE, 3))

    def draw(labels):
        noise = rng.integers(96, size=(len(labels), SIDE, SIDE, 3))
        return Images.of((templates[labels] + noise).astype(np.uint8), labels)

    train = draw(np.repeat(np.arange(classes), IMAGES_PER_CLASS))
    test = draw(np.arange(classes))
    is_shot = np.arange(len(train)) % IMAGES_PER_CLASS < SHOTS
    listed = is_shot | (train.labels < TASK_SIZES[0])
    return Dataset(tuple(map(str, range(classes))), TASK_SIZES, train, listed, lambda: test, {})


def read_pins(file=PIN_FILE):
    return json.loads(file.read_text())


def case_names(pins):
    """Each built-in part, and the variants that the file adds, such as `joint: muon`."""
    return list(dict.fromkeys([STANDARD, *registry.BUILT_IN, *pins["cases"]]))


def method_of(name):
    return name.partition(":")[0]


def version_of(name):
    part = registry.BUILT_IN.get(method_of(name))
    return [registry.SHARED_VERSION, part.version if part else 1]


def given_settings(pins, name):
    return pins["shared"] | pins["cases"].get(name, {}).get("settings", {})


def unpinned_settings(pins, name):
    """Return the settings that would take today's defaults, with those defaults."""
    given = given_settings(pins, name)
    every = Recipe.parse(method_of(name), given).all_params()
    return {key: value for key, value in every.items() if key not in given}


def smooth_relu(inputs, inplace=False):
    """At ReLU's corner, another processor's rounding can switch a gradient on or off.

    One such switch moves the scores by up to a fifth, which no useful tolerance would cover.
    """
    return F.softplus(inputs, beta=20)


def smooth_leaky_relu(inputs, slope, inplace=False):
    return smooth_relu(inputs).lerp(inputs, slope)


@patch.multiple(F, relu=smooth_relu, leaky_relu=smooth_leaky_relu)
def train(pins, name):
    """Return the last loss of each job that trains, and the model's scores of two test images."""
    data, last_losses = patterns(), {}
    choices = pins["experiment"] | pins["cases"].get(name, {}).get("experiment", {})
    job = Job.of(
        Recipe.parse(method_of(name), given_settings(pins, name)),
        experiment=define_experiment("patterns", data, **choices),
        sessions="last",
        seed=1,
        split="test",
        objective="gacc_last",
    )

    def record(running, progress):
        last_losses[(running or job).model_dump_json()] = progress.loss

    _, model = train_model(job, data, "cpu", LocalContext(data, "cpu", record))
    base_and_new = data.read_test().take(np.array([0, -1]))
    scores = class_scores(model.network, EvaluationView(base_and_new, model.preprocessing))
    return {"losses": list(last_losses.values()), "scores": scores.flatten().tolist()}


def distance(pin, numbers):
    """Return the largest difference, as a share of the loss or of the scores' range."""
    if any(len(pin[kind]) != len(numbers[kind]) for kind in ("losses", "scores")):
        return np.inf
    losses, scores = (np.abs(np.subtract(pin[k], numbers[k])) for k in ("losses", "scores"))
    return np.max([*losses / np.abs(pin["losses"]), *scores / np.ptp(pin["scores"])])


def check(pins, name):
    """Say what is wrong with this case's pin, if anything is."""
    pin, version = pins["cases"].get(name, {}), version_of(name)
    if pin.get("version") != version:
        return f"{name} has no pin for (SHARED_VERSION, its version) = {version}. Run: {COMMAND}"
    if change := _change(name, pin, train(pins, name)):
        return change
    if unpinned := unpinned_settings(pins, name):
        return f"The pin of {name} lacks the settings {', '.join(unpinned)}. Run: {COMMAND}"
    return None


def update(file=PIN_FILE, names=()):
    """Pin new parts, versions and settings. If other numbers changed, say so and write nothing."""
    pins, refusals = read_pins(file), []
    pins["shared"] |= unpinned_settings(pins, STANDARD)
    for name in names or case_names(pins):
        pin, version = pins["cases"].setdefault(name, {}), version_of(name)
        pin["settings"] = pin.get("settings", {}) | unpinned_settings(pins, name)
        numbers = train(pins, name)
        if "version" not in pin or version > pin["version"]:
            pin["version"] = version
            pin |= {kind: [float(f"{n:.6g}") for n in numbers[kind]] for kind in numbers}
        elif version < pin["version"]:
            refusals.append(f"The version of {name} fell from {pin['version']} to {version}.")
        elif change := _change(name, pin, numbers):
            refusals.append(change)
    if not refusals:
        text = json.dumps(pins, indent=1)
        file.write_text(re.sub(r"\[[^\[\]]*\]", lambda row: "".join(row[0].split()), text) + "\n")
    return refusals


def _change(name, pin, numbers):
    moved = distance(pin, numbers)
    if moved <= WIDER_TOLERANCES.get(name, TOLERANCE):
        return None
    part = method_of(name)
    remedy = "SHARED_VERSION"
    if part in registry.BUILT_IN:
        remedy = f"the version of {part} (or SHARED_VERSION, if shared code changed)"
    return (
        f"{name} trains differently (its numbers moved by {moved:.2%}) under the same version, so "
        f"stored results of the old code would be reused as the new code's. Undo the change, or "
        f"raise {remedy} in spaces/registry.py and run: {COMMAND}"
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    sys.exit("\n".join(update()) or None)
