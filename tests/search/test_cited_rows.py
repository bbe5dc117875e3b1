"""Published scores come from a CSV file, stand below the measured rows, and decide nothing."""

import csv
from pathlib import Path

import pytest

import search
from search.render.cited import read_published
from tests.support.scripted import work_off

FILE = Path("published.csv")


@pytest.mark.parametrize(
    "text",
    [
        "method,acc_s0,inc_acc\nTEEN,52.5,8\n",
        "\ufeffTable 3\r\n\r\nMethod;Session 0;Novel;at\r\n TEEN ;52,5 %;8 ± 1;ICCV\r\n;;;\r\n",
        "method\t0\t1\tnew\nTEEN\t52.5\t–\t8\n",
        "dataset,method,metric,value\nCIFAR-100,TEEN,acc_s0,52.5\nCIFAR-100,TEEN,gflops,330\n"
        "CIFAR-100,TEEN,inc_acc_last,8\ncub200,TEEN,acc_s0,77\n",
    ],
)
def test_published_scores_read_alike_however_they_are_saved(text):
    FILE.write_bytes(text.encode())
    assert read_published(FILE, "cifar100") == {"TEEN": {"acc_s0": 52.5, "inc_acc": 8}}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,S0\nTEEN,52", "one column method"),
        ("method,S0\nTEEN,good", "line 2: acc_s0 must be a number"),
        ("method,S0\nTEEN,526", "from 0 to 100"),
        ("method,S0\nTEEN,0.526", "Give percentages"),
        ("method,S0\nTEEN,52,6", "more cells"),
        ("method,S0\nTEEN,52\nTEEN,53", "line 3 gives TEEN a second"),
        ("method,S0\n,52", "no method"),
        ("method,year\nTEEN,2023", "no score of a known metric"),
        ("dataset,method,S0\na,TEEN,52\nb,TEEN,53", "no row of the dataset 'cifar100'"),
    ],
)
def test_a_file_that_could_be_misread_is_refused_with_its_cause(text, cause):
    FILE.write_text(text)
    with pytest.raises(search.InputError, match=cause):
        read_published(FILE, "cifar100")


def test_cited_rows_are_marked_and_change_no_rank_or_sentence(cli, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    search.benchmark(["joint", "ldam"], name="b", seeds=[1], workers=0)
    work_off(lambda job, recipe: (60, 40) if recipe.method == "ldam" else (70, 10))
    FILE.write_text("method,S0,S2,base,new\nTEEN,99,98,100,60\n")
    plain = search.report("b", "plain")
    assert search.report("b", "out", published=FILE).answer == plain.answer

    rows = csv.DictReader(Path("out/tables/comparison.csv").read_text().splitlines())
    assert [[row[key] for key in ("method", "harmonic", "PD", "uses")] for row in rows] == [
        ["joint", "17.5", "24.0", "O"],
        ["ldam", "48.0", "8.0", "O"],
        ["TEEN (cited)", "75.0", "1.0", ""],
    ]
    own, cited = Path("out/tables/comparison.tex").read_text().rsplit("\\midrule\nTEEN (cited)", 1)
    assert (r"\textbf{48.0} & \textbf{8.0}" in own, "textbf" in cited) == (True, False)

    FILE.write_text("method,S1,S3\nTEEN,99,98\n")
    refused = cli("report", "b", "--out", "refused", "--published", FILE)
    assert (refused.code, "the sessions here are 0 to 2" in refused.err) == (2, True)
