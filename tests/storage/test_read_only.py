"""SQLite files in a folder that cannot be written to, read by a process that truly cannot."""

import gzip
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import search
from tests.support import ROOT, require_program
from tests.support.releases import holds, restore

pytestmark = pytest.mark.slow

READER = """
import contextlib, io, json, sys, types, wsgiref.util
from search.cli.commands import execute
from search.render import dashboard

def list_studies(app, **_):
    environ = {"PATH_INFO": "/api/studies"}
    wsgiref.util.setup_testing_defaults(environ)
    return types.SimpleNamespace(run=lambda: print(b"".join(app(environ, lambda *_: 0)).decode()))

dashboard.create_server = list_studies
outputs = {}
for command in sys.argv[1:]:
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(out):
        outputs[command] = execute(command.split()), out.getvalue()
print(json.dumps(outputs))
"""
OLDEST, NEWEST = (ROOT / "tests/releases" / name for name in ("0001", "0002-2"))
SHOWN = {"status": "status", "trials": "trials finished", "best": "best finished"}
WRITERS = ("delete finished", "cancel queued", "retry queued", "worker --device cpu")


def as_released(release, file):
    restore(release / "sqlite.sql.gz", f"sqlite:///{file}")
    with closing(sqlite3.connect(file)) as connection:
        connection.execute("PRAGMA journal_mode=WAL")


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    """Run all the commands in one process, whose start takes longer than they do."""
    folder, own = tmp_path_factory.mktemp("archive"), tmp_path_factory.mktemp("reader")
    as_released(OLDEST, folder / "old.db")
    as_released(NEWEST, folder / "new.db")
    search.start(
        "optimizer", name="queued", trials=1, workers=0, storage=f"sqlite:///{folder}/new.db"
    )
    shutil.copy(folder / "new.db", folder / "live.db")
    (folder / "new.db.host").write_text("the machine that it was copied from")

    commands = [(c, file) for c in SHOWN.values() for file in ("old", "new")]
    commands = [(f"{c} --json", file) for c, file in commands]
    commands += [("dashboard --port 0", "old"), ("dashboard --port 0", "new")]
    commands += [("report finished --out report", "old"), ("status", "live"), ("status", "crashed")]
    commands += [(command, "new") for command in WRITERS]
    lines = [f"{command} --storage sqlite:///{folder}/{file}.db" for command, file in commands]
    # Root may write anywhere, until it gives that power up.
    drop = ["--bounding-set=-dac_override", "--inh-caps=-dac_override"]
    powerless = [require_program("setpriv"), *drop] if os.geteuid() == 0 else []

    with closing(sqlite3.connect(folder / "live.db", isolation_level=None)) as writer:
        writer.execute("UPDATE search_studies SET name = 'in-the-log' WHERE name = 'unfinished'")
        for ending in ("db", "db-wal"):
            shutil.copy(folder / f"live.{ending}", folder / f"crashed.{ending}")
        files = {file: file.stat().st_mtime_ns for file in folder.iterdir()}
        for path in (*files, folder):
            path.chmod(0o555)
        try:
            done = subprocess.run(
                [*powerless, sys.executable, "-c", READER, *lines],
                cwd=own,
                env=os.environ | {"TMPDIR": str(own)},
                capture_output=True,
                text=True,
            )
            assert {file: file.stat().st_mtime_ns for file in folder.iterdir()} == files
        finally:
            folder.chmod(0o755)
    assert done.returncode == 0, done.stderr
    assert not list(Path(own).glob("fscil-search-*"))
    return dict(zip(commands, json.loads(done.stdout).values(), strict=True))


@pytest.mark.parametrize(("file", "release"), [("old", OLDEST), ("new", NEWEST)])
def test_a_read_only_file_of_any_schema_shows_what_it_showed(outputs, file, release):
    shown = json.loads(gzip.decompress((release / "sqlite.json.gz").read_bytes()))
    for name, command in SHOWN.items():
        code, text = outputs[f"{command} --json", file]
        assert code == 0, text
        found, expected = json.loads(text), shown[name]
        if name == "status":  # an upgrade stops what is unfinished
            found, expected = ([s for s in each if s["finished"]] for each in (found, expected))
        assert holds(found, expected)
    assert '"finished/control"' in outputs["dashboard --port 0", file][1]


def test_a_report_is_written_from_a_read_only_file(outputs):
    assert "The winner is " in outputs["report finished --out report", "old"][1]


@pytest.mark.parametrize("file", ["live", "crashed"])
def test_changes_that_are_still_in_the_log_are_read(outputs, file):
    assert "in-the-log" in outputs["status", file][1]


def test_whatever_would_write_says_that_the_file_is_read_only(outputs):
    for command in WRITERS:
        code, text = outputs[command, "new"]
        assert (code, "is read-only" in text, "copy the file" in text) == (2, True, True), text
