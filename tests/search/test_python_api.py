"""What only Python has: keyword arguments, callbacks, notebooks."""

import json
import logging
import subprocess
import sys
import threading
from dataclasses import asdict
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pytest
import torch

import search
from search.cli.commands import app
from search.execution.worker import Worker
from tests.support import PATIENCE, ROOT
from tests.support.scripted import merit, run_all, work_off

IN_PYTHON = {"list": "list_parts", "check": "check_method"}


def test_every_command_is_a_function():
    commands = [command.name or command.callback.__name__ for command in app.registered_commands]
    assert {IN_PYTHON.get(name, name) for name in commands} <= set(search.__all__)


def test_arguments_override_a_file_and_come_in_the_forms_that_people_have():
    Path("e.toml").write_text('taxonomy = "all"\nepochs = 7\nworkers = 0\n[set]\nlr = 0.2')
    search.start(method="ldam", config=Path("e.toml"), trials=np.int64(2), settings={"ldam.drw": 0})
    assert [(t.params["lr"], t.params["ldam.drw"]) for t in search.trials("digits-ldam")] == [
        (0.2, False)
    ] * 2
    rows = search.benchmark("joint, teen", config="e.toml", seeds=range(2), epochs=np.array([1, 2]))
    assert [(row.label, row.epochs) for row in rows] == [
        ("joint", 1),
        ("teen", 1),
        ("joint", 2),
        ("teen", 2),
    ]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"trails": 3}, TypeError, "trails"),
        ({"epochs": True}, search.InputError, "epochs cannot be True"),
        ({"validation": "spair"}, search.InputError, "'spare', 'rehearsal' or 'shots'"),
        ({"on_trial": "print"}, search.InputError, "on_trial cannot be 'print'"),
        ({"dataset": Path("digits")}, search.InputError, "no dataset folder"),
    ],
)
def test_a_wrong_argument_is_named(options, error, message):
    with pytest.raises(error, match=message):
        search.start("reweighting", **options)
    assert list(Path().iterdir()) == []


def test_the_records_are_what_the_commands_print(cli):
    run_all(lambda job, recipe: merit(recipe), trials=2, head=False)
    rows = search.benchmark("teen", seeds=[1, 2], workers=0)
    assert rows[0].seeds == ()
    work_off(lambda job, recipe: 50)
    for name in ("s", "digits-benchmark"):
        assert json.loads(json.dumps(asdict(search.best(name)))) == cli("best", name, "--json").json
    assert isinstance(search.best("s").verdict, search.Verdict)
    assert search.best("digits-benchmark").benchmark[0].metrics["acc_last"] == search.Estimate(
        mean=50, interval=(50, 50), seeds=2
    )


@pytest.mark.slow
def test_the_callback_sees_each_trial_once_even_if_it_stops_the_study(monkeypatch):
    seen, train = [], Worker._train

    def slower_than_the_callback(worker, attempt):
        if attempt.claim.number == 2:
            worker.stop.wait()
        return train(worker, attempt)

    def note(trial, curve):
        seen.append((trial.number, trial.state, curve[-1:], threading.current_thread()))
        if len(seen) == 1:
            raise KeyError

    options = {"name": "s", "trials": 3, "epochs": 2, "workers": 1, "on_trial": note}
    options["settings"] = {"ldam.scale": 1e39}
    monkeypatch.setattr(Worker, "_train", slower_than_the_callback)
    with pytest.raises(KeyError):
        search.start("reweighting", **options)
    monkeypatch.setattr(Worker, "_train", train)
    assert search.status("s")[0].running == 0
    missed = search.status("s")[0].complete
    search.start("reweighting", **options)
    search.start("reweighting", **options)
    here, (_, *complete) = threading.current_thread(), search.trials("s")
    later = [(trial.number, "COMPLETE", [(2, trial.value)], here) for trial in complete[missed:]]
    assert seen == [(0, "FAIL", [], here), *later]
    assert later


def test_training_here_leaves_the_callers_threads_and_random_numbers_alone(capfd, monkeypatch):
    monkeypatch.setattr(torch.cuda, "manual_seed_all", lambda _: pytest.fail("A GPU is reseeded."))
    torch.set_num_threads(2)
    logging.getLogger("search").setLevel(logging.WARNING)
    try:
        before = torch.random.get_rng_state()
        assert search.run("teen", epochs=1).hardware["threads"] == 1
        assert (torch.get_num_threads(), torch.random.get_rng_state().equal(before)) == (2, True)
    finally:
        torch.set_num_threads(1)
        logging.getLogger("search").setLevel(logging.INFO)
    assert capfd.readouterr() == ("", "")


def test_a_run_can_be_costed(seconds_per_image):
    seconds_per_image(0.001)
    short, long = (search.run("teen", epochs=epochs, dry_run=True) for epochs in (1, 1000))
    assert (short.trainings, long.seconds > 10 * short.seconds > 0) == (2, True)


@pytest.mark.slow
def test_a_notebook_shows_bars_and_finished_trials_and_nothing_of_optunas():
    code = f"""
import search, sys
sys.path.append({str(ROOT)!r})
from tests.support.studies import train_once_progress_is_shown
train_once_progress_is_shown(setattr)
search.start("reweighting", trials=1, epochs=1, workers=1)
"""
    updates = []

    class Watching(nbclient.NotebookClient):
        def process_message(self, message, *rest):
            if message["msg_type"] == "update_display_data":
                updates.append(message["content"]["data"]["text/html"])
            return super().process_message(message, *rest)

    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    text = "".join(
        output.get("text", "")
        for output in Watching(notebook, startup_timeout=PATIENCE).execute().cells[0].outputs
    )
    assert "trial 0 (ldam): harmonic" in text
    assert ("no-name" in text, "\x1b" in text) == (False, False)
    assert any("<progress" in update and "0 of 1 trials" in update for update in updates)


def test_python_m_search_imports_nothing_from_the_current_folder():
    # The standard library itself tries to import the last two, which exist only elsewhere.
    for name in ("spaces", "storage", "trainers", "org", "msvcrt"):
        Path(f"{name}.py").write_text("raise SystemExit('imported from the folder')")
    result = subprocess.run(
        [sys.executable, "-m", "search", "list", "etf"], capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert "etf.bn_affine" in result.stdout
