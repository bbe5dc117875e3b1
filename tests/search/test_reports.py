"""The reports of whole searches and benchmarks, and the models that those leave behind."""

import csv
import html
import io
import re
import shlex
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
from playwright.sync_api import sync_playwright

import search
from search.render import exports
from search.render.accuracy_figures import expected_maximum
from search.render.formatting import with_interval
from search.render.model_figures import cka
from search.render.paper import paper_scores
from search.render.table import Table
from storage.database import Database
from storage.studies import find_study
from tests.support import PATIENCE, require_program
from tests.support.folders import without_lists
from tests.support.jobs import ON_CIFAR, digits, make_job
from tests.support.manual import follow_commands, follow_python
from tests.support.scripted import merit, run_all, work_off
from trainers.encoders.backbones import new_backbone

pytestmark = pytest.mark.slow

HOSTILE = "=1+<b>$a_&%#{\\|"


def test_the_researchers_walk_through_gives_every_table_and_figure(cli, folder):
    for part in ("train", "test"):
        (folder / part / "six").rename(folder / part / HOSTILE.replace("\\", ""))
    lists = folder / "index_list/session_3.txt"
    lists.write_text(lists.read_text().replace("six", HOSTILE.replace("\\", "")))
    Path("published.csv").write_text("method,acc_last\nTEEN,52.6\nCEC,49.1\n")
    smaller = {
        '"cifar100"': '"images", "backbone": "resnet8", "epochs": 1',
        '"all",': '"all", trials=2, head=False, settings={"deepsmote.gen_epochs": 1},',
        ', "fact", "s3c", "warp", "savc", "limit", "yourself"': "",
        "[1, 2, 3]": "[1, 2]",
        '"tune": 30,': "",
        "settings=paper,": "settings=paper, seeds=[1],",
    }
    follow_python("researchers.md", smaller)
    assert {trial.method for trial in search.trials("v2") if not trial.reused_from} == {"mine"}
    smaller = {
        "--dataset cifar100": "--dataset images --backbone resnet8 --epochs 1",
        "--taxonomy all": "--taxonomy all --trials 2 --no-head --set deepsmote.gen_epochs=1",
        ",fact,s3c,warp,savc,limit,yourself": "",
        "1,2,3": "1,2",
        "--tune 30": "",
        "--name ladder": "--name ladder --seeds 1",
    }
    before = search.status()
    follow_commands(cli, "researchers.md", smaller)
    assert search.status() == before
    assert (
        len([*Path("report/figures").glob("*.pdf")])
        == len([*Path("report/figures").glob("*.png")])
        == 10
    )
    assert len([*Path("report/tables").glob("*.csv")]) == 12
    compiled = subprocess.run(
        [require_program("pdflatex"), "-halt-on-error", "-no-shell-escape", "all.tex"],
        cwd="report/tables",
        capture_output=True,
        stdin=subprocess.DEVNULL,
    )
    assert compiled.returncode == 0, compiled.stdout[-2000:]

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=require_program("chromium")).new_page()
        page.set_default_timeout(1000 * PATIENCE)
        page.goto(
            shutil.copy("report/index.html", "alone.html")
            and Path("alone.html").absolute().as_uri()
        )
        assert page.locator("#missing").count() == page.locator("#classes b").count() == 0
        assert HOSTILE.replace("\\", "") in page.inner_text("#classes")
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 500)")
        opening, command = page.inner_text(".answer"), page.inner_text("#provenance pre")
    assert all(words in opening for words in ("With the old", "Without the old", "95%"))
    has_gained = search.best("joint-search").verdict.winner != "no-search"
    assert ("tuning was unequal" in opening) == has_gained
    before, commands = search.status(), [shlex.split(line)[1:] for line in command.splitlines()]
    assert [words[0] for words in commands] == ["start", "benchmark", "benchmark"]
    assert [cli(*words).code for words in commands] == [0, 0, 0]
    assert search.status() == before  # the same search and benchmark, with nothing left to run

    Path("report/figures/cka.svg").write_text("my own version")
    of_the_search = cli("report", "joint-search", "--out", "report").out
    assert f"The winner is {search.best('joint-search').method}:" in of_the_search
    assert [file.name for file in Path("report/figures").glob("cka.*")] == ["cka.svg"]
    assert "search benchmark --methods joint-full" in Path("report/index.html").read_text()
    assert cli("best", "joint-search", "--save", "winner.safetensors").code == 0
    labelled = search.predict("winner.safetensors", folder / "test")
    winner = next(t for t in search.trials("joint-search/test") if t.session == 2)
    right = np.mean([Path(found.path).parent.name == found.label for found in labelled])
    assert 100 * right == pytest.approx(winner.metrics["acc_last"])


