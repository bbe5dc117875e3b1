"""Names are shown as text, whatever they hold."""

import csv
import io
import logging
import os
import re
import shutil
import subprocess

from search.render import progress, terminal
from search.render.exports import as_csv
from search.render.table import Table
from tests.support.commands import SEARCH

NAME = "a\x1b[2J\x9b1m\x07\r\u202e\nForged"
SHOWN = r"a\x1b[2J\x9b1m\x07\r\u202e\nForged"


def is_plain(text):
    return text.replace("\n", "").isprintable() and not re.search("^Forged", text, re.MULTILINE)


def test_a_class_name_is_spelled_out_in_a_table_and_is_exact_in_json(cli, folder):
    shutil.rmtree(folder / "index_list")
    for part in ("train", "test"):
        (folder / part / "one").rename(folder / part / NAME)
    check = ("data", "check", folder, "--base-classes", 4)
    output = cli(*check)
    assert SHOWN in output.out
    assert is_plain(output.out + output.err)
    tidied = " ".join(NAME.split())  # as every class's name is
    assert tidied in [row["name"] for row in cli(*check, "--json").json["classes"]]


def test_an_error_keeps_its_own_lines_and_gains_none_from_a_path(cli):
    output = cli("predict", "model", NAME, "other")
    assert [SHOWN in line for line in output.err.splitlines()] == [True, False]
    assert is_plain(output.err)


def test_a_file_name_is_spelled_out_in_findings(cli, folder):
    (folder / "train/one" / f"{NAME}.png").write_text("no image")
    output = cli("data", "check", folder)
    assert SHOWN in output.out
    assert is_plain(output.out + output.err)


def test_a_log_record_is_spelled_out_for_the_users_own_handlers_too(caplog):
    terminal.log_to_terminal()
    logging.getLogger("search.data").warning("100%% of %s", NAME)
    assert caplog.messages == [f"100% of {SHOWN}"]


def test_a_progress_bar_spells_its_label_out(monkeypatch):
    screen = io.StringIO()
    console = type(terminal.stderr)(
        file=screen, force_terminal=True, force_interactive=True, width=200, markup=False
    )
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "stderr", console)
    with progress.ProgressDisplay() as display:
        display.update(NAME, 0.5)
    assert SHOWN in screen.getvalue()


def test_csv_keeps_line_breaks_and_tabs_and_spells_out_the_rest():
    text = as_csv(Table(["label"], [["a\n\tb\x1b"]]))
    assert list(csv.reader(io.StringIO(text))) == [["label"], ["a\n\tb\\x1b"]]


def test_a_study_may_be_named_in_any_script_and_any_locale_can_list_it(cli):
    name = "方法 می\u200cرود 👩\u200d🔬\xa0C:\\new"
    queue = ("start", "--taxonomy", "optimizer", "--trials", 1, "--workers", 0, "--name")
    assert SHOWN in cli(*queue, NAME).err
    assert cli(*queue, name).code == 0
    assert name in cli("status").out
    in_ascii = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert name.encode("ascii", "backslashreplace") in subprocess.check_output(
        [SEARCH, "status"], env=in_ascii
    )
