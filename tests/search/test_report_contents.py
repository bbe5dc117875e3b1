"""A report says what `search best` says, in tables that fit a page and someone else's paper."""

import csv
import html
import io
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from sqlalchemy import update

import search
from search.render import exports
from search.render.formatting import UNKNOWN, number, span, with_interval
from search.render.paper import with_paper_rows
from search.render.table import Table
from search.requests.studies import ReportRequest
from storage.database import Database
from storage.schema import studies
from storage.studies import find_study
from tests.support import PATIENCE, ROOT, require_program, scripted
from tests.support.jobs import ON_CIFAR, digits, make_job
from tests.support.releases import restore
from tests.support.scripted import merit, run_all, work_off

pytestmark = pytest.mark.slow

HOSTILE = "=<b>`$a_&%#{\\|"
A4_TEXT_WIDTH = 680  # pixels between the page's margins
PHONE_WIDTH = 390
CUT_OFF = """() => [...document.querySelectorAll("td, th, p, pre")].filter(cell =>
    cell.getBoundingClientRect().right > document.body.getBoundingClientRect().right + 1
    || cell.scrollWidth > cell.clientWidth + 1).map(cell => cell.innerText)"""


@pytest.fixture(autouse=True)
def _blank_figures(monkeypatch):
    """Drawing them takes most of a report's time."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)


def table(name):
    return list(csv.DictReader(Path(f"out/tables/{name}.csv").read_text().splitlines()))


def suggested_commands():
    page = Path("out/index.html").read_text()
    missing = page[page.index('id="missing"') : page.index('id="provenance"')]
    scripts = map(html.unescape, re.findall(r"<pre>(.*?)</pre>", missing, re.S))
    return [shlex.split(line)[1:] for script in scripts for line in script.splitlines()]


def by_seed(job, recipe):
    return merit(recipe) + 7 * job.seed + len(recipe.method) % 5


def test_every_number_of_search_best_is_on_the_page_and_none_is_cut_off(cli, monkeypatch):
    restore(ROOT / "tests/releases/0002-2/sqlite.sql.gz", None)
    cli("cancel", "unfinished")
    monkeypatch.setattr(scripted, "SIZES", (2, *[1] * 8))
    methods = ["joint", "ldam", "cmo+balanced-softmax+imbsam"]
    split = {"base_classes": 2, "ways": 1, "validation": "spare"}
    search.benchmark(methods, name="nine", **split, seeds=[1, 2], workers=0)
    work_off(by_seed)

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=require_program("chromium")).new_page()
        page.set_default_timeout(1000 * PATIENCE)
        for name in ("finished", "finished/head", "nine", "photos-fit"):
            rows = [f"ldam={'W' * 90}"] if name == "nine" else None
            page.goto(search.report(name, "out", rows=rows).page.absolute().as_uri())
            numbers = re.findall(r"[+-]?\d+\.\d+(?: ± [\d.]+)?", cli("best", name).out)
            assert len(numbers) > 9
            for media, width in (("screen", 1280), ("print", A4_TEXT_WIDTH)):
                page.emulate_media(media=media)
                page.set_viewport_size({"width": width, "height": 900})
                text = page.inner_text("body")
                assert [found for found in numbers if found not in text] == [], name
                assert page.evaluate(CUT_OFF) == [], (name, media)
            page.emulate_media(media="screen")
            page.set_viewport_size({"width": PHONE_WIDTH, "height": 900})
            page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
            assert page.evaluate("document.documentElement.scrollWidth") == PHONE_WIDTH, name
            assert page.evaluate(CUT_OFF) == [], name
            assert not re.search(r"`|\b1 epochs|is winner:|tuning was unequal", text), name


def test_a_search_opens_with_every_rival_and_has_its_winners_settings_and_one_validation_score():
    def accuracy(job, recipe):
        if recipe.part("head") or not recipe.techniques:
            return 20
        return 60 + (job.seed * len(recipe.method)) % 7

    verdict = run_all(accuracy, trials=2)
    opening, *answer = search.report("s", "out").answer
    winner = verdict.winning()
    assert opening.startswith(f"The winner is {winner.method}: it scores ")
    no_search, beyond_the_paper, better, close = answer[:4]
    assert no_search.startswith("Against no search")
    assert "--paper-only" in beyond_the_paper
    assert better.startswith("It is better than standard joint training (+")
    assert close.startswith("It is too close to call against the paper's recipe (")
    assert [float(row["gain"]) for row in table("differences")] == pytest.approx(
        [own.over_seeds.mean for own in verdict.differences], abs=0.051
    )
    settings = dict(word.split("=") for word in table("settings")[0]["settings"].split())
    assert settings.keys() == winner.params.keys()
    scores = [table(name)[0]["harmonic"] for name in ("validation", "finalists")]
    assert {*scores, table("costs")[0]["harmonic, validation"]} == {f"{winner.validation:.1f}"}

    answer = search.report("s", "out", rows={"winner": "Ours", "joint-paper": "Kim"}).answer
    assert answer[0].startswith("The winner is Ours: ")
    assert [row["recipe"] for row in table("verdict")][:2] == ["Ours", "Kim"]
    assert table("differences")[0]["against"] == "Kim"


@pytest.fixture
def benchmark():
    scores = {"joint": 30, "ldam": 70, "teen": 50, "cec": 45, "prototype": 40}
    search.benchmark([*scores], name="b", seeds=[1, 2], epochs=[1, 2], workers=0)
    work_off(
        lambda job, recipe: scores[recipe.method] + job.seed + job.experiment.epochs,
    )


def test_rows_take_the_users_labels_and_order_which_stay_text(cli, benchmark):
    rows = ("--row", f"cec={HOSTILE}", "--row", "teen, 1 epoch", "--row", "ldam, 2 epochs=LDAM")
    said = cli("report", "b", "--out", "out", *rows, "--headline", "cec").out
    ours = f"{HOSTILE}, 2 epochs"
    assert said.startswith(f"{ours} scores 48.5")
    assert f'"{ours}" minus "teen, 2 epochs" is -5.0' in said
    assert f'"{ours}" minus "LDAM" is -25.0' in said
    for name in ("comparison", "costs"):
        assert [row["method"] for row in table(name)][:5] == [
            f"'{HOSTILE}, 1 epoch",
            f"'{ours}",
            "teen, 1 epoch",
            "LDAM",
            "joint, 1 epoch",
        ]
    page = Path("out/index.html").read_text()
    assert (ours in html.unescape(page), "<b>" in page) == (True, False)
    latex = "".join(file.read_text() for file in Path("out/tables").glob("*.tex"))
    assert (r"\label{tab:digits-comparison}" in latex, "paper's Table" in latex) == (True, False)
    assert cli("best", "b", "--row", "teen, 1 epoch", "--recipe", "recipe.toml").code == 0

    for flags, cause in [
        (("--row", "tean"), "tean"),
        (("--headline", "tean"), "tean"),
        (("--row", "teen="), "empty label"),
        (("--row", "teen=A", "--row", "teen=B"), "twice"),
        (("--row", "teen", "--row", "teen, 1 epoch"), "twice"),
        (("--row", "teen=cec"), "2 rows the label"),
    ]:
        refused = cli("report", "b", "--out", "refused", *flags)
        assert (refused.code, cause in refused.err) == (2, True), refused.err
    assert not Path("refused").exists()


def test_a_row_with_settings_in_its_name_takes_a_label():
    rows = ["teen[teen.alpha=0.6,lr=1]=α=0.6 [ours]", "teen[lr=1]", "cec = CEC"]
    assert ReportRequest.build({"name": "b", "out": "out", "rows": rows}).rows == {
        "teen[teen.alpha=0.6,lr=1]": "α=0.6 [ours]",
        "teen[lr=1]": "teen[lr=1]",
        "cec": "CEC",
    }


def test_costs_are_numbers_in_csv(cli):
    restore(ROOT / "tests/releases/0002-2/sqlite.sql.gz", None)
    search.report("digits-benchmark", "out")
    for row, own in zip(table("costs"), search.best("digits-benchmark").benchmark, strict=True):
        costs = [float(row[name]) for name in ("parameters", "all sessions", "last update")]
        expected = [own.parameters, own.train_seconds, own.update_seconds]
        assert costs == pytest.approx(expected, abs=0.001)


def test_csv_takes_each_form_of_an_interval_apart_and_keeps_signed_numbers():
    wide = with_interval(search.Estimate(mean=54.6, interval=(31, 100), seeds=2))
    rows = [
        ["a", number(-1.5, "+.1f"), span((-3, 0.5)), wide, "worse"],
        ["b", number(2, "+.1f"), UNKNOWN, UNKNOWN, ""],
    ]
    written = exports.as_csv(Table(["against", "gain", "span", "S0", ""], rows))
    assert list(csv.reader(io.StringIO(written))) == [
        ["against", "gain", "span low", "span high", "S0", "S0 low", "S0 high", ""],
        ["a", "-1.5", "-3.0", "0.5", "54.6", "31.0", "100.0", "worse"],
        ["b", "2.0", *[""] * 6],
    ]


def test_the_command_that_a_report_gives_makes_the_papers_ladder_whatever_won(cli):
    run_all(lambda job, recipe: merit(recipe), trials=2, head=False, settings={"lr": 0.02})
    assert "ladder" in search.report("s", "out").missing
    start, again = (words for words in suggested_commands() if "s-ladder" in words)
    assert cli(*start, "--workers", 0).code == 0
    work_off(lambda job, recipe: merit(recipe))
    assert cli(*again, "--out", "out").code == 0
    assert [(row["recipe"], row["overall"]) for row in table("ladder")] == [
        ("joint", "30.0"),
        ("cmo", "33.0"),
        ("cmo+balanced-softmax", "37.0"),
        ("cmo+balanced-softmax+imbsam", "38.0"),
    ]
    paper = next(row for row in search.best("s").verdict.contenders if row.role == "paper")
    assert search.best("s-ladder").params == paper.params
    assert "also differ" not in Path("out/tables/ladder.md").read_text()


def test_a_ladder_says_which_other_settings_change_along_it():
    methods = ["joint-paper", "cmo+balanced-softmax", "cmo", "joint"]
    search.benchmark(methods, name="b", seeds=[1], workers=0)
    work_off(lambda job, recipe: merit(recipe))
    search.report("b", "out")
    assert "also differ in cmo.cooldown, cmo.mix" in Path("out/tables/ladder.md").read_text()


def test_a_frozen_backbones_report_suggests_only_commands_that_are_accepted(cli, published):
    search.benchmark(["joint"], name="b", backbone=published("resnet"), seeds=[1], workers=0)
    work_off(lambda job, recipe: 50)
    assert "comparison" not in search.report("b", "out").missing
    outputs = [
        cli(*words, "--workers", 0) for words in suggested_commands() if words[0] != "report"
    ]
    assert outputs
    assert [output.err for output in outputs if output.code] == []


@pytest.mark.parametrize("ablation", [False, True])
def test_the_papers_rows_stand_below_a_standard_datasets(ablation):
    digit = make_job(digits()).experiment
    cifar = digit.model_copy(update=ON_CIFAR)
    empty = Table(["method", "overall"], [])
    assert with_paper_rows(empty, digit, ["acc_last"], ablation) == empty
    cited = with_paper_rows(empty, cifar, ["acc_last"], ablation)
    assert ["joint (Kim et al.)", "48.1"] in [list(map(str, row)) for row in cited.rows]


@pytest.mark.parametrize("is_recorded", [True, False])
def test_under_spare_validation_every_table_and_file_counts_the_labels(
    cli, monkeypatch, is_recorded
):
    drawn = []
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda f, *_, **__: drawn.append(f))
    if is_recorded:
        name, note = "b", "uses 55 labelled images of each new class, shots included"
        options = {"seeds": [1], "tune": 1, "validation": "spare", "workers": 0}
        search.benchmark(["joint", "teen"], name=name, **options)
        work_off(by_seed)
        assert search.best(name).experiment["labels_per_class"] == [55, 55]
        assert cli("trials", name, "--json").json[0]["labels_per_class"] == [55, 55]
    else:
        name, note = "digits-benchmark", "the shots and up to 50 more labelled images"
        restore(ROOT / "tests/releases/0002-2/sqlite.sql.gz", None)
    search.report(name, "out")
    files = [*Path("out/tables").iterdir(), Path("out/index.html"), Path("out/commands/repeat.sh")]
    texts = {file.name: file.read_text() for file in files if file.name != "all.tex"}
    texts |= {f"figure {n}": figure.get_supxlabel() for n, figure in enumerate(drawn)}
    texts |= {"recipe": search.save_recipe(name, "recipe.toml").read_text()}
    for command in (["best"], ["trials"], ["trials", "--csv"]):
        texts[str(command)] = cli(*command, name).out
    assert drawn
    assert [key for key, text in texts.items() if note not in text.replace("\n# ", " ")] == []


@pytest.mark.parametrize("flip", [True, False])
def test_flips_are_shown_with_the_settings_and_a_rehearsal_counts_only_shots(cli, flip):
    options = ("--flip" if flip else "--no-flip", "--validation", "rehearsal", "--epochs", 1)
    started = cli("benchmark", "--methods", "teen", "--tune", 1, "--workers", 0, *options)
    work_off(by_seed)
    name = "digits-benchmark"
    search.report(name, "out")
    texts = [started.err, cli("run", "--method", "joint", "--dry-run", *options).err]
    texts += [cli("best", name).out, cli("trials", name).out]
    texts += [Path(f"out/tables/{t}.tex").read_text() for t in ("comparison", "protocol", "trials")]
    said = "With flips." if flip else "Without flips."
    assert [text for text in texts if said not in text or "Spare" in text] == []
    assert f"flip={str(flip).lower()}" in table("settings")[-1]["settings"]
    trial = cli("trials", name, "--json").json[0]
    assert (trial["flip"], trial["labels_per_class"]) == (flip, [5, 5])


def test_the_terminal_says_what_the_report_opens_with_and_loads_no_plotting_or_training(benchmark):
    program = (
        "import sys; from search.cli.commands import execute; assert execute(['best', 'b']) == 0;"
        "slow = {'torch', 'matplotlib', 'sklearn', 'jinja2'} & set(sys.modules);"
        "assert not slow, slow"
    )
    shown = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (shown.returncode, shown.stderr.count("Error")) == (0, 0), shown.stderr
    assert [s for s in search.report("b", "out").answer if s not in shown.stdout] == []
    assert '"ldam, 2 epochs" minus "teen, 2 epochs" is +20.0' in shown.stdout


def test_an_unfinished_benchmark_shows_every_row_with_the_seeds_that_it_lacks(cli):
    search.benchmark(["joint", "teen"], name="b", seeds=[1, 2], workers=0)
    shown = cli("best", "b").out
    assert ("has not finished" in shown, shown.count(" 0 of 2 ")) == (True, 2)


def seal(name):
    """Leave a study as an upgrade does."""
    with Database() as db:
        root = find_study(db, name)
        with db.transaction() as connection:
            sealed = update(studies).filter_by(root_id=root.id)
            connection.execute(sealed.values(sealed=True, cancelled=studies.c.is_open))


def test_a_study_that_an_upgrade_stopped_says_so(cli):
    search.benchmark(["joint"], name="b", seeds=[1], workers=0)
    seal("b")
    for said in (cli("best", "b").out, cli("report", "b", "--out", "out").out):
        assert ("stopped by an upgrade" in said, "may change" in said) == (True, False)


@pytest.mark.parametrize("name", ["s", "b"])
def test_a_sealed_studys_report_suggests_only_commands_that_are_accepted(cli, name):
    search.start("reweighting", name="s", trials=1, workers=0)
    work_off(lambda job, recipe: 50)
    for benchmark in ("b", "b-2", "s-benchmark"):
        search.benchmark(["study:s", "teen"], name=benchmark, seeds=[1], workers=0)
    work_off(lambda job, recipe: None if recipe.method == "teen" else 50)
    for study in ("s", "b", "b-2", "s-benchmark"):
        seal(study)

    said = cli("report", name, "--out", "out").out
    assert ("Failed: teen" in said, "search retry" in said) == (name == "b", False)
    page = Path("out/index.html").read_text()
    again = html.unescape(re.findall(r"<pre>(.*?)</pre>", page, re.S)[-1]).splitlines()
    assert "newer defaults" in again[0]
    commands = [shlex.split(line)[1:] for line in again if not line.startswith("#")]
    for words in commands + suggested_commands():
        if words[0] != "report" and "all" not in words:  # a whole search is slow to work off
            output = cli(*words, "--workers", 0)
            assert output.code == 0, (words, output.err)
            work_off(lambda job, recipe: 50)
    assert search.status("s-2")[0].finished
