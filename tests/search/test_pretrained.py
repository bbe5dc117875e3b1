"""The commands on a pretrained backbone."""

import io
import json
import re
import shutil
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from huggingface_hub import constants
from PIL import Image
from rich.console import Console

import search
from spaces.experiment import Experiment
from spaces.shared import SharedSettings
from spaces.space import Space
from trainers.encoders.views import EvaluationView
from trainers.model.file import TrainedModel


def test_a_frozen_search_runs_on_a_worker_without_the_model_and_resumes(
    cli, published, folder, monkeypatch
):
    shutil.copytree(published("dinov2"), "net")
    start = ("start", "--taxonomy", "reweighting", "--dataset", folder, "--backbone", "net")
    start += ("--trials", 4, "--epochs", 2, "--name", "frozen")
    assert "pretrained, finetune none" in cli(*start, "--workers", 0).err
    Path("net").rename("away")
    monkeypatch.setenv("SEARCH_CACHE", str(Path("other-machine").absolute()))
    assert cli("worker", "--study", "frozen", "--exit-when-idle").code == 0
    assert [trial.state for trial in search.trials("frozen")] == ["COMPLETE"] * 4
    assert cli("best", "frozen", "--save", "model.safetensors").code == 0
    assert len(search.predict("model.safetensors", folder / "test")) > 8

    Path("away").rename("net")
    assert cli(*start).code == 0
    assert cli("best", "frozen", "--recipe", "recipe.toml").code == 0
    again = json.loads(cli("run", "--config", "recipe.toml", "--json").out)["experiment"]
    assert (again["finetune"], again["image_size"]) == ("none", 16)


def test_a_worker_leaves_shots_out_on_a_frozen_backbone(published, folder):
    options = {"dataset": folder, "backbone": published("dinov2"), "epochs": 0, "workers": 1}
    rows = search.benchmark(["prototype", "teen+offset"], seeds=[1], validation="shots", **options)
    assert [row.failed for row in rows] == [0, 0]


def test_a_default_benchmark_leaves_out_what_cannot_run_and_has_a_report(
    cli, published, folder, caplog
):
    asked = ("benchmark", "--dataset", folder, "--backbone", published("timm-cnn"), "--epochs", 1)
    said = cli(*asked, "--seeds", 1, "--name", "table")
    assert "left out: joint-paper, cec, fact, s3c, warp, savc, limit, yourself" in caplog.text
    assert "As for the first: cmo needs images" in caplog.text
    assert said.code == 0
    assert "once the images' features are computed" in " ".join(said.out.split())
    assert cli("report", "table", "--out", "report").code == 0
    assert cli("best", "table", "--row", "teen", "--save", "teen.safetensors").code == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("benchmark", "--methods", "teen,cec"), "cec needs images or a backbone to train"),
        (("benchmark", "--methods", "warp", "--finetune", "full"), "inside a built-in ResNet"),
        (("start", "--method", "fact", "--finetune", "lora"), "inside a built-in ResNet"),
        (("start", "--taxonomy", "all"), "Give --taxonomy extended"),
        (("start", "--method", "etf"), "etf needs images or a backbone to train"),
        (("run", "--method", "cmo"), "Give --finetune lora or full"),
    ],
)
def test_a_method_that_cannot_run_says_so_before_anything_is_queued(
    cli, published, arguments, cause
):
    refused = cli(*arguments, "--backbone", published("vit"))
    assert (refused.code, cause in refused.err) == (2, True)
    assert not [*Path().glob("*.db")]


def test_a_frozen_study_tries_only_the_techniques_that_work_on_features(published):
    search.start("resampling", name="drawn", backbone=published("vit"), trials=3, workers=0)
    assert {trial.method for trial in search.trials("drawn")} == {"balanced-batch"}


def test_a_dry_run_counts_the_features_that_are_not_there_yet(published, folder, monkeypatch):
    monkeypatch.setenv("SEARCH_CACHE", str(Path("cache").absolute()))
    monkeypatch.setattr("trainers.run.probe._time", lambda steps: 1.0)
    asked = {"dataset": folder, "backbone": published("vit"), "epochs": 1}

    def seconds():
        return search.run("joint", dry_run=True, **asked).stages[0].seconds

    before = seconds()
    assert not Path("cache/features").exists()
    search.run("joint", **asked)
    assert before > seconds() + 4  # over 128 images, in batches of 32


def test_a_dry_run_times_only_a_few_large_images_on_the_cpu(published, folder, monkeypatch):
    monkeypatch.setenv("SEARCH_CACHE", str(Path("cache").absolute()))
    asked = {"dataset": folder, "backbone": published("resnet"), "precision": "float32"}
    with patch("trainers.encoders.frozen.EvaluationView", wraps=EvaluationView) as view:
        search.run("joint", dry_run=True, image_size=160, device="cpu", **asked)
    assert {len(call.args[0]) for call in view.call_args_list} == {8}


