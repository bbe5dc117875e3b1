"""A study keeps to the files that it started with, and does not trust its cache."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import search
from search.planning import fits
from tests.support.folders import without_lists, write_noise

pytestmark = pytest.mark.slow

WORK = ("worker", "--device", "cpu", "--slots", 1, "--exit-when-idle")


@pytest.fixture
def fit(published, monkeypatch):
    monkeypatch.setenv("SEARCH_CACHE", str(Path("cache").absolute()))
    write_noise("p", dict.fromkeys("abc", 4))
    usual = {"backbone": published("timm-vit"), "time": "0.001s", "workers": 1}
    return lambda **options: search.fit("p", **usual | options)


def grow(root):
    write_noise(root, {"a": 1, "new class": 3})
    Path(root, "still empty").mkdir()
    Path(root, "b/half copied.png").write_bytes(b"\x89PNG")


def test_a_fit_keeps_to_its_photos_on_any_machine_and_a_new_one_takes_all(cli, fit, monkeypatch):
    real = fits.say_findings
    with monkeypatch.context() as patch:  # the first ones arrive while it times the backbone
        patch.setattr(fits, "say_findings", lambda data: (real(data), write_noise("p", {"b": 1})))
        fit(workers=0)
    grow("p")
    Path("elsewhere").mkdir()
    Path("p").rename("elsewhere/p")
    monkeypatch.setenv("SEARCH_CACHE", str(Path("another machine's").absolute()))
    assert cli(*WORK, "--data-root", "elsewhere").code == 0
    Path("elsewhere/p").rename("p")
    search.save_model("p-fit", "first")
    assert list(search.load_model("first").class_names) == ["a", "b", "c"]

    shutil.rmtree("p/still empty")
    Path("p/b/half copied.png").unlink()
    again = fit(save="second")
    assert (again.study, len(again.classes)) == ("p-fit-2", 4)


def test_a_listed_photo_that_is_changed_or_removed_is_named(cli, fit):
    fit()
    shutil.copy("p/a/a4_00.png", "p/b/b4_01.png")
    assert "b4_01.png has changed" in cli("best", "p-fit", "--save", "again").err
    Path("p/a/a4_02.png").unlink()
    refusal = cli("best", "p-fit", "--save", "again")
    assert "a4_02.png has been removed, and 1 more differ" in refusal.err


@pytest.mark.parametrize("has_test_folder", [True, False])
def test_a_benchmark_keeps_to_its_training_and_test_images(cli, folder, has_test_folder):
    without_lists(folder)
    if not has_test_folder:
        (folder / "test").rename("test")
    options = {"dataset": folder, "backbone": "resnet8", "epochs": 1, "seeds": [1], "workers": 0}
    search.benchmark("prototype", name="b", **options)
    if not has_test_folder:
        Path("test").rename(folder / "test")
    write_noise(folder, {"train/one": 1, "test/one": 2, "test/unknown": 1})
    assert cli(*WORK).code == 0
    assert {trial.state for trial in search.trials("b")} == {"COMPLETE"}
    assert cli("best", "b", "--save", "model").code == 0


def test_a_damaged_feature_cache_gives_the_same_model(fit):
    fit()
    file = Path("cache/features/cache.db")
    sound = file.read_bytes()
    for start in (0, len(sound) - 300):
        file.write_bytes(sound[:start] + bytes(200) + sound[start + 200 :])
        search.save_model("p-fit", f"again{start}")
        assert Path(f"again{start}").read_bytes() == Path("model.safetensors").read_bytes()


def test_a_cache_that_takes_no_features_fails_no_trial(cli, fit):
    fit(workers=0)
    Path("cache/features").write_text("in the way")
    refusal = cli(*WORK)
    assert "cache/features" in refusal.err
    assert "Traceback" not in refusal.err
    assert {trial.state for trial in search.trials("p-fit")} == {"WAITING"}


def test_the_cache_command_needs_no_torch():
    code = "import search, sys; search.cache(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
