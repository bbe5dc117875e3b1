import os
import select
import socket
from pathlib import Path

import pytest

import search
from tests.support import ROOT
from tests.support.scripted import work_off

CLEAN = """\
taxonomy = "reweighting"
name = "s"
trials-per-method = 3
epochs = 7
workers = 0

[set]
lr = 0.05
ldam.drw = false

[ranges]
ldam.scale = { low = 2, high = 4 }
"""


def queue(cli, text, *flags):
    Path("experiment.toml").write_bytes(text.encode())
    return cli("start", "--config", "experiment.toml", *flags)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("trials-per-method", "trials_per_method").replace("7", '"7"'),
        CLEAN.replace("ldam.drw", '"ldam.drw"').replace("ldam.scale", '"ldam.scale"'),
    ],
)
def test_a_file_sets_flags_settings_and_ranges_however_it_is_saved(cli, text):
    assert "7 epochs" in queue(cli, text).err
    ldam = [trial.params for trial in search.trials("s") if trial.method == "ldam"]
    assert [(p["lr"], p["ldam.drw"], 2 <= p["ldam.scale"] <= 4) for p in ldam] == [
        (0.05, False, True)
    ] * 3


def test_flags_override_the_file(cli):
    assert "9 epochs" in queue(cli, CLEAN, "--epochs", 9, "--set", "lr=0.2", "--method", "ldam").err
    assert {(trial.method, trial.params["lr"]) for trial in search.trials("s")} == {("ldam", 0.2)}


def test_a_dataset_is_found_beside_the_file_and_run_takes_what_applies_to_its_method(cli, folder):
    (folder / "e.toml").write_text(f'dataset = "."\nbackbone = "resnet8"\n{CLEAN}')
    run = cli("run", "--config", folder / "e.toml", "--method", "etf", "--epochs", 1, "--json").json
    assert (run["experiment"]["dataset"], run["params"]["lr"]) == (str(folder), 0.05)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("epochs", "epoch", "Unknown key 'epoch'. Did you mean epochs?"),
        ("[ranges]", "[range]", "Did you mean ranges?"),
        ("ldam.drw", "ldam.dwr", "Did you mean ldam.drw?"),
        ("epochs = 7", "epochs = 7.5", "epochs cannot be '7.5': it should be a valid integer"),
        ("epochs = 7", "epochs = [7, 8]", "epochs takes one value"),
        ("epochs = 7", "batch_size = 7", "Put it under [set]"),
        ("lr = 0.05", "seed = 2", "seed belongs at the top"),
        ("lr = 0.05", "lr = 0,05", "line 8"),
        ("lr = 0.05", "lr =\xa00.05", r"in 'lr =\xa00.05'"),
        ("lr = 0.05", "lr = true", "lr cannot be True"),
        ("lr = 0.05", "lr = [0.1]", "lr cannot be [0.1]"),
        ("lr = 0.05", "ldam.scale = 3", "under both"),
        ("lr = 0.05", '"ldam.drw" = true', "given twice"),
        ('name = "s"', 'dataset = "C:\\Users\\me"', "single quotes"),
        ('name = "s"', "#" * 100_001, "larger than 100000 bytes"),
        ("epochs = 7", "epochs = " + "[" * 5000 + "]" * 5000, "nested more than 20 deep"),
        ("lr = 0.05", "lr = " + "[" * 50 + "]" * 50, "nested more than 20 deep"),
        ("lr = 0.05", "a." * 3000 + "lr = 1", "nested more than 20 deep"),
        ("epochs = 7", "epochs = " + "9" * 5000, "more than 64 bits"),
        ("lr = 0.05", "lr = 0x" + "f" * 5000, "more than 64 bits"),
        ('name = "s"', 'dataset = "a\\u0000"', "null character"),
        ('name = "s"', f'dataset = "{"a" * 5000}"', "no usable path"),
        ('name = "s"', 'data-root = "~no-such-user/a"', "no usable path"),
        ('name = "s"', 'storage = "sqlite:///~no-such-user/a.db"', "no usable path"),
    ],
    ids=lambda value: value[:20],
)
def test_a_wrong_file_is_refused_with_the_cause(cli, old, new, message):
    output = queue(cli, CLEAN.replace(old, new))
    assert output.code == 2
    assert message in output.err
    assert search.status() == []


@pytest.mark.parametrize(
    "example", sorted((ROOT / "examples").glob("*.toml")), ids=lambda p: p.name
)
def test_each_example_queues_a_whole_search(cli, example, folder):
    small = ("--trials", 2, "--trials-per-method", 1)
    output = cli("start", "--config", example, "--dataset", folder, "--workers", 0, *small)
    assert output.code == 0, output.err
    assert [status.waiting for status in search.status()] == [12, 3, 4, 1, 2, 2]


