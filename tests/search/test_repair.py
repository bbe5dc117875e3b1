"""From a report's pictures to corrected labels, and from those to a model."""

import csv
import html
import os
import re
import shlex
import shutil
from contextlib import chdir
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image
from playwright.sync_api import sync_playwright

import search
from search.render.gallery import fixes_name
from spaces.fit import HEADS
from tests.support import PATIENCE, ROOT, require_program
from tests.support.folders import write_noise
from tests.support.models import frozen_fit
from tests.support.releases import restore
from trainers.data.cell_text import label_cell, path_cell
from trainers.data.folder import classes_in

MODEL, FORMULA, MARKUP = "model.safetensors", "=1+1", '<b>"x",é'
MISFILED = {f"photos/007/{MARKUP}.png": FORMULA, f"photos/{FORMULA}/stray.png": MARKUP}
SIZES = {"007": 24, FORMULA: 24, MARKUP: 24, "rare": 4}  # once those are corrected


def write_colours(root, start):
    """Give each class a colour, which even a backbone with random weights tells from the others."""
    rng, colours = np.random.default_rng(start), 160 * np.eye(4, 3)
    for (name, size), colour in zip(SIZES.items(), colours, strict=True):
        Path(root, name).mkdir(parents=True)
        for number in range(start, 2 * size, 2):
            pixels = (colour + rng.integers(90, size=(16, 16, 3))).astype(np.uint8)
            Image.fromarray(pixels).save(Path(root, name, f"{number:03}.png"))


@pytest.fixture(scope="module", autouse=True)
def _two_heads():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("spaces.fit.HEADS", [HEADS[2], HEADS[5]])
        yield


@pytest.fixture(scope="module")
def _fitted(tmp_path_factory, published, _two_heads):
    with chdir(folder := tmp_path_factory.mktemp("fitted")):
        for root, start in (("photos", 0), ("unseen", 1)):
            write_colours(root, start)
        for file, name in MISFILED.items():
            Path("photos", name, "010.png").rename(file)
        Path("photos/007/001 damaged.png").touch()  # the files after it must keep their rows
        return folder, frozen_fit("photos", published("resnet"), MODEL, skip_bad=True)


@pytest.fixture
def fitted(_fitted):
    """A copy, whose study still names the photos' first folder."""
    shutil.copytree(_fitted[0], ".", dirs_exist_ok=True)
    return _fitted[1]


def rows_of(file):
    with Path(file).open(encoding="utf-8-sig", newline="") as opened:
        return list(csv.DictReader(opened))


def write_fixes(file, labels):
    rows = [(path_cell(os.path.abspath(path)), label_cell(name)) for path, name in labels.items()]  # noqa: PTH100
    with Path(file).open("w", newline="") as opened:
        csv.writer(opened).writerows([("path", "label"), *rows])
    return file


def class_sizes(file):
    sizes = np.bincount(safetensors.numpy.load_file(file)["known_labels"]).tolist()
    return dict(zip(search.load_model(file).class_names, sizes, strict=True))


