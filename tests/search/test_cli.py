"""The command line's promises that need no training."""

import subprocess
import sys
from collections import Counter
from pathlib import Path

import optuna
import pytest

import search
from search.execution import devices
from search.render.progress import Eta
from storage.database import Database
from storage.queue import Scope, claim
from tests.support.folders import swap
from tests.support.postgres import free_port

START = "start --taxonomy reweighting"
QUEUE = (*START.split(), "--workers", 0)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("start --taxonomy reweighing", "Unknown taxonomy 'reweighing'. Did you mean reweighting?"),
        ("start", "Give either --taxonomy"),
        (f"{START} --method etf", "Give either --taxonomy"),
        ("start --method joint-full", "cannot be searched on its own"),
        ("start --taxonomy all --trials 1", "at least 2 trials"),
        ("start --taxonomy all --trials-per-method 2501", "15006 trials, and the limit is 10000"),
        (f"{START} --name a/b", "no /"),
        (f"{START} --config missing.toml", "Cannot read missing.toml"),
        (f"{START} --dataset missing", "There is no dataset folder"),
        (f"{START} --trials 0", "trials cannot be 0"),
        (f"{START} --trials 10001", "less than or equal to 10000"),
        (f"{START} --trials many", "--trials"),
        (f"{START} --epochs 0", "epochs cannot be 0"),
        (f"{START} --seed -1", "seed cannot be -1"),
        (f"{START} --workers -1", "workers cannot be -1"),
        (f"{START} --device cuda", "needs a GPU, and PyTorch sees none"),
        (f"{START} --device cuda --workers 0", "needs a GPU"),
        (f"{START} --device tpu", "Unknown device 'tpu'"),
        (f"{START} --backbone vgg", "resnet20-narrow"),
        (f"{START} --objective aacc", "a trial trains only the last"),
        (f"{START} --set lr", "KEY=VALUE"),
        (f"{START} --set lr=1 --set lr=2", "two values"),
        (f"{START} --name=", "name needs 1 to 200"),
        (f"{START} --storage runs.db", "sqlite:///FILE"),
        (f"{START} --storage sqlite:///missing/runs.db", "There is no folder"),
        (f"{START} --storage postgres://me:s3cret@127.0.0.1:PORT/x", "Connection refused"),
        ("worker --storage postgres://me:s3cret@127.0.0.1:PORT/x", "Connection refused"),
        ("status --storage postgres://me:s3cret@127.0.0.1:PORT/x", "Connection refused"),
        ("status postgres://me:s3cret@127.0.0.1:PORT/x y", "unexpected extra argument"),
        ("worker postgres://me:s3cret@127.0.0.1:PORT/x", "me:***@"),
        ("worker --device cuda", "needs a GPU"),
        ("worker --slots 0", "slots cannot be 0"),
        ("best missing", "There are no studies in"),
        ("run --method softmax", "Unknown method 'softmax'"),
        ("run --method joint --device cuda", "needs a GPU"),
        ("dashboard --host 0.0.0.0", "SEARCH_DASHBOARD_PASSWORD"),
    ],
)
def test_a_mistake_gives_one_message_and_exit_2_and_leaves_nothing(
    cli, monkeypatch, command, cause
):
    monkeypatch.setattr(devices, "_count_gpus", lambda: 0)
    output = cli(*command.replace("PORT", str(free_port())).split())
    assert (output.code, output.out) == (2, "")
    (line,) = output.err.splitlines()
    assert cause in line
    assert "s3cret" not in line
    assert list(Path().iterdir()) == []


def test_a_wrong_password_is_reported_without_it(cli, postgres_url):
    output = cli("status", "--storage", postgres_url.replace("s3cret", "s3cret-wrong"))
    assert output.code == 2
    assert "password authentication failed" in output.err
    assert "s3cret" not in output.err


def test_the_same_name_with_other_settings_is_refused_naming_each_difference(cli, url):
    options = (*QUEUE, "--storage", url, "--trials", 3)
    assert cli(*options).code == cli(*options, "--epochs", 20).code == 0
    output = cli(*options, "--epochs", 7, "--seed", 2, "--set", "lr=0.5")
    assert output.code == 2
    for difference in ("epochs is 20 there and 7 here", "seed is 1 there and 2", "lr is not set"):
        assert difference in output.err
    assert [study.waiting for study in search.status(storage=url)] == [3]


