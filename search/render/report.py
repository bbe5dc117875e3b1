"""Draw an answer as the files of a report's folder: the page, its tables and its figures."""

import base64
import hashlib
import io
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import matplotlib

from search.render import exports, latex
from search.render.answer import Answer, Content, Missing, Origin, Plot, Script, Section
from search.render.gallery import Gallery
from search.render.review_sections import GALLERIES
from search.render.study_answer import EVERY_SECTION
from search.render.style import SETTINGS
from search.render.table import Table
from spaces.errors import InputError

SIGNATURE = '<meta name="generator" content="fscil-search">'
SUFFIXES = {"tables": ["md", "csv", "tex"], "figures": ["pdf", "png"], "commands": ["sh"]}
LISTS = [f"{section.name}.csv" for section in GALLERIES]  # beside the page
LINE = 104  # characters of a table that fit the page, on a screen and on A4: see page.html
AnySection = Section[Any]


@dataclass(frozen=True)
class ReportFiles:
    sentences: list[str]  # that the page opens with
    missing: list[str]  # the names of the sections that need more runs
    files: dict[str, bytes]  # by their paths in the folder
    photos: int  # of the user's, that the page holds

    @property
    def obsolete(self) -> list[str]:
        """The files that an earlier report may have left, and that this one lacks."""
        possible = (
            f"{place}/{section.name}.{suffix}"
            for section in EVERY_SECTION
            for place, suffixes in SUFFIXES.items()
            for suffix in suffixes
        )
        return [name for name in dict.fromkeys([*possible, *LISTS]) if name not in self.files]


def draw_report(answer: Answer[Any]) -> ReportFiles:
    subject, sentences, note = answer.subject, answer.sentences(), answer.labels_note
    origin: Origin = subject.origin(answer.protocol)
    made: dict[AnySection, Content] = {}
    missing: dict[AnySection, Missing] = {}
    files: dict[str, bytes] = {}
    with matplotlib.rc_context(SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        for section in answer.sections:
            try:
                made[section] = _noted(section.make(subject), note)
            except Missing as lack:
                missing[section] = lack
            else:
                files |= _files(section.name, made[section], origin.dataset, note)
    tables = [section.name for section, content in made.items() if isinstance(content, Table)]
    texts = {name: files[f"tables/{name}.tex"].decode() for name in tables}
    files["tables/all.tex"] = latex.latex_document(texts).encode()
    galleries = [content for content in made.values() if isinstance(content, Gallery)]
    photos = len({card.path for gallery in galleries for card in gallery.cards if card.jpeg})
    page = exports.as_html(
        "page.html",
        origin=origin,
        version=version("fscil-search"),
        sentences=sentences,
        advice=answer.advice,
        line=LINE,
        made=made,
        editor=next((gallery.editor for gallery in galleries if gallery.cards), None),
        photos=photos,
        suffixes=SUFFIXES,
        missing=_by_remedy(missing),
        files=files,
        checksums=[_checksum(files[name]) for name in LISTS if name in files],
        embedded=lambda content: base64.b64encode(content).decode(),
    )
    # The page goes first: it marks the folder as a report's.
    files = {"index.html": page.encode()} | files
    return ReportFiles([*sentences, *answer.advice], [s.name for s in missing], files, photos)


def check_folder(folder: Path) -> None:
    index = folder / "index.html"
    page = index.read_bytes() if index.is_file() else b""
    # A report that was killed leaves only hidden files.
    patterns = ("index.html", *LISTS, *(f"{place}/[!.]*" for place in SUFFIXES))
    if SIGNATURE.encode() not in page and any(any(folder.glob(pattern)) for pattern in patterns):
        raise InputError(f"{folder} holds files that a report would overwrite. Give another --out.")
    for file in (folder / name for name in LISTS):
        if file.is_file() and _checksum(file.read_bytes()).encode() not in page:
            raise InputError(
                f"{file} has been edited, and a report would overwrite it. Rename it to keep your "
                "corrections, or give another --out."
            )


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _noted(content: Content, note: str) -> Content:
    """Add the note to a caption, and to a figure itself, whose files have no caption."""
    if note and isinstance(content, Plot):
        content.figure.supxlabel(note, fontsize="small")
    return replace(content, caption=f"{content.caption} {note}".strip())


def _files(name: str, content: Content, dataset: str, note: str) -> dict[str, bytes]:
    if isinstance(content, Gallery):
        return {f"{name}.csv": content.as_csv().encode()}
    if isinstance(content, Script):
        return {f"commands/{name}.sh": exports.as_shell(content.caption, content.parts).encode()}
    if isinstance(content, Table):
        forms = {
            "md": exports.as_markdown(content),
            "csv": exports.as_csv(content, note),
            "tex": latex.as_latex(content, latex.latex_label(dataset, name)),
        }
        return {f"tables/{name}.{suffix}": text.encode() for suffix, text in forms.items()}
    images = {suffix: io.BytesIO() for suffix in ("png", "pdf")}
    for suffix, image in images.items():
        content.figure.savefig(image, format=suffix, dpi=200)
        content.figure.set_layout_engine("none")  # the next format keeps this layout
    return {f"figures/{name}.{suffix}": image.getvalue() for suffix, image in images.items()}


def _by_remedy(missing: Mapping[AnySection, Missing]) -> list[tuple[Missing, list[str]]]:
    """Group the missing sections' titles by what would make them."""
    groups: dict[str, tuple[Missing, list[str]]] = {}
    for section, lack in missing.items():
        groups.setdefault(lack.command or lack.reason, (lack, []))[1].append(section.title)
    return list(groups.values())