@pytest.mark.slow
def test_labels_are_corrected_in_a_browser_and_learned_from_the_download(cli, fitted):
    assert "holds small copies of" in cli("report", fitted.study, "--out", "report").err
    alone = Path(shutil.copy("report/index.html", "alone.html")).absolute()
    Path("downloads").mkdir()
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=require_program("chromium")).new_page()
        page.set_default_timeout(1000 * PATIENCE)
        page.set_viewport_size({"width": 360, "height": 700})
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(alone.as_uri())
        assert "of your photos" in page.inner_text("#private")
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert not page.is_visible("#download")

        assert page.locator("#suspects .card").count() == 2
        first, second = (
            page.locator("#suspects .card").filter(has=page.locator(".file", has_text=name))
            for name in (f"{MARKUP}.png", "stray.png")
        )
        for _ in ("take", "undo"):
            second.locator("button").click()
        assert not page.is_visible("#download")
        first.locator("button").click()
        second.locator("select").select_option(label=MARKUP)
        assert page.inner_text("#count").endswith(": 2")
        assert page.locator("#mistaken .changed").count() == 2  # the same images
        with page.expect_download() as download:
            page.click("#download")
        download.value.save_as(f"downloads/{download.value.suggested_filename}")
        learning = shlex.split(page.locator("#editor pre").first.inner_text())
        assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert [url for url in requests if not url.startswith(("data:", "blob:"))] == [alone.as_uri()]

    rows = rows_of("downloads/fixes.csv")
    assert [list(row) for row in rows] == [["path", "label", "suggested"]] * 2
    assert [row["label"] for row in rows] == [f"'{FORMULA}", MARKUP]
    for file in (MODEL, fitted.private_file):
        shutil.copy(file, "downloads")
    with chdir("downloads"):
        done = cli(*learning[1:], "--json")
    assert (done.json["added"], "Warning" in done.err) == ({}, False)
    assert class_sizes("downloads/fixed.safetensors") == SIZES != class_sizes(MODEL)


def test_the_headline_is_the_mean_of_the_table_and_the_suspects_are_the_misfiled(fitted):
    report = search.report(fitted.study, "report")
    assert fmean(row.accuracy for row in fitted.classes) == pytest.approx(fitted.accuracy.value)
    table = rows_of("report/tables/classes.csv")
    mean = fmean(float(row["recall"]) for row in table)
    assert mean == pytest.approx(fitted.accuracy.value, abs=0.05)
    assert sum(int(row["mistakes"]) for row in table) == len(rows_of("report/mistaken.csv"))
    suspects = [Path(row["path"]) for row in rows_of("report/suspects.csv")]
    assert {"/".join(file.parts[-3:]) for file in suspects} == set(MISFILED)
    assert report.answer[-len(fitted.advice) :] == fitted.advice
    assert "rare (4 scenes)" in fitted.advice[1]
    assert fitted.advice[-1].startswith("More time")
    page = Path("report/index.html").read_text()
    assert (MARKUP in page, MARKUP in html.unescape(page)) == (False, True)


def test_the_next_fit_takes_the_fixes_and_is_compared_with_the_last(cli, fitted, published):
    first, second = ({path: name} for path, name in MISFILED.items())
    write_fixes("fixes.csv", first | dict.fromkeys(second, "rare"))
    options = {"skip_bad": True, "fixes": ["fixes.csv", write_fixes("later.csv", second)]}
    again = frozen_fit("photos", published("resnet"), "again", **options)
    assert (again.study, class_sizes("again")) == ("photos-fit-2", SIZES)
    assert frozen_fit("photos", published("resnet"), "resumed", **options).study == again.study
    assert [b"photos" in Path(file).read_bytes() for file in ("again", again.private_file)] == [
        0,
        0,
    ]

    said = cli("report", again.study, "--against", fitted.study, "--out", "report").out
    assert "on the 74 images that both held out" in said
    assert "have been relabelled are left out of that: 2." in said
    page = Path("report/index.html").read_text()
    assert "--fixes ./fixes.csv --fixes ./later.csv" in page
    assert fixes_name(options["fixes"]) == "fixes-2.csv"

    write_fixes("others.csv", {"unseen/007/001.png": "rare"})
    with pytest.raises(search.InputError, match="corrects none of these images"):
        frozen_fit("photos", published("resnet"), "x", skip_bad=True, fixes="others.csv")


def test_a_report_is_written_after_the_photos_have_moved(cli, published):
    write_noise("photos", {"a": 6, "b": 7})
    frozen_fit("photos", published("resnet"), MODEL)

    def pictures(*flags):
        assert cli("report", "photos-fit", "--out", "report", *flags).code == 0
        page = Path("report/index.html").read_text()
        assert ("of your photos" in page) == ("image/jpeg" in page)
        return len(set(re.findall(r'alt="([^"]*)" src="data:image/jpeg', page)))

    shown = pictures()
    Path("photos").rename("moved")
    assert (pictures(), pictures("--data-root", "moved")) == (0, shown)
    changed, other = (row["path"] for row in rows_of("report/mistaken.csv")[:2])
    shutil.copy(other, changed)
    assert pictures("--data-root", "moved") == shown - 1


