"""`search data check`, and a user's own folder from the command line."""

import json
import os
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch

import search
from search.api.files import write_whole
from storage.database import Database
from storage.studies import find_study, list_jobs, read_artifact
from tests.support.folders import without_lists
from trainers.data.groups import SEEN_IN_TRAINING
from trainers.encoders.backbones import new_backbone

pytestmark = pytest.mark.slow

SMALL = ("--backbone", "resnet8", "--epochs", 1)


def test_check_names_every_problem_at_once(cli, folder):
    without_lists(folder)
    (folder / "train/one/03.png").write_bytes(b"")
    (folder / "test/two/04.png").write_text("<html>")
    (folder / "train/empty").mkdir()
    (folder / "train/six/camera.NEF").write_bytes(b"")
    (folder / "train/one/.DS_Store").write_bytes(b"")
    (folder / "test/zero").rename(folder / "test/nought")
    shutil.copy(folder / "train/one/00.png", folder / "test/one/leak.png")
    shutil.copy(folder / "train/one/01.png", folder / "train/two/twin.png")
    output = cli("data", "check", folder, "--json")
    report = json.loads(output.out)
    assert {(p["severity"], p["kind"], Path(p["path"]).name) for p in report["problems"]} == {
        ("error", "unreadable", "03.png"),
        ("error", "unreadable", "04.png"),
        ("error", "empty class", "empty"),
        ("warning", "untested class", "zero"),
        ("error", "missing class", "nought"),
        ("warning", "unsupported format", "camera.NEF"),
        ("warning", "two labels", "twin.png"),
    }
    assert (output.code, report["ok"], report["sessions"][1]) == (2, False, ["four", "six"])
    assert report["skipped"] == {"hidden files and folders": 1, SEEN_IN_TRAINING: 1}
    assert "leak.png is the same image as" in cli("data", "check", folder, "--groups", "none").out


def test_check_warns_of_images_that_are_not_used_as_their_folders_say(cli, folder):
    without_lists(folder)
    (folder / "test").rename(folder / "extra")
    (folder / "train/one/Test").mkdir()
    (folder / "train/one/00.png").rename(folder / "train/one/Test/00.png")
    shutil.copytree(folder / "train/six", folder / "train/six/@eaDir")
    shutil.copy(folder / "train/four/00.png", folder / "train/four/00 (1).png")
    report = cli("data", "check", folder, "--json").json
    assert {(p["kind"], Path(p["path"]).name) for p in report["problems"]} == {
        ("unused folder", "extra"),
    }
    assert any("not for training: 1, such as" in note for note in report["notes"])
    assert (report["classes"][-2]["train"], report["classes"][-2]["groups"]) == (6, 5)
    assert "A copy can flatter" in cli("data", "check", folder, "--groups", "none").out
    assert report["classes"][-1]["train"] == 5


def test_a_run_that_can_have_no_estimate_still_gives_its_scores(cli, folder):
    without_lists(folder)
    Path("few").mkdir()
    for name in ("one", "two", "six"):
        (folder / "train" / name).rename(f"few/{name}")
    output = cli("run", "--method", "prototype", "--dataset", "few", *SMALL, "--json")
    assert (output.json["estimate"], output.json["metrics"]["base_acc"] > 0) == (None, True)
    assert "needs at least 3 base classes" in output.err


def test_a_class_name_that_is_not_utf8_loses_no_model(cli, folder):
    classes = without_lists(folder) / "train"
    (classes / "one").rename(classes / os.fsdecode("café".encode("latin-1")))
    run = ("run", "--method", "prototype", "--dataset", classes, *SMALL, "--save", "model")
    assert cli(*run).code == 0
    for form in (["--json"], ["--csv"], []):
        assert "xe9" in cli("predict", "model", classes, *form).out
        assert "xe9" in cli("data", "check", classes, *set(form) - {"--csv"}).out


def test_a_file_that_appears_while_a_model_trains_is_kept_and_so_is_the_model():
    Path("model").write_bytes(b"another run's")
    with pytest.raises(search.InputError, match="appeared meanwhile"):
        write_whole(Path("model"), b"ours")
    assert sorted(map(Path.read_bytes, Path().iterdir())) == [b"another run's", b"ours"]


