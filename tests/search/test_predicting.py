"""`search predict` streams its rows, and a bad file loses no others."""

import csv
import io
import json
import os
import pickle
import pty
import shutil
import subprocess
from pathlib import Path

import pytest

import search
from tests.support import ROOT
from tests.support.folders import write_noise
from trainers.model import inference

MODEL = ROOT / "tests/releases/0002/teen.safetensors"
BAD = ("inbox/a.jpg", "inbox/loop.png", "inbox/z.jpg")
PATHS_IN = {
    "--csv": lambda out: [row["path"] for row in csv.DictReader(io.StringIO(out))],
    "--json": lambda out: [row["path"] for row in json.loads(out)],
    "--top=2": lambda out: [line.split()[0] for line in out.splitlines()[2:]],
}


@pytest.fixture
def sound(monkeypatch):
    monkeypatch.setattr(inference, "BATCH", 4)
    files = sorted(map(str, write_noise(".", {"inbox": 10}).glob("inbox/*")))
    Path(BAD[0]).touch()
    Path(BAD[1]).symlink_to("loop.png")
    Path(BAD[2]).write_bytes(Path(files[0]).read_bytes()[:60])
    return files


@pytest.mark.parametrize("form", PATHS_IN)
def test_every_sound_image_gets_its_row_and_every_bad_path_is_named(cli, sound, form):
    Path("empty").mkdir()
    command = ("predict", MODEL, "absent.png", "empty", "inbox", form)
    failed, skipping = cli(*command), cli(*command, "--skip-bad")
    assert (failed.code, skipping.code) == (2, 0)
    assert PATHS_IN[form](failed.out) == PATHS_IN[form](skipping.out) == sound
    assert all(path in failed.err for path in (*BAD, "absent.png", "empty"))
    assert PATHS_IN[form](cli("predict", MODEL, BAD[0], form, "--skip-bad").out) == []


@pytest.mark.parametrize("form", PATHS_IN)
def test_rows_are_out_before_later_images_are_read(cli, sound, capfd, monkeypatch, form):
    decode, so_far = inference.decode, []

    def interrupted(source, *how):
        if source == sound[8]:
            so_far.append(capfd.readouterr().out)
            raise KeyboardInterrupt
        return decode(source, *how)

    monkeypatch.setattr(inference, "decode", interrupted)
    rest = cli("predict", MODEL, *sound, form).out
    assert sound[7] in so_far[0]
    assert PATHS_IN[form](so_far[0] + rest) == sound[:8]


def test_a_folder_that_cannot_be_listed_loses_no_other(sound, monkeypatch):
    scandir = os.scandir

    def refusing(folder):  # permissions would not stop root
        if str(folder).endswith("locked"):
            raise PermissionError(13, "Permission denied")
        return scandir(folder)

    Path("inbox/locked").mkdir()
    with monkeypatch.context() as patch, pytest.raises(search.UnreadableImages) as raised:  # noqa: PT012
        patch.setattr(os, "scandir", refusing)
        search.predict(MODEL, "inbox")
    error = pickle.loads(pickle.dumps(raised.value))  # as from a pool of processes
    assert sorted(error.problems) == sorted([*BAD, "inbox/locked"])
    assert [found.path for found in error.result] == sound


def test_a_loaded_model_loses_no_finished_work(sound):
    model = search.load_model(MODEL)
    with pytest.raises(search.UnreadableImages, match="number 0") as raised:
        model.predict([b"", *sound])
    assert raised.value.result == model.predict([b"", *sound], skip_bad=True)
    assert [len(batch) for batch in model.predict_batches(sound)] == [4, 4, 2]


def test_evaluate_names_every_bad_file_and_scores_the_others(cli, sound):
    os.renames("inbox", f"unseen/{search.load_model(MODEL).class_names[0]}")
    failed = cli("evaluate", MODEL, "unseen", "--json")
    assert (failed.code, json.loads(failed.out)["images"]) == (2, 10)
    assert all(Path(path).name in failed.err for path in BAD)


@pytest.mark.slow
def test_rows_reach_a_pipe_under_a_progress_bar_and_closing_it_is_no_crash(launch):
    write_noise(".", {"inbox": 1})
    for number in range(1500):  # more than a pipe holds
        os.link("inbox/inbox1_00.png", f"inbox/{number:0100}.png")
    screen, terminal = pty.openpty()
    streams = {"stdout": subprocess.PIPE, "stderr": terminal, "env": os.environ | {"TERM": "xterm"}}
    process = launch("predict", MODEL, "inbox", "--csv", **streams)
    assert process.stdout.readline() == b"path,label,score\r\n"
    process.stdout.close()
    assert process.wait() == 1
    assert b"Error" not in os.read(screen, 2**16)
    os.close(screen)
    os.close(terminal)


def test_an_archive_gives_the_labels_of_its_folder_under_its_own_name():
    expected = search.predict(MODEL, write_noise("inbox", {"a": 2, "b": 1}))
    shutil.make_archive("inbox", "zip", "inbox")
    found = search.predict(MODEL, "inbox.zip")
    assert [(p.path.replace("inbox.zip/", "inbox/"), p.top) for p in found] == [
        (p.path, p.top) for p in expected
    ]
    assert found[0].path.startswith("inbox.zip/a/")