def test_a_benchmark_of_plain_class_folders_ends_with_a_model_that_learns_more(cli, folder):
    (without_lists(folder, new=("four", "six", "seven")) / "train").rename("photos")
    Path("more").mkdir()
    Path("photos/seven").rename(f"more/{HOSTILE}")
    (folder / "test").rename("inbox")
    safetensors.torch.save_file(new_backbone("resnet8").state_dict(), "start.safetensors")
    commands = [
        "data check photos",
        "benchmark --dataset photos --weights start.safetensors --backbone resnet8 --image-size 8 "
        "--methods prototype,teen,balanced-softmax --epochs 0,2 --seeds 1 --objective acc_last",
        "report photos-benchmark --out report",
        "best photos-benchmark --save model.safetensors --all-images",
        "predict model.safetensors inbox --csv",
        "export model.safetensors --onnx model.onnx",
        "best photos-benchmark --row 'teen, 0 epochs' --save teen.safetensors",
        "learn teen.safetensors more --save grown.safetensors",
    ]
    outputs = [cli(*shlex.split(command)) for command in commands]
    assert [output.err for output in outputs if output.code] == []
    answer = outputs[2].out
    assert "unmeasured" in answer
    first_table = re.search(
        r'<section id="(\w+)".*?</table>', Path("report/index.html").read_text(), re.S
    )
    assert (first_table[1], "–" in first_table[0]) == ("validation", False)
    assert re.search(r"on the validation images .*over images", answer)

    rows = list(
        csv.DictReader(
            io.StringIO(cli("predict", "grown.safetensors", "inbox", "--top", 9, "--csv").out)
        )
    )
    assert len(rows) == 80
    assert f"'{HOSTILE}" in rows[0].values()
    assert sum(float(v) for k, v in rows[0].items() if "score" in k) == pytest.approx(1, abs=1e-3)

    whole = Path("grown.safetensors").read_bytes()
    Path("cut.safetensors").write_bytes(whole[:-100])
    Path("inbox/bad.png").write_text("")
    for command, message in [
        (("learn", "grown.safetensors", "more", "--save", "grown.safetensors"), "exists"),
        (("learn", "grown.safetensors", "more", "--save", "again.safetensors"), "already knows"),
        (("learn", "grown.safetensors", "inbox/one", "--save", "x"), "a folder of images for each"),
        (("predict", "cut.safetensors", "more"), "cut off"),
        (("predict", "start.safetensors", "more"), "was not written by"),
        (("predict", "grown.safetensors", "inbox"), "bad.png"),
        (("run", "--method", "teen", "--save", "nowhere/model"), "Cannot write"),
    ]:
        output = cli(*command)
        assert (output.code, message in output.err) == (2, True), output.err
    assert Path("grown.safetensors").read_bytes() == whole


def test_a_study_that_has_not_begun_gets_a_report_and_no_other_folder_is_overwritten(cli):
    search.start("reweighting", name="<s>", trials=2, workers=0)
    assert "has not finished" in cli("report", "<s>", "--out", "out").out
    assert "<h1>&lt;s&gt;</h1>" in Path("out/index.html").read_text()
    Path("out/index.html").write_text("my page")
    assert cli("report", "<s>", "--out", "out").code == 2


def scripted_report(cli, accuracy):
    work_off(accuracy)
    output = cli("report", "digits-benchmark", "--out", "out")
    assert output.code == 0, output.err
    return output.out


def test_a_row_that_failed_on_some_seeds_is_named_and_not_picked(cli):
    def flaky(job, recipe):
        if recipe.method == "teen":
            return 90 if job.seed == 1 else None
        return None if recipe.method == "savc" else 40

    cli("benchmark", "--methods", "prototype,teen,savc", "--workers", 0)
    answer = scripted_report(cli, flaky)
    assert "the best is prototype:" in answer
    assert "Failed: teen (2 of 3 seeds); savc (3 of 3 seeds)." in answer


def test_a_failed_validation_run_counts_as_a_failure_of_its_row(cli):
    def flaky(job, recipe):
        if recipe.method == "ldam":
            return None if (job.split, job.seed) == ("validation", 2) else 90
        return 40

    cli("benchmark", "--methods", "ldam,etf", "--joint-data", "all", "--workers", 0)
    answer = scripted_report(cli, flaky)
    assert "the best is etf:" in answer
    assert "Failed: ldam (1 of 3 seeds)." in answer