def test_wrong_suggestions_that_are_taken_do_not_pass_for_a_gain(published):
    write_noise("noise", {"a": 40, "b": 40})
    search.report(frozen_fit("noise", published("resnet"), MODEL).study, "report")
    taken, said = {row["path"]: row["suggested"] for row in rows_of("report/mistaken.csv")}, []
    search.learn(MODEL, write_fixes("fixes.csv", taken), "new", on_learned=said.append)
    assert said[0].after.value > said[0].before.value
    assert f"On the {80 - len(taken)} images whose labels stayed" in said[0].answer[-1]
    assert float(re.search(r"changes by (\S+)", said[0].answer[-1])[1]) <= 0


@pytest.mark.parametrize("sizes", [(100, 100), (30, 30, 30, 12, 12)], ids=["large", "stand-ins"])
def test_the_interval_covers_the_truth_after_wrong_suggestions_are_taken(published, sizes):
    write_noise("noise", {f"class{n}": size for n, size in enumerate(sizes)})
    chance, backbone = 100 / len(sizes), published("resnet")
    search.report(frozen_fit("noise", backbone, MODEL).study, "report")
    taken, said = {row["path"]: row["suggested"] for row in rows_of("report/mistaken.csv")}, []
    again = frozen_fit("noise", backbone, "again", fixes=write_fixes("fixes.csv", taken))
    search.learn(MODEL, "fixes.csv", "learned", on_learned=said.append)
    for estimate in (again.accuracy, said[0].after):
        assert estimate.value - (estimate.high - estimate.value) > chance > estimate.low

    write_noise("more", {"other": 3})
    for model in ("again", "learned"):
        search.learn(model, "more", f"{model}-grown", on_learned=said.append)
        assert said[-1].before.low < chance


def test_a_class_that_the_fixes_add_cannot_have_been_suggested(fitted, published):
    fixes = write_fixes("fixes.csv", dict.fromkeys(Path("photos/rare").iterdir(), "scarce"))
    again = frozen_fit("photos", published("resnet"), "again", skip_bad=True, fixes=fixes)
    said = []
    search.learn(MODEL, fixes, "learned", on_learned=said.append)
    assert not any("corrected labels" in line for line in (*again.answer, *said[0].answer))


def test_fixes_are_found_beside_photos_that_have_moved(fitted):
    write_fixes("fixes.csv", {f"/gone/{path}": name for path, name in MISFILED.items()})
    assert class_sizes(search.learn(MODEL, "fixes.csv", "new")) == SIZES


def test_the_fixes_of_an_archive_outlast_the_cache(fitted, published):
    archive = shutil.make_archive("photos", "zip", "photos")
    found = frozen_fit(archive, published("resnet"), "packed", skip_bad=True, name="packed")
    search.report(found.study, "report")
    fixes = {path.replace("photos", archive, 1): name for path, name in MISFILED.items()}
    assert {row["path"] for row in rows_of("report/suspects.csv")} == set(fixes)
    assert f'data-path="{archive}/' in Path("report/index.html").read_text()
    os.utime(archive, (0, 0))  # so it is unpacked anew, in another place
    assert class_sizes(search.learn("packed", write_fixes("fixes.csv", fixes), "new")) == SIZES