def test_a_damaged_image_stops_the_start_and_a_skipped_shot_is_said(cli, folder, caplog):
    (folder / "train/six/02.png").write_bytes(b"")
    start = ("start", "--taxonomy", "optimizer", "--trials", 1, "--dataset", folder, *SMALL)
    refused = cli(*start)
    assert (refused.code, search.status()) == (2, [])
    assert "six/02.png" in refused.err
    skipping = cli(*start, "--skip-bad", "--no-flip", "--shots", 3, "--split-seed", 7)
    assert skipping.code == 0
    assert "six/02.png: it is empty, damaged or not an image. Its new class has one" in caplog.text
    assert "With shots 3, split seed 7" in skipping.out

    cli("best", "images-optimizer", "--recipe", "best.toml")
    again = cli("run", "--config", "best.toml", "--sessions", "last", "--json").json["experiment"]
    assert again == cli("best", "images-optimizer", "--json").json["experiment"]
    assert again["flip"] is False


def test_new_classes_without_test_images_are_unmeasured_and_get_a_rehearsal_estimate(cli, folder):
    classes = without_lists(folder) / "train"
    run = cli("run", "--method", "ldam", "--dataset", classes, *SMALL, "--json").json
    assert [run["metrics"][name] for name in ("inc_acc", "acc_last", "gacc")] == [None] * 3
    assert run["metrics"]["base_acc"] is not None
    assert run["estimate"]["validation"] == "rehearsal"
    assert run["estimate"]["metrics"]["inc_acc"] is not None

    whole = ("--taxonomy", "all", "--trials", 2, "--no-head", "--set", "deepsmote.gen_epochs=1")
    shown = " ".join(cli("start", *whole, "--dataset", classes, *SMALL).out.split())
    assert "accuracy is unmeasured" in shown
    assert "on the base classes that stand in for new ones" in shown
    assert "is better" not in shown
    assert search.best("train-all").split == "validation"


@pytest.fixture
def weights():
    tensors = {f"module.{k}": t for k, t in new_backbone("resnet8").state_dict().items()}
    torch.save({"state_dict": tensors | {"module.fc.weight": torch.ones(3)}}, "start.pth")
    return tensors


def test_pretrained_weights_reach_a_worker_through_the_database(cli, weights, monkeypatch):
    queue = ("start", "--method", "balanced-softmax", "--name", "s", "--trials", 1, "--workers", 0)
    assert "pretrained" in cli(*queue, *SMALL, "--weights", "start.pth").err
    assert "do not fit resnet18" in cli(*queue, "--weights", "start.pth").err
    Path("start.pth").unlink()
    monkeypatch.setenv("SEARCH_CACHE", "another machine's")
    assert cli("worker", "--device", "cpu", "--slots", 1, "--exit-when-idle").code == 0
    assert search.trials("s")[0].params["lr"] == 0.01
    with Database() as db:
        stored = read_artifact(db, list_jobs(db, find_study(db, "s"))[0].id)
    assert safetensors.torch.load(stored)["conv1.weight"].equal(weights["module.conv1.weight"])
    assert search.status()[0].complete == 1


def test_without_epochs_the_backbone_stays_as_loaded_whatever_the_seed(cli, weights):
    run = ("run", "--backbone", "resnet8", "--weights", "start.pth", "--epochs", 0, "--json")
    first, second = (cli(*run, "--method", "class-mean", "--seed", s).json for s in (1, 2))
    assert first["sessions"][-1] == second["sessions"][-1]
    assert "would stay random" in cli(*run, "--method", "joint").err


@pytest.mark.parametrize("name", ["notes.pth", "notes.safetensors"])
def test_a_file_that_holds_no_weights_is_refused(cli, name):
    assert "no weights file" in cli("run", "--method", "joint", "--weights", name).err
    Path(name).write_text("my notes")
    assert "not a state dict" in cli("run", "--method", "joint", "--weights", name).err
