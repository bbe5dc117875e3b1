"""Class names as a prior."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

import search
from spaces.errors import InputError
from spaces.experiment import NAME_PRIOR_NOTE
from tests.support.jobs import digits, make_job
from trainers.encoders.hub import HubBackbone
from trainers.encoders.published import find_published
from trainers.encoders.text_tower import PROMPT, TextReader, in_words
from trainers.run.job import LocalContext
from trainers.validation.name_prior import SHARE, NamePrior
from trainers.validation.session_data import SessionData


@pytest.fixture
def join(published):
    return f"{published('siglip')}+{published('timm-vit')}"


@pytest.fixture
def trusting(monkeypatch):
    """A random text tower would otherwise count for nothing."""
    monkeypatch.setattr("trainers.validation.name_prior.fit_scale", lambda *_: (1.0, 0.0))


@pytest.mark.parametrize("kind", ["clip", "siglip"])
@torch.no_grad()
def test_the_zero_shot_logits_are_the_librarys(published, kind):
    found, names = find_published(published(kind)), ["digit 1", "digit 2"]
    side, reader = found.view.side, TextReader(found)
    images = torch.randn(3, 3, side, side)
    architecture, model = found.load(side, with_weights=True)
    features = HubBackbone(model, architecture, side).eval()(images)
    ours = reader.logit_scale * F.normalize(features @ reader.projection) @ reader.vectors(names).T
    prompts = [PROMPT.format(name) for name in names]
    tokens = reader.tokenizer(prompts, padding="max_length", max_length=12, return_tensors="pt")
    theirs = reader.model(tokens["input_ids"], images).logits_per_image
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=0)


def test_names_count_as_far_as_they_fit_the_base_images():
    labels, axes = np.arange(400) % 8, torch.eye(8)
    features = axes[labels] + 0.1 * torch.randn(400, 8, generator=torch.manual_seed(0))
    tensors = {f"name {n}": axes[n] for n in range(8)}
    tensors |= {"projection": axes, "scale": torch.tensor(5.0), "reference": axes[0]}

    def scale(names):
        return float(NamePrior.fitted(tensors, names, features, labels).scale)

    assert scale("01234567") == pytest.approx(5 * SHARE)
    assert scale("12345670") < 0.01


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("n01532829", "house finch"),
        ("n00000000", "n00000000"),
        ("002.Laysan_Albatross", "laysan albatross"),
        ("3.5_inch_disk", "3.5 inch disk"),
    ],
)
def test_a_datasets_ids_are_read_as_words(name, words):
    assert in_words(name) == words


def test_a_learning_curve_has_the_prior_as_its_trials_value_does(join, trusting, monkeypatch):
    monkeypatch.setattr("trainers.validation.name_prior.SHARE", 1e6)
    job = make_job(digits(), "balanced-softmax", backbone=join, name_prior=True, epochs=2)
    job, reports = job.model_copy(update={"objective": "acc_last"}), []
    result = LocalContext(digits(), "cpu", lambda _, progress: reports.append(progress)).run(job)
    assert reports[-1].objective == pytest.approx(result.metrics["acc_last"])


def test_a_rehearsals_classes_keep_their_names():
    data = digits()
    real, orders = dict(zip(data.train.rows, data.train.labels, strict=True)), set()
    for seed in (1, 2, 3):
        experiment = make_job(data, validation="rehearsal", split_seed=seed).experiment
        rehearsal = SessionData(data, experiment, "validation")
        names = [rehearsal.class_names[label] for label in rehearsal.held_out.labels]
        assert names == [data.class_names[real[row]] for row in rehearsal.held_out.rows]
        orders.add(tuple(rehearsal.class_names))
    assert len(orders) > 1


def test_every_kind_of_method_has_the_prior_and_tunes_its_offset_with_it(
    join, trusting, monkeypatch
):
    monkeypatch.setattr("trainers.validation.name_prior.SHARE", 1e6)  # it outweighs all else
    data, choices = digits(), {"backbone": join, "name_prior": True, "epochs": 0}

    def result(method, params=(), **more):
        job = make_job(data, method, params, split="test", **choices, **more)
        return LocalContext(data, "cpu").run(job)

    plain = [result(method) for method in ("joint", "prototype", "whitened", "incremental-ridge")]
    plain.append(result("whitened", {"base_only": True}))
    assert len({tuple(each.predictions) for each in plain}) == 1
    tuned = [result("whitened+offset"), result("teen+offset", validation="shots")]
    assert all(abs(each.heads[0].offset) > 1000 for each in tuned)


@pytest.mark.parametrize(("kind", "options"), [("vit", {}), ("clip", {"finetune": "lora"})])
def test_it_needs_a_frozen_model_with_a_text_tower(published, kind, options):
    with pytest.raises(InputError, match="--name-prior needs a frozen CLIP or SigLIP"):
        search.run("joint", backbone=published(kind), name_prior=True, **options)


def test_a_model_without_its_tokenizer_is_refused(published):
    shutil.copytree(published("clip"), "clip", ignore=shutil.ignore_patterns("*token*"))
    with pytest.raises(InputError, match="tokenizer"):
        search.run("joint", backbone="clip", name_prior=True)


@pytest.mark.slow
def test_a_benchmark_has_it_in_all_rows_or_none_and_says_so(cli, join, folder, monkeypatch):
    asked = ("benchmark", "--dataset", folder, "--backbone", join, "--epochs", 0, "--seeds", 1)
    asked += ("--name", "named", "--methods")
    cli(*asked, "prototype,whitened+offset", "--name-prior", "--workers", 0)
    monkeypatch.setenv("SEARCH_CACHE", str(Path("other-machine").absolute()))
    assert cli("worker", "--study", "named", "--exit-when-idle").code == 0
    refused = cli(*asked, "teen")
    assert (refused.code, "name_prior" in refused.err.replace("-", "_")) == (2, True)

    assert (
        NAME_PRIOR_NOTE
        in cli("best", "named", "--recipe", "recipe.toml").err + cli("best", "named").out
    )
    assert cli("best", "named", "--json").json["experiment"]["name_prior"]
    assert cli("report", "named", "--out", "report").code == 0
    tables = [*Path("report").rglob("*.csv"), *Path("report").rglob("comparison.tex")]
    assert tables
    for file in (*tables, Path("report/index.html"), Path("recipe.toml")):
        assert "names are a prior" in file.read_text(), file
    again = json.loads(cli("run", "--config", "recipe.toml", "--json").out)
    assert (again["experiment"]["backbone"], again["protocol"]["name_prior"]) == (join, True)


@pytest.mark.slow
def test_a_saved_model_has_the_prior_and_reads_new_names(join, published, folder, trusting):
    import onnxruntime

    options = {"dataset": folder, "backbone": join, "epochs": 0, "name_prior": True}
    result = search.run("prototype+offset", save="model", **options)
    files, model = sorted(folder.glob("test/*/*")), search.load_model("model")
    right = [
        one.label == file.parent.name for one, file in zip(model.predict(files), files, strict=True)
    ]
    assert 100 * np.mean(right) == pytest.approx(result.metrics["acc_last"], abs=0.01)
    assert str(Path(published("siglip")).parent).encode() not in Path("model").read_bytes()

    shutil.copytree(files[0].parent, "more/another")
    for tower, cause in ((None, "give that folder"), (published("clip"), "is not the model")):
        with pytest.raises(InputError, match=cause):
            search.learn("model", "more", "grown", text_tower=tower)
    search.learn("model", "more", "grown", text_tower=published("siglip"))
    search.export("grown", "grown.onnx")
    grown, session = search.load_model("grown"), onnxruntime.InferenceSession("grown.onnx")
    pixels = np.stack([Image.open(file).convert("RGB") for file in files[:5]])
    exported, _, _ = session.run(None, {"images": pixels})
    assert exported.shape == (5, 9)
    np.testing.assert_allclose(exported, grown.probabilities(files[:5]), atol=2e-3)