def test_a_study_of_shared_settings_draws_the_rates_that_its_solver_reads():
    defaults = SharedSettings(solver="adamw", adamw_lr=1e-4).to_params()
    space = Space(dataset_defaults=defaults, fixed={}, changes={})
    ranges = space.searched([], with_shared=True)
    assert ranges.keys() == {"adamw_lr", "adamw_decay", "batch_size", "class_counts"}
    tuned = Experiment.model_construct(weights="any", finetune="lora", flip=False)
    assert str(space.extended_ranges(tuned)["adamw_lr"]) == "2e-05 to 0.0004, log"


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "finetune"), [("dinov2", "none"), ("timm-cnn", "lora")])
def test_a_model_learns_and_exports(published, folder, kind, finetune):
    import onnxruntime

    choices = {"backbone": published(kind), "finetune": finetune, "epochs": 1}
    search.run("teen", dataset=folder, save="model.safetensors", **choices)
    own = sorted((folder / "test").iterdir())[0]
    shutil.copytree(own, "more/another")
    search.learn("model.safetensors", "more", "grown.safetensors")
    search.export("grown.safetensors", "grown.onnx")
    found = search.predict("grown.safetensors", own)
    pixels = np.stack([Image.open(one.path).convert("RGB") for one in found])
    exported, _, _ = onnxruntime.InferenceSession("grown.onnx").run(None, {"images": pixels})
    assert exported.shape[1] == 9
    np.testing.assert_allclose(exported.max(axis=1), [one.score for one in found], atol=2e-3)


def test_weights_too_large_for_one_onnx_file_go_into_a_second(cli, published, folder, monkeypatch):
    import onnxruntime

    monkeypatch.setattr("torch.onnx._internal.exporter._onnx_program._LARGE_MODEL_THRESHOLD", 0)
    search.run(
        "prototype",
        dataset=folder,
        backbone=published("resnet"),
        epochs=0,
        precision="float32",
        save="model",
    )
    Path("out").mkdir()
    assert "out/big.onnx.data" in cli("export", "model", "--onnx", "out/big.onnx").err
    assert sorted(file.name for file in Path("out").iterdir()) == ["big.onnx", "big.onnx.data"]
    assert b".search-" not in Path("out/big.onnx").read_bytes()
    model, files = search.load_model("model"), sorted(folder.glob("test/*/*"))[:3]
    session = onnxruntime.InferenceSession("out/big.onnx")
    pixels = np.stack([Image.open(file).convert("RGB") for file in files])
    exported, _, _ = session.run(None, {"images": pixels})
    np.testing.assert_allclose(exported, model.probabilities(files), atol=1e-3)

    Path("out/big.onnx").unlink()
    assert "big.onnx.data exists" in cli("export", "model", "--onnx", "out/big.onnx").err
    assert not Path("out/big.onnx").exists()


def test_features_show_as_a_bar_while_they_are_computed(published, folder, monkeypatch):
    monkeypatch.setenv("SEARCH_CACHE", str(Path("cache").absolute()))
    monkeypatch.setattr("trainers.runtime.progress.LINE_SECONDS", 0)
    screen = Console(file=io.StringIO(), force_terminal=True, force_interactive=True, width=120)
    monkeypatch.setattr("search.render.progress.stderr", screen)
    search.run("prototype", dataset=folder, backbone=published("vit"), epochs=0)
    assert re.search(r"features for 32 of \d+ images .*━.* \d+%", screen.file.getvalue())


def test_studies_and_models_record_the_commit_and_no_job_does(published, folder, monkeypatch):
    repository = Path("hub/models--maker--net").absolute()
    (repository / "refs").mkdir(parents=True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(repository.parent))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)

    def publish(commit):
        shutil.copytree(published("vit"), repository / "snapshots" / commit)
        (repository / "refs/main").write_text(commit)

    first, second = 40 * "a", 40 * "b"
    asked = {"dataset": folder, "backbone": "maker/net", "seeds": 1, "epochs": 0, "workers": 1}
    publish(first)
    search.benchmark("prototype", name="b", **asked)
    publish(second)  # as after a change to its card
    search.benchmark("prototype", name="b", **asked)
    assert search.benchmark("prototype", name="c", dry_run=True, **asked).reused
    search.save_model("b", "of study")
    search.run("prototype", dataset=folder, backbone="maker/net", epochs=0, save="of run")
    search.fit(folder, backbone="maker/net", save="of fit", time="1s", workers=1)
    for file, commit in {"of study": first, "of run": second, "of fit": second}.items():
        assert TrainedModel.load(Path(file), "cpu").card.commits == {"maker/net": commit}