def test_a_searchs_report_keeps_its_winner_when_one_of_its_test_runs_fails(cli):
    def flaky(job, recipe):
        return None if job.seed == 5 and recipe.method != "joint" else merit(recipe)

    winner = run_all(flaky, trials=2, head=False).winning()
    assert f"The winner is {winner.method}:" in cli("report", "s", "--out", "out").out


@pytest.mark.parametrize("with_head", [20, 60])
def test_the_report_gives_a_search_the_rows_of_its_verdict(with_head):
    def accuracy(job, recipe):
        return with_head + 5 * (job.split == "test") if recipe.part("head") else merit(recipe)

    verdict = run_all(accuracy, trials=2)
    search.report("s", "out")
    protocol, validation = (
        list(csv.DictReader(Path(f"out/tables/{name}.csv").read_text().splitlines()))
        for name in ("protocol", "validation")
    )
    winner = verdict.winning()
    assert (protocol[0]["method"], int(protocol[0]["trials"])) == (
        f"winner: {winner.method}",
        winner.trials,
    )
    assert sorted(int(row["trials"]) for row in protocol) == sorted(
        r.trials for r in verdict.contenders
    )
    assert float(validation[0]["harmonic"]) == pytest.approx(winner.validation, abs=0.05)


def test_the_commands_of_a_report_are_accepted_by_its_benchmark(cli):
    Path("own.toml").write_text("[ranges]\nteen.alpha = { low = 0.2, high = 0.4 }")
    common = (
        "--methods",
        "teen",
        "--seeds",
        4,
        "--tune",
        2,
        "--config",
        "own.toml",
        "--workers",
        0,
    )
    assert [cli("benchmark", *common, "--epochs", epochs).code for epochs in (1, 3)] == [0, 0]
    scripted_report(cli, lambda job, recipe: 50)
    page = html.unescape(Path("out/index.html").read_text())
    *for_missing, to_reproduce = re.findall(r"<pre>(.*?)</pre>", page, re.S)

    def follow_script(script):
        Path("ranges.toml").write_text(re.search(r"END'\n(.*?)END", script, re.S)[1])
        for line in re.findall(r"^search (benchmark .*)", script, re.M):
            output = cli(*shlex.split(line), "--workers", 0)
            assert output.code == 0, output.err

    with Database() as db:
        original = find_study(db, "digits-benchmark").definition
        follow_script(next(script for script in for_missing if "joint-full" in script))
        assert cli("delete", "digits-benchmark").code == 0
        follow_script(to_reproduce)
        assert find_study(db, "digits-benchmark").definition == original


def test_names_stay_text_in_markdown_and_csv_and_numbers_stay_numbers():
    best = replace(
        with_interval(search.Estimate(mean=50, interval=(48.5, 51.5), seeds=3)), mark="best"
    )
    table = Table(["class", "S0"], [[HOSTILE, best], ["plain", with_interval(None)]], "caption")
    assert r"| =1+\<b\>\$a\_\&%\#{\\\| | **50.0 ± 1.5** |" in exports.as_markdown(table)
    assert list(csv.reader(io.StringIO(exports.as_csv(table))))[1:] == [
        [f"'{HOSTILE}", "50.0", "1.5"],
        ["plain", "", ""],
    ]


def test_cka_ignores_rotation_scale_and_shift_but_not_other_features():
    x, y = np.random.default_rng(0).normal(size=(2, 500, 6))
    assert cka(x, 3 * x @ np.linalg.qr(y[:6]).Q + 1) == pytest.approx(1)
    assert cka(x, y) == pytest.approx(cka(y, x)) == pytest.approx(0, abs=0.05)


def test_the_expected_best_of_two_draws_from_two_values():
    assert [expected_maximum([10, 0], draws) for draws in (1, 2)] == [5, 7.5]


def test_the_papers_numbers_stand_only_beside_its_own_benchmarks():
    own = make_job(digits()).experiment
    cifar = own.model_copy(update=ON_CIFAR)
    assert paper_scores(own) == {}
    assert paper_scores(cifar)["joint-paper"]["acc_last"] == 55.3
    assert paper_scores(cifar, ablation=True)["cmo"]["gacc_last"] == 34.5
    # A pretrained backbone decides `squash`, and fewer sessions end in an easier one.
    assert paper_scores(cifar.model_copy(update={"squash": True})) == paper_scores(cifar)
    assert paper_scores(cifar.model_copy(update={"task_sizes": (60, 5, 5)})) == {}