def test_evaluate_shows_suspects_takes_their_fixes_and_compares_two_models(cli, fitted):
    Path("unseen/007/005.png").rename(stray := Path("unseen", FORMULA, "stray.png").absolute())
    Path("more/007").mkdir(parents=True)
    shutil.copy("unseen/007/003.png", "more/007")
    search.learn(MODEL, "more", "rival")
    scores = cli("evaluate", MODEL, "unseen", "--out", "out", "--against", "rival", "--json").json
    assert [scores["suspects"][0][key] for key in ("path", "suggested")] == [str(stray), "007"]
    recalls = [row["recall"]["value"] for row in scores["classes"]]
    assert fmean(recalls) == pytest.approx(scores["balanced_accuracy"])
    assert scores["gain"]["low"] < 0 < scores["gain"]["high"]
    assert scores["answer"][-1].endswith("was fitted on are left out of that: 1.")
    page = html.unescape(Path("out/index.html").read_text())
    assert all(line in page for line in [*scores["answer"], *scores["advice"], "of your photos"])

    row = rows_of("out/suspects.csv")[0]
    Path("fixes.csv").write_text(f"path;label\n{row['path']};{row['suggested']}\n")
    command = shlex.split(re.search("<pre>(search evaluate .* --fixes .*?)</pre>", page)[1])
    assert cli(*command[1:], "--json").json["accuracy"] > scores["accuracy"]


def test_every_name_is_text_in_a_table_and_comes_back_as_it_was():
    names = [FORMULA, "-", "@a", "007", "7", "1-2", "1e3", "TRUE", "Mar 1", "'=b", "'c", "NA"]
    names += ["cat", "dog", "cat and dog", "cat;dog", "[1]", "no label", "tab\there", "\x1b[0m"]
    files = ["a\\b.png", "line\nbreak.png", os.fsdecode(b"\xe9.png"), '=c,"d".png', "100%41.png"]
    files += [f"{number}.png" for number in range(len(names) - len(files))]
    labels = {}
    for number, (file, name) in enumerate(zip(files, names, strict=True)):
        (path := Path(("valid", "invalid")[number % 2], file).absolute()).parent.mkdir(
            exist_ok=True
        )
        path.write_text(file, errors="replace")
        labels[str(path)] = name
    found = classes_in(Path(write_fixes("fixes.csv", labels)), known=[*names, "valid", "invalid"])
    assert {file: name for name in found for file in found[name]} == labels
    cells = [row["label"] for row in rows_of("fixes.csv")]
    assert cells[:9] == [name if name == "7" else f"'{name}" for name in names[:9]]


def test_classes_are_forgotten_renamed_and_merged(cli, fitted):
    edits = ("--forget", "RARE", "--rename", f"{FORMULA}=a=b", "--rename", "007=zero")
    done = cli("learn", MODEL, *edits, "--save", "edited", "--json").json
    assert (done["removed"], done["renamed"]) == (["rare"], {FORMULA: "a=b", "007": "zero"})
    assert class_sizes("edited") == {"zero": 25, "a=b": 24, MARKUP: 23}
    assert search.predict("edited", "unseen/007/001.png")[0].label == "zero"

    fixes = write_fixes("fixes.csv", MISFILED)  # which still has the old names
    search.learn(MODEL, fixes, "merged", rename={"rare": "007", FORMULA: "one"})
    assert class_sizes("merged") == {"007": 28, "one": 24, MARKUP: 24}


def test_a_new_name_lasts_while_the_folders_keep_the_old_one(fitted):
    Path("photos/007/001 damaged.png").unlink()
    once = search.learn(MODEL, save="once", rename="rare=scarce")
    twice = search.learn(once, save="twice", rename="scarce=seldom")
    assert b"scarce" not in Path(twice).read_bytes()
    assert search.evaluate(twice, "unseen").accuracy == search.evaluate(MODEL, "unseen").accuracy
    assert search.evaluate(twice, "unseen").left_out == ()
    shutil.copy("unseen/rare/001.png", "photos/rare")
    sizes = class_sizes(twice)
    grown = search.learn(twice, "photos", "grown")
    assert class_sizes(grown) == sizes | {"seldom": sizes["seldom"] + 1}
    back = search.learn(twice, "photos", "back", rename="seldom=rare")
    assert class_sizes(back)["rare"] == sizes["seldom"] + 1


