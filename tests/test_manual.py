"""The manual agrees with the code, and its Python examples run."""

import logging
import re
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import search
from docs.generate import PAGES
from tests.support import ROOT
from tests.support.manual import follow_python

DOCS = ROOT / "docs"
PROSE = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    ROOT / "benchmarks/results/README.md",
    *DOCS.glob("*.md"),
]


@pytest.mark.parametrize("page", PAGES)
def test_a_generated_page_is_up_to_date(page):
    assert (DOCS / page).read_text() == PAGES[page](), "Run `make docs`."


def test_the_reference_has_every_public_name():
    page = (DOCS / "api.md").read_text()
    assert [
        n for n in search.__all__ if f"### {n}\n" not in page and f"| `{n}` |" not in page
    ] == []


def anchors(page):
    without_code = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    headings = re.findall(r"^#+ (.*)", without_code, re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    dead = [
        f"{page.name}: {file}#{anchor}"
        for page in PROSE
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
        for target in [page.parent / file if file else page]
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert dead == []


def test_every_page_that_the_source_names_exists():
    folders = ("search", "spaces", "storage", "trainers", "benchmarks", "examples")
    sources = [file for folder in folders for file in (ROOT / folder).rglob("*.py")]
    text = "".join(file.read_text() for file in [*sources, ROOT / "docker-compose.yml"])
    named = set(re.findall(r"docs/\w+\.md", text))
    assert named
    assert [page for page in named if not (ROOT / page).exists()] == []


def test_the_readme_lists_every_page():
    contents = (ROOT / "README.md").read_text().partition("## Manual")[2]
    assert [page.name for page in DOCS.glob("*.md") if f"(docs/{page.name})" not in contents] == []


@pytest.mark.slow
def test_the_examples_of_the_reference_run(folder, published):
    Path("more/eight").mkdir(parents=True)
    (folder / "train/seven/29.png").rename("more/eight/a.png")
    frozen = f"time='0.001s', backbone={published('vit')!r}"
    variables = follow_python("api.md", {'time="10m"': frozen})
    assert [row.label for row in variables["rows"]] == ["joint", "teen"]
    assert len(search.predict("grown.safetensors", "more", top=99)[0].top) == 9
    assert Path("grown.onnx").exists()
    assert [study.name for study in search.status()] == ["first", "table", "images-fit"]


@pytest.mark.slow
def test_the_introduction_gives_a_flat_table_and_tensorboard_curves():
    try:
        variables = follow_python("commands.md")
    finally:
        logging.getLogger("search").setLevel(logging.INFO)
    table = variables["table"]
    assert table["inc_acc"].tolist() == [t.metrics["inc_acc"] for t in search.trials("first")]
    assert (table["ldam.scale"][0], table["lr"].tolist()) == (30, [0.05] * 4)
    assert variables["cost"].trainings == 5
    for trial in search.trials("logged"):
        points = EventAccumulator(f"runs/logged/{trial.number}").Reload().Scalars("validation")
        assert [point.step for point in points] == [1, 2]
        assert points[-1].value == pytest.approx(trial.value)