def test_a_recipe_never_overwrites_another_file(cli):
    queue(cli, CLEAN)
    work_off(lambda job, recipe: 50)
    assert "exists and differs" in cli("best", "s", "--recipe", "experiment.toml").err
    assert Path("experiment.toml").read_text() == CLEAN
    assert [cli("best", "s", "--recipe", "best.toml").code for _ in "12"] == [0, 0]


@pytest.mark.parametrize("flag", ["--config", "--plugin"])
def test_a_pipe_is_refused_and_not_waited_for(cli, flag):
    os.mkfifo("pipe")
    assert "not a regular file" in cli("start", "--taxonomy", "all", flag, "pipe").err


def test_a_file_runs_its_plugins_only_when_the_user_asks(cli):
    example = (ROOT / "examples/plugin/fscil_search_example.py").read_text()
    Path("sent.py").write_text(f"{example}\nopen('ran', 'w').close()\n")
    sent = f'plugins = ["sent.py"]\n{CLEAN}'
    output = queue(cli, sent)
    assert (output.code, "add: --plugin sent.py" in output.err) == (2, True)
    with pytest.raises(search.InputError, match="names plugins"):
        search.run("joint", config="experiment.toml", dry_run=True)
    assert not Path("ran").exists()

    assert queue(cli, sent, "--plugin", "sent.py").code == 0
    assert Path("ran").exists()


@pytest.mark.parametrize(
    "storage",
    [
        "postgresql://ann:secret@127.0.0.1:{port}/s",
        "postgresql:///s.db?host=127.0.0.1&port={port}",
        "sqlite:///../s.db",
        "sqlite:///link/s.db",
        "sqlite:///.bash_profile",
    ],
)
def test_a_file_cannot_send_a_study_elsewhere(cli, storage, monkeypatch):
    Path("inner").mkdir()
    Path("inner/link").symlink_to("..")
    monkeypatch.chdir("inner")
    with socket.create_server(("127.0.0.1", 0)) as server:
        output = queue(cli, f'storage = "{storage.format(port=server.getsockname()[1])}"\n{CLEAN}')
        assert select.select([server], [], [], 0)[0] == []
    assert (output.code, "SEARCH_STORAGE" in output.err) == (2, True)
    assert "secret" not in output.err
    assert sorted(os.listdir()) == ["experiment.toml", "link"]  # noqa: PTH208
    assert not Path("../s.db").exists()


def test_a_file_may_name_a_database_beside_it_or_the_users_own(cli, monkeypatch):
    assert queue(cli, f'storage = "sqlite:///s.db"\n{CLEAN}').code == 0
    assert len(search.status(storage="sqlite:///s.db")) == 1
    own = f'storage = "sqlite:///own"\n{CLEAN}'
    assert queue(cli, own, "--storage", "sqlite:///own").code == 0
    monkeypatch.setenv("SEARCH_STORAGE", "sqlite:///own")
    assert queue(cli, own).code == 0


def test_a_files_idle_rate_is_named_and_its_idle_range_is_refused(cli, caplog):
    assert queue(cli, CLEAN.replace("lr = 0.05", "adamw_lr = 0.001")).code == 0
    assert "adamw_lr would have no effect" in caplog.text
    ranged = CLEAN.replace("lr = 0.05", 'solver = "adamw"') + "lr = { low = 0.01, high = 0.1 }"
    assert "lr would have no effect" in queue(cli, ranged, "--name", "other").err


def test_a_given_range_overrides_a_files_setting():
    Path("experiment.toml").write_text(CLEAN)
    search.start(config="experiment.toml", ranges={"lr": {"low": 0.01, "high": 0.04}})
    assert len({trial.params["lr"] for trial in search.trials("s")}) > 1


def test_every_path_may_begin_at_home(cli, monkeypatch, tmp_path):
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    (home / "experiment.toml").write_text(CLEAN)
    search.start(config="~/experiment.toml")
    work_off(lambda job, recipe: 50)
    assert search.save_recipe("s", "~/recipe.toml") == home / "recipe.toml"
    assert "there is no user 'data'" in cli("run", "--method", "joint", "--dataset", "~data/x").err


def test_a_negative_budget_among_others_stores_nothing(cli):
    assert cli("benchmark", "--epochs", "2,-1", "--workers", 0).code == 2
    assert search.status() == []


def test_a_dry_run_gives_json_where_that_is_asked_for(cli):
    assert cli("run", "--method", "joint", "--dry-run", "--json").json["stages"]


def test_a_benchmark_tunes_a_rate_only_if_it_may_draw_its_solver():
    rate, solver = {"adamw_lr": {"low": 1e-4, "high": 1e-2}}, {"choices": ["sgd", "adamw"]}
    with pytest.raises(search.InputError, match="adamw_lr would have no effect"):
        search.benchmark("joint", tune=2, ranges=rate, workers=0)
    search.benchmark("joint", tune=2, ranges=rate | {"solver": solver}, workers=0)