def test_a_merge_alone_is_no_gain_over_the_model_before_it(fitted):
    merged = search.learn(MODEL, save="merged", rename={FORMULA: "007"})
    for first, second in [(merged, MODEL), (MODEL, merged)]:
        gain = search.evaluate(first, "unseen", against=second).gain
        assert gain.low <= 0 <= gain.high
        assert abs(gain.value) < 10


def test_a_fit_refuses_all_images_in_place_of_ignoring_it(cli, published):
    frozen_fit(write_noise("few", {"a": 3, "b": 3}), published("resnet"), "first")
    refused = cli("best", "few-fit", "--save", "second", "--all-images")
    assert (refused.code, "search learn" in refused.err) == (2, True)


def test_a_rule_follows_its_class_through_fixes_and_a_new_name(fitted, published):
    new = write_fixes("fixes.csv", dict.fromkeys(Path("photos/rare").iterdir(), "0 first"))
    options = {"fixes": new, "positive": "0 first", "recall": 50, "skip_bad": True}
    assert frozen_fit("photos", published("resnet"), "ruled", **options).rule.positive == (
        "0 first",
    )
    renamed = search.learn("ruled", save="renamed", rename="0 first=rare")
    assert search.load_model(renamed).rule.positive == ("rare",)
    assert "of 4 positives" in search.evaluate(renamed, "unseen").answer[1]
    with pytest.raises(search.InputError, match="would join a positive class"):
        search.learn(renamed, save="merged", rename="007=rare")


def test_a_grown_folder_keeps_its_fixes(fitted):
    Path("photos/007/001 damaged.png").unlink()
    fixed = search.learn(MODEL, write_fixes("fixes.csv", MISFILED), "fixed")
    shutil.copy("unseen/rare/001.png", "photos/rare")
    grown = search.learn(fixed, "photos", "grown", fixes="fixes.csv")
    assert class_sizes(grown) == SIZES | {"rare": 5}


def test_edits_that_cannot_be_meant_are_refused(cli, fitted):
    for arguments, cause in [
        ("", "Give the images to learn"),
        ("--forget rar", "rare"),
        ("--rename rare", "OLD=NEW"),
        ("--rename rare=", "empty name"),
        ("--rename rare=a --rename rare=b", "named twice"),
        ("--forget rare --forget 007 --forget =1+1", "fewer than two"),
        ("unseen --forget rare", "would teach it again"),
    ]:
        refused = cli("learn", MODEL, *arguments.split(), "--save", "new")
        assert (refused.code, cause in refused.err) == (2, True), refused.err
    assert "--save" in cli("learn", MODEL, "unseen").err
    assert not list(Path().glob("new*"))


def test_another_kind_of_model_is_renamed_but_forgets_nothing():
    old, image = (ROOT / "tests/releases/0002" / name for name in ("teen.safetensors", "image.png"))
    (before,) = search.predict(old, image)
    (after,) = search.predict(search.learn(old, save="new", rename={before.label: "mine"}), image)
    assert (after.label, after.score) == ("mine", pytest.approx(before.score))
    with pytest.raises(search.InputError, match="Only a model of `search fit`"):
        search.learn(old, save="x", forget=before.label)


def test_an_earlier_releases_fit_has_its_table_and_says_why_it_has_no_pictures():
    restore(ROOT / "tests/releases/0003/sqlite.sql.gz", None)
    assert search.report("photos-fit", "report").missing[-2:] == ("suspects", "mistaken")
    recalls = [row["recall"] for row in rows_of("report/tables/classes.csv")]
    mean = fmean(map(float, filter(None, recalls)))
    assert mean == pytest.approx(search.best("photos-fit").value, abs=0.05)
    with pytest.raises(search.InputError, match="cannot be paired"):
        search.report("photos-fit", "report", against="photos-fit")
