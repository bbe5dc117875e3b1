"""A full disk and Ctrl-C."""

import io
import os
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import search
from search.api.files import write_whole, write_with_private
from tests.support.commands import SEARCH
from tests.support.disks import room_for
from tests.support.scripted import work_off


@contextmanager
def full_at(name):
    """Fill the disk as this output is written. The database and the captured output have room."""
    draft = search.api.files._draft

    def limited(file, *rest):
        with room_for(10 if file.name == name else resource.RLIM_INFINITY):
            return draft(file, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("search.api.files._draft", limited)
        yield


def contents(folder):
    return {file: file.is_file() and file.read_bytes() for file in Path(folder).rglob("*")}


def test_a_report_appears_whole_or_leaves_its_folder_as_it_was(cli):
    search.start("reweighting", name="first", trials=1, workers=0)
    search.start("optimizer", name="second", trials=1, workers=0)
    with full_at("all.tex"):
        failed = cli("report", "first", "--out", "new/out")
    assert failed.code == 2
    assert "Cannot write new/out/tables/all.tex: File too large." in failed.err
    assert not Path("new").exists()

    Path("new/out/tables").mkdir(parents=True)
    Path("new/out/tables/.search-0.partial").touch()  # as a killed report leaves it
    assert cli("report", "first", "--out", "new/out").code == 0
    Path("new/out/figures").mkdir(exist_ok=True)
    Path("new/out/figures/tsne.png").touch()
    before = contents("new")
    with full_at("all.tex"):
        assert cli("report", "second", "--out", "new/out").code == 2
    assert contents("new") == before
    assert cli("report", "second", "--out", "new/out").code == 0
    assert "<h1>second</h1>" in Path("new/out/index.html").read_text()
    assert not Path("new/out/figures/tsne.png").exists()


@pytest.mark.parametrize("name", ["recipe.toml", "model"])
def test_a_full_disk_does_not_block_saving_a_recipe_and_a_model_again(cli, name):
    search.start("reweighting", name="s", trials=1, epochs=1, backbone="resnet8", workers=0)
    work_off(lambda job, recipe: 50)
    Path("out").mkdir()
    save = ("best", "s", "--recipe", "out/recipe.toml", "--save", "out/model", "--device", "cpu")
    with full_at(name):
        assert f"Cannot write out/{name}: File too large." in cli(*save).err
    assert {file.name for file in Path("out").iterdir()} <= {"recipe.toml"} - {name}
    assert cli(*save).code == 0
    assert {file.name for file in Path("out").iterdir()} == {"recipe.toml", "model"}


@pytest.mark.parametrize("name", ["model", "private"])
def test_a_full_disk_leaves_neither_a_model_nor_its_private_file_alone(name):
    with full_at(name), pytest.raises(search.InputError, match=f"Cannot write {name}"):
        write_with_private(Path("model"), bytes(99), [Path("private")], bytes(99))
    assert contents(".") == {}


def test_a_file_can_have_the_longest_name_and_needs_no_links(monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    write_whole(file := Path("m" * 255), b"whole")
    assert contents(".") == {file: b"whole"}


@pytest.mark.parametrize("form", [[], ["--csv"], ["--json"]])
def test_results_that_do_not_fit_on_the_disk_are_an_error(cli, monkeypatch, form):
    search.start("reweighting", name="s", trials=1, workers=0)
    with io.FileIO("/dev/full", "w") as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", io.TextIOWrapper(full))
        failed = cli("trials", "s", *form)
    assert failed.code == 2
    assert "No space left on device. The output there is incomplete." in failed.err


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_the_command_names_the_file_that_its_output_goes_to(monkeypatch, unbuffered):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # they would be cut off too
    with Path("out.txt").open("w") as file, room_for(5):
        done = subprocess.run([SEARCH, "--version"], stdout=file, stderr=subprocess.PIPE, text=True)
    cause = f"Cannot write {Path.cwd()}/out.txt: File too large. The output there is incomplete."
    assert (done.returncode, done.stderr) == (2, f"Error: {cause}\n")


def test_ctrl_c_at_a_question_deletes_nothing(cli, monkeypatch):
    class Interrupted(io.StringIO):
        def isatty(self):
            return True

        def readline(self, *_):
            raise KeyboardInterrupt

    search.start("reweighting", name="s", trials=1, workers=0)
    monkeypatch.setattr(sys, "stdin", Interrupted())
    assert cli("delete", "s").code == 130
    assert len(search.status()) == 1


def run_python(program):
    done = subprocess.run(
        [sys.executable, "-c", program],
        capture_output=True,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize("library", ["lazy_loader", "typer"])
def test_ctrl_c_during_start_up_is_quiet(library):
    program = f"""
import signal, sys
def interrupt(event, about):
    if event == "import" and about[0] == {library!r}:
        signal.raise_signal(signal.SIGINT)
sys.addaudithook(interrupt)
sys.argv[1:] = ["status"]
from search.cli import main
main()
"""
    assert run_python(program) == (130, "", "")


STOPPED = """
import atexit, signal, sys, time
from search.cli import stopping
stopping.GRACE_SECONDS = 10**6
def ctrl_c(*_):
    signal.raise_signal(signal.SIGINT)
class Finalised:
    __del__ = ctrl_c
def command():
    try:
        {}
    finally:
        ctrl_c(), ctrl_c()
        atexit.register(ctrl_c)
        print("handed back")
sys.exit(stopping.run_until_stopped(command, [signal.SIGINT]))
"""


@pytest.mark.parametrize(
    ("work", "said"),
    [
        ("ctrl_c()", "handed back\n"),
        ("Finalised(); time.sleep(10**6)", "handed back\n"),
        (
            "type('Wraps', (), {'a': type('Error', (), {'__set_name__': ctrl_c})()})",
            "handed back\n",
        ),
        ("import interrupted", ""),
        ("stopping.GRACE_SECONDS = 0; ctrl_c()", ""),
    ],
    ids=["quick", "in a finaliser", "as another error", "in an import", "again much later"],
)
def test_three_ctrl_cs_are_quiet_and_only_a_late_one_cuts_the_handing_back_short(work, said):
    Path("interrupted.py").write_text("import signal; signal.raise_signal(signal.SIGINT)")
    assert run_python(STOPPED.format(work)) == (130, said, "")
