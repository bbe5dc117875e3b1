"""Draw an answer as the files of a report's folder: the page, its tables and its figures."""

import base64
import io
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

import matplotlib

from search.render import exports, latex, remedies
from search.render.answer import Answer, Content, Missing, Plot, Script, Section
from search.render.commands import relative
from search.render.study_answer import EVERY_SECTION
from search.render.style import SETTINGS
from search.render.table import Table
from spaces.errors import InputError
from spaces.study import StudyDefinition

SIGNATURE = '<meta name="generator" content="fscil-search">'
SUFFIXES = {"tables": ["md", "csv", "tex"], "figures": ["pdf", "png"], "commands": ["sh"]}
LINE = 104  # characters of a table that fit the page, on a screen and on A4: see page.html


@dataclass(frozen=True)
class ReportFiles:
    sentences: list[str]  # that the page opens with
    missing: list[str]  # the names of the sections that need more runs
    files: dict[str, bytes]  # by their paths in the folder

    @property
    def obsolete(self) -> list[str]:
        """The files that an earlier report may have left, and that this one lacks."""
        possible = (
            f"{place}/{section.name}.{suffix}"
            for section in EVERY_SECTION
            for place, suffixes in SUFFIXES.items()
            for suffix in suffixes
        )
        return [name for name in dict.fromkeys(possible) if name not in self.files]


def draw_report(answer: Answer) -> ReportFiles:
    subject, sentences = answer.subject, answer.sentences()
    dataset, note = subject.study.experiment.dataset, answer.labels_note
    made: dict[Section, Content] = {}
    missing: dict[Section, Missing] = {}
    files: dict[str, bytes] = {}
    with matplotlib.rc_context(SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        for section in answer.sections:
            try:
                made[section] = _noted(section.make(subject), note)
            except Missing as lack:
                missing[section] = lack
            else:
                files |= _files(section.name, made[section], dataset, note)
    tables = [section.name for section, content in made.items() if isinstance(content, Table)]
    texts = {name: files[f"tables/{name}.tex"].decode() for name in tables}
    files["tables/all.tex"] = latex.latex_document(texts).encode()
    page = exports.as_html(
        "page.html",
        name=subject.results.name,
        experiment=_described(subject.study),
        sentences=sentences,
        line=LINE,
        made=made,
        suffixes=SUFFIXES,
        missing=_by_remedy(missing),
        embedded=lambda name: base64.b64encode(files[f"figures/{name}.png"]).decode(),
        provenance=_provenance(answer),
        command=remedies.reproduction([*subject.studies[1:], subject.results]),
    )
    # The page goes first: it marks the folder as a report's.
    return ReportFiles(sentences, [s.name for s in missing], {"index.html": page.encode()} | files)


def check_folder(folder: Path) -> None:
    index = folder / "index.html"
    is_ours = index.is_file() and SIGNATURE.encode() in index.read_bytes()
    # A report that was killed leaves only hidden files.
    patterns = ("index.html", *(f"{place}/[!.]*" for place in SUFFIXES))
    if not is_ours and any(any(folder.glob(pattern)) for pattern in patterns):
        raise InputError(f"{folder} holds files that a report would overwrite. Give another --out.")


def _noted(content: Content, note: str) -> Content:
    """Add the note to a caption, and to a figure itself, whose files have no caption."""
    if note and isinstance(content, Plot):
        content.figure.supxlabel(note, fontsize="small")
    return replace(content, caption=f"{content.caption} {note}".strip())


def _files(name: str, content: Content, dataset: str, note: str) -> dict[str, bytes]:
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


def _by_remedy(missing: Mapping[Section, Missing]) -> list[tuple[Missing, list[str]]]:
    """Group the missing sections' titles by what would make them."""
    groups: dict[str, tuple[Missing, list[str]]] = {}
    for section, lack in missing.items():
        groups.setdefault(lack.command or lack.reason, (lack, []))[1].append(section.title)
    return list(groups.values())


def _described(study: StudyDefinition) -> str:
    """Describe a study with its paths spelled as the commands spell them."""
    text, experiment = study.describe(), study.experiment
    paths = filter(None, [experiment.dataset, experiment.backbone, experiment.weights])
    pattern = "|".join(map(re.escape, sorted(paths, key=len, reverse=True)))
    return re.sub(pattern, lambda found: relative(found[0]), text)


def _provenance(answer: Answer) -> dict[str, str]:
    study = answer.subject.study
    results = [job.result for job in answer.subject.results.history.jobs if job.result]
    machines = {", ".join(f"{k} {v}" for k, v in r.get("hardware", {}).items()) for r in results}
    tested = {r["scored_on"] for r in results if r.get("split") == "test" and r.get("scored_on")}
    plugins = " ".join(f"{name}: code {origin.source}." for name, origin in study.plugins.items())
    return {
        "Experiment": _described(study),
        **answer.protocol,
        "Training data": f"Fingerprint {', '.join(study.fingerprints())}.",
        "Test data": f"Fingerprint {', '.join(sorted(tested))}." if tested else "Not opened.",
        **({"Plugins": plugins} if plugins else {}),
        "Trained with": "; ".join(sorted(filter(None, machines))) or "Nothing yet.",
        "Reported with": f"fscil-search {version('fscil-search')}",
    }
