"""Unpacking a benchmark's archive."""

import io
import tarfile
import zipfile
from multiprocessing import get_context
from pathlib import Path

import pytest

import search
from spaces.errors import InputError
from trainers.data import archives
from trainers.data.standard.copies import Archive, SearchPaths, downloads


@pytest.fixture(autouse=True)
def _as_in_python_3_11_2(monkeypatch, tmp_path):
    """Its tarfile takes no `filter`, and without one it writes wherever a member says."""
    monkeypatch.setenv("SEARCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.delattr(tarfile.TarFile, "extractall")
    monkeypatch.delattr(tarfile.TarFile, "extract")


def unpacked(*members):
    with tarfile.open("set.tgz", "w:gz") as tar:
        for name, kind, link in [("./set/a", tarfile.REGTYPE, ""), *members]:
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.size = kind, link, 0 if link else 2
            tar.addfile(member, io.BytesIO(b"ok"))
    places = SearchPaths([Path()], may_download=False)
    return places.obtain(["set"], lambda folder: (folder / "a").is_file(), [Archive("set.tgz")])


def test_an_archive_unpacks_as_plain_files():
    folder = unpacked(
        ("set/soft", tarfile.SYMTYPE, "a"),
        ("set/hard", tarfile.LNKTYPE, "./set/a"),
        ("/set/rooted", tarfile.REGTYPE, ""),
    )
    found = {file.name: (file.read_bytes(), file.is_symlink()) for file in folder.iterdir()}
    assert found == dict.fromkeys(["a", "soft", "hard", "rooted"], (b"ok", False))


@pytest.mark.parametrize(
    "member",
    [
        ("set/../../escaped", tarfile.REGTYPE, ""),
        ("set/link", tarfile.SYMTYPE, "../.."),
        ("set/link", tarfile.LNKTYPE, "../../../set.tgz"),
        ("set/loop", tarfile.SYMTYPE, "loop"),
    ],
)
def test_a_member_that_leads_outside_is_refused_and_nothing_is_left(member):
    with pytest.raises(InputError, match=f"holds {member[0]}, which leads outside"):
        unpacked(member)
    assert [file for file in downloads().iterdir() if file.suffix != ".lock"] == []


def zipped(*names, flags=0):
    with zipfile.ZipFile("set.zip", "w") as packed:
        for name in names:
            packed.writestr(name, b"ok")
            packed.filelist[-1].flag_bits |= flags
    return Path("set.zip")


def test_a_zip_keeps_the_names_that_windows_and_macos_gave():
    file = zipped("cat\\1.jpg", "??rable/1.jpg", "/rooted/1.jpg")
    file.write_bytes(file.read_bytes().replace(b"??", "é".encode()))
    found = {photo.parent.name for photo in archives.unpacked(file).glob("*/1.jpg")}
    assert found == {"cat", "érable", "rooted"}


@pytest.mark.parametrize(
    ("names", "flags", "cause"),
    [(["../a"], 0, "leads outside"), (["a", "a/b"], 0, "damaged"), (["a"], 1, "password")],
)
def test_a_zip_that_cannot_be_unpacked_is_refused_with_the_cause(names, flags, cause):
    with pytest.raises(InputError, match=cause):
        archives.unpacked(zipped(*names, flags=flags))


def test_a_class_in_a_zip_is_not_named_by_a_guessed_encoding():
    file = zipped("cat/???.jpg", "!!!/1.jpg")
    in_names = file.read_bytes().replace(b"???", "кот".encode("cp866"))
    file.write_bytes(in_names)
    assert len(list(archives.unpacked(file).glob("*/*.jpg"))) == 2
    Path("other.zip").write_bytes(in_names.replace(b"!!!", "кот".encode("cp866")))
    with pytest.raises(InputError, match=r"folder .* is not UTF-8"):
        archives.unpacked(Path("other.zip"))


def test_unpacked_archives_are_dropped_oldest_first_but_never_while_in_use(monkeypatch):
    monkeypatch.setenv("SEARCH_CACHE_SIZE", "600kB")
    for name in ("used", "old", "recent", "new"):
        with zipfile.ZipFile(f"{name}.zip", "w") as packed:
            packed.writestr(f"{name}.jpg", bytes(10**5))

    def kept():
        return {file.stem for file in Path("cache").rglob("*.jpg")}

    archives.unpacked(Path("used.zip"))
    for name in ("old", "recent", "new"):
        command = get_context("fork").Process(target=archives.unpacked, args=[Path(f"{name}.zip")])
        command.start()
        command.join()
    assert kept() == {"used", "recent", "new"}
    assert 10**5 <= search.cache("clear").archive_bytes < 2 * 10**5
    assert kept() == {"used"}
    assert (archives.unpacked(Path("old.zip")) / "old.jpg").is_file()
