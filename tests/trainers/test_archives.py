"""Unpacking a benchmark's archive."""

import io
import tarfile
from pathlib import Path

import pytest

from spaces.errors import InputError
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