def test_a_study_is_not_resumed_on_changed_images(cli, folder):
    assert cli(*QUEUE, "--dataset", folder).code == 0
    swap(folder / "train/one/00.png", folder / "train/two/00.png")
    assert "have changed since" in cli(*QUEUE, "--dataset", folder).err


def test_someone_elses_optuna_study_is_left_alone(cli, sqlite_url):
    theirs = optuna.create_study(study_name="mine", storage=sqlite_url)
    assert cli(*QUEUE, "--name", "mine", "--storage", sqlite_url).code == 2
    assert theirs.trials == search.status(storage=sqlite_url) == []


def test_users_text_stays_text(cli, url):
    name = "[bold]ü'; DROP TABLE--:smile:"
    assert name in cli(*QUEUE, "--name", name, "--trials", 1, "--storage", url).err
    assert name in cli("status", "--storage", url).out
    with Database(url) as db:
        for _ in ("baseline", "trial"):
            claim(db, "@host", Scope()).fail("=1+1 [red]", [])
    assert "=1+1 [red]" in cli("trials", name, "--storage", url).out
    assert ",'@host,'=1+1 [red]," in cli("trials", name, "--csv", "--storage", url).out


def test_an_unfinished_study_has_no_best_and_a_misspelt_one_gets_a_suggestion(cli):
    cli(*QUEUE, "--trials", 1)
    assert "no complete trial" in cli("best", "digits-reweighting").err
    assert "Did you mean digits-reweighting?" in cli("trials", "digit-reweighting").err


def test_an_all_search_needs_a_sound_test_set_from_the_start(cli, folder):
    (folder / "test/six/cut.png").write_bytes(b"")
    assert cli(*QUEUE, "--dataset", folder).code == 0
    output = cli("start", "--taxonomy", "all", "--workers", 0, "--dataset", folder)
    assert (output.code, len(search.status())) == (2, 1)
    assert "cut.png" in output.err


def test_one_method_can_be_searched_and_each_technique_given_its_own_trials(cli):
    assert "only 4 different trials" in cli("start", "--method", "etf", "--workers", 0).err
    assert [trial.method for trial in search.trials("digits-etf")] == ["etf"] * 4
    cli(*QUEUE, "--trials-per-method", 6)
    counts = Counter(trial.method for trial in search.trials("digits-reweighting"))
    assert counts == {"ldam": 6, "class-balanced": 6, "balanced-softmax": 6, "etf": 4}


def test_a_dry_run_lists_every_stage_with_its_cost_and_stores_nothing(cli):
    output = cli("start", "--taxonomy", "all", "--dry-run", "--device", "cpu")
    table = output.out.split("\n\n")[0]
    rows = {line.split()[0]: line.split()[1:] for line in table.splitlines()[2:]}
    assert {stage: row[:-1] for stage, row in rows.items()} == {
        "resampling": ["30", "33"],  # three generators serve ten trials
        "reweighting": ["30", "30"],
        "optimizer": ["30", "30"],
        "control": ["30", "30"],  # its first trial is the baseline
        "combination": ["30", "30"],
        "extended": ["30", "32"],  # with two generators
        "confirmation": ["30"],  # nine finalists, one of them with a generator
        "head": ["30", "0"],
        # On three seeds: the winner's three sessions, four rivals, and three rivals' rehearsals.
        "test": ["30"],
        "ablation": ["24"],  # two steps of it, and three of the ladder with their first stages
    }
    assert rows["optimizer"][-1] != "0:00:00"
    assert list(Path().iterdir()) == []


def test_status_without_a_database_is_empty_and_creates_none(cli):
    assert cli("status", "--json").json == []
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("command", ["--help", "status"])
def test_quick_commands_import_no_slow_library(cli, command):
    cli(*QUEUE, "--trials", 1)
    program = (
        f"import sys; from search.cli.commands import execute; assert execute([{command!r}]) == 0;"
        "slow = {'torch', 'optuna', 'sklearn', 'alembic', 'numpy'} & set(sys.modules);"
        "assert not slow, slow"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_the_eta_ignores_start_up_and_work_done_before_a_resume():
    eta = Eta()
    assert [eta.seconds_left(0.5, now) for now in (0, 30)] == [None, None]
    assert eta.seconds_left(0.6, 40) is None
    assert eta.seconds_left(0.7, 50) == pytest.approx(30)
