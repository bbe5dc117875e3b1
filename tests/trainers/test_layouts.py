"""Folders and tables as Kaggle, Roboflow, fastai and Hugging Face give them."""

import csv
import io
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import search
from spaces.errors import InputError
from tests.support.folders import write_noise
from trainers.data.catalog import load_dataset
from trainers.data.folder import classes_in
from trainers.run.preparation import data_options

TRAIN, TEST = {"a": 12, "b": 12, "c": 12, "x": 3, "y": 3}, dict.fromkeys("abcxy", 2)


def load(path, **options):
    return load_dataset(str(Path(path).absolute()), data_options(options))


def contents(data):
    return data.fingerprint, data.read_test().fingerprint()


@pytest.fixture
def plain():
    write_noise("plain/train", TRAIN)
    write_noise("plain/test", TEST)
    return contents(load("plain"))


@pytest.mark.parametrize(
    ("train", "test", "others"),
    [
        ("seg_train/seg_train", "seg_test/seg_test", ["seg_pred/seg_pred"]),
        ("Training", "Testing", []),
        ("training_set/training_set", "test_set/test_set", []),
        ("archive/chest_xray/TRAIN", "archive/chest_xray/TEST", ["archive/__MACOSX/x"]),
        ("TrainImages", "ValidationImages", []),
        ("train/images", "val2017", []),
        ("train", "valid", ["test/unknown"]),
        ("train", "val", ["test"]),
        ("train", "validation", ["test/test/images"]),
    ],
)
def test_splits_are_found_under_any_name_and_nesting(plain, train, test, others):
    write_noise(f"p/{train}", TRAIN)
    write_noise(f"p/{test}", TEST)
    write_noise("p", dict.fromkeys(others, 4))
    data = load("p")
    assert contents(data) == plain
    assert data.findings.problems == []


def test_class_folders_in_a_wrapper_or_beside_unlabelled_splits_give_their_own_test_images():
    held_out = contents(load(write_noise("alone", TRAIN)))
    write_noise("wrapped/flowers", TRAIN)
    write_noise("tiny/train", TRAIN)
    write_noise("tiny", {"val/images": 3, "test/images": 3})
    assert contents(load("wrapped")) == contents(tiny := load("tiny")) == held_out
    assert sum("have no labels" in note for note in tiny.findings.notes) == 2


@pytest.mark.parametrize("inner", ["", "/day"])
def test_classes_that_sound_like_splits_stay_classes(inner):
    names = ["bullet train", "test tube", "car", "bus", "ship"]
    data = load(write_noise("p", {n + inner: 6 + i for i, n in enumerate(names)}), base_classes=3)
    assert sorted(data.class_names) == sorted(names)


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["train_a/x", "train_a/y", "train_b/x", "test/x"], "train_a, train_b could be the train"),
        (["train", "test", "val"], "train has no class folders"),
        (["train", "test", "sample", "other", "more"], "train has no class folders"),
        (["Testing/x", "Testing/y", "x"], "no train/ folder beside"),
    ],
)
def test_an_unclear_layout_is_refused_with_the_cause(folders, message):
    with pytest.raises(InputError, match=message):
        load(write_noise("p", dict.fromkeys(folders, 3)))


def test_splits_under_unknown_names_are_not_taken_for_classes_in_silence():
    for split in ("entrenamiento", "prueba", "validacion"):
        write_noise(f"p/{split}", {"gato": 3 + len(split), "perro": 3 + len(split)})
    assert "splits or classes" in [p.kind for p in search.check_data("p").problems]


def test_numbered_classes_are_ordered_as_numbers():
    write_noise("p", {str(number): 6 for number in range(12)})
    assert load("p", base_classes=8).class_names == tuple(map(str, range(12)))


def test_named_new_classes_arrive_in_that_order_with_the_same_shots():
    write_noise("p", dict.fromkeys("abcxyz", 12))
    shots = []
    for order in ("xyz", "zxy"):
        data = load("p", new_classes=[",".join(order)], ways=1, shots=2)
        assert data.class_names == (*"abc", *order)
        shots.append({data.train.name(index) for index in np.flatnonzero(data.listed)})
    assert shots[0] == shots[1]


def test_a_class_beyond_the_last_session_need_not_have_enough_shots():
    write_noise("p", {"a": 12, "b": 12, "c": 12, "x": 5, "y": 1})
    assert load("p", ways=1, shots=5, max_sessions=1).class_names == tuple("abcx")


NESTED = {"greek/c1": 12, "greek/c2": 13, "greek/c10": 14, "latin/c1": 3, "latin/c2": 4, "sun": 2}


def test_subfolders_are_classes_or_parts_of_one_as_the_depth_says():
    write_noise("p", NESTED)
    nested, merged = load("p", class_depth=2), load("p", class_depth=1, base_classes=2)
    assert (nested.class_names, nested.task_sizes) == (tuple(NESTED), (3, 3))
    assert np.bincount(nested.train.labels).tolist() == [10, 11, 12, 3, 4, 2]
    assert merged.class_names == ("greek", "latin", "sun")


@pytest.mark.parametrize("others", [{}, {"greek": 1}])
def test_subfolders_that_may_be_classes_are_refused_without_a_depth(others):
    write_noise("p", {"greek/c1": 12, "greek/c2": 13, "moon": 12, "sun": 2} | others)
    (problem,) = search.check_data("p").problems
    assert "--class-depth 2 if greek/c1 is a class" in problem.message
    for read in (load, classes_in):
        with pytest.raises(InputError, match="greek has its images in 2 subfolders"):
            read(Path("p"))


def test_nested_classes_have_session_lists_and_a_test_set_of_one_group():
    write_noise("p/train", NESTED)
    write_noise("p/test", {"greek/c1": 2, "greek/c10": 3})
    Path("p/index_list").mkdir()
    for number, group in enumerate(["greek", "latin"], 1):
        lines = (str(file.relative_to("p")) for file in Path("p/train", group).glob("*/*"))
        Path(f"p/index_list/session_{number}.txt").write_text("\n".join(lines))
    data = load("p", class_depth=2)
    assert (data.class_names, data.task_sizes) == (tuple(NESTED)[:5], (3, 2))
    assert np.bincount(data.read_test().labels).tolist() == [2, 0, 3]


def test_a_depth_is_refused_where_folders_do_not_name_the_classes(plain):
    write_table("p/labels.csv", "path,label,split", flattened(("p", "p")))
    for dataset in ("p", "p/labels.csv", "digits"):
        assert "--class-depth" in search.check_data(dataset, class_depth=2).problems[0].message


def test_a_model_of_nested_classes_scores_and_learns_such_folders():
    write_noise("p", NESTED)
    small = {"epochs": 1, "backbone": "resnet8", "ways": 1, "max_sessions": 2}
    search.run("prototype", dataset="p", class_depth=2, save="model", **small)
    assert search.evaluate("model", "p").left_out == ("sun",)
    search.learn("model", write_noise("more", {"runic/c1": 2, "runic/c2": 3}), "grown")
    search.learn("grown", write_noise("last", {"moon/a": 2, "moon/b": 3}), "whole", class_depth=1)
    learned = ("latin/c2", "runic/c1", "runic/c2", "moon")
    assert search.load_model("whole").class_names[4:] == learned


def flattened(folders):
    """Copy `plain` without its class folders. List each image's name, label and split."""
    rows = []
    for split, folder in zip(("train", "test"), folders, strict=True):
        Path(folder).mkdir(parents=True, exist_ok=True)
        for file in sorted(Path("plain", split).glob("*/*")):
            shutil.copy(file, folder)
            rows.append((file.name, file.parent.name, split))
    return rows


def write_table(file, headers, rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([headers.split(","), *rows])
    Path(file).write_text(text.getvalue(), newline="")
    return file


@pytest.mark.parametrize(
    ("folders", "headers", "row"),
    [
        (("p", "p"), "path,label,split", lambda f, c, s: (f, c, s)),
        (("p/images",) * 2, "Image File,Class,Split", lambda f, c, s: (f"images\\{f}", c, s)),
        (("p/train", "p/test"), "id,breed,usage", lambda f, c, s: (f[:-4], c, f"{s}ing")),
        (("p/train", "p/valid"), "fname,label,is_valid", lambda f, c, s: (f, c, s == "test")),
        (("p", "p"), "path,label,is_test", lambda f, c, s: (f, c, int(s == "test"))),
        (("p", "p"), "path,label,is_training_image", lambda f, c, s: (f, c, s == "train")),
        (("p/train", "p/test"), "file_name,label", lambda f, c, s: (f"{s}/{f}", c)),
        (
            ("p/data/all",) * 2,
            ",class id,filepaths,labels,data set",
            lambda f, c, s: (0, ord(c), f, c, s),
        ),
    ],
)
def test_a_table_of_labels_reads_like_class_folders(plain, folders, headers, row):
    write_table("p/labels.csv", headers, [row(*own) for own in reversed(flattened(folders))])
    for path in ("p/labels.csv", "p"):
        assert contents(data := load(path)) == plain
        assert data.findings.problems == []


@pytest.mark.parametrize("name", ["metadata.csv", "_classes.csv"])
def test_each_split_folder_may_have_its_own_table(plain, name):
    rows = flattened(("p/data/train", "p/data/test"))
    for split in ("train", "test"):
        own = [(file, label) for file, label, where in rows if where == split]
        headers = "file_name,label"
        if name == "_classes.csv":
            headers = "filename, a, b, c, x, y"
            own = [(file, *(f" {int(label == c)}" for c in "abcxy")) for file, label in own]
        write_table(f"p/data/{split}/{name}", headers, own)
    assert contents(load("p")) == plain
    assert {name: len(files) for name, files in classes_in(Path("p/data/test")).items()} == TEST


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text,
        lambda text: "sep=;\nMy photos, 2026\n" + text.replace(",", ";"),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", " , ").replace("\n", ",,\n") + ",,,,\n\n",
        lambda text: text.replace("\n", "\r"),
        lambda text: text + text.splitlines()[1],
    ],
)
def test_a_table_as_people_save_it_reads_like_a_clean_one(plain, resave):
    file = Path(write_table("p/labels.csv", "path,label,split", flattened(("p", "p"))))
    file.write_text(resave(file.read_text()), newline="")
    assert contents(load(file)) == plain


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("path,label", "where,label", "no column that clearly holds the images' paths"),
        ("label,split", "kind,usage,colour", "clearly holds the images' labels.* kind, colour"),
        ("label,split", "class,split,target", "each of class, target could hold the labels"),
        ("label,split", "label,label", "two columns 'label'"),
        ("a12_03.png", "gone.png", "gone.png: No such file"),
        (".png", ".jpg", "Most of the images .* are not in"),
        ("a12_03.png,a", ",a", "line 5 has no path"),
        ("a12_03.png,a", "a12_02.png,b", "lines 4 and 5 give a12_02.png more than one label"),
        ("a2_00.png", "a12_00.png", "give a12_00.png more than one split"),
        ("a12_03.png,a,train", "a12_03.png,a,trian", "line 5: the split 'trian'"),
        ("a12_03.png,a", "a12_03.png,a,b", "line 5 has more cells"),
        ("a12_03.png,a", 'a12_03.png,"a', "quotation marks"),
    ],
)
def test_a_faulty_table_is_refused_with_the_cause(plain, old, new, message):
    file = Path(write_table("p/labels.csv", "path,label,split", flattened(("p", "p"))))
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        load(file)


def test_no_image_and_no_table_is_left_out_in_silence(plain):
    rows = flattened(("p", "p"))
    write_table("p/labels.csv", "path,label,split", rows[1:])
    assert {p.kind for p in load("p").findings.problems} == {"unlisted"}
    write_table("plain/train/metadata.csv", "file_name,text", [("a/a12_00.png", "a caption")])
    assert contents(data := load("plain")) == plain
    assert [p.kind for p in data.findings.problems] == ["unused table"]


@pytest.mark.parametrize(
    ("headers", "row", "unknown"),
    [
        (
            "path,label,set",
            lambda f, c, s: (f"{s}/{f}", c, s.replace("test", "holdout")),
            "holdout",
        ),
        ("path,label,set", lambda f, c, s: (f"{s}/{f}", c, s.replace("n", "nval")), "trainval"),
        ("path,label", lambda f, c, s: (f"{'extra' if f == 'x3_00.png' else s}/{f}", c), "extra"),
        ("path,label", lambda f, c, s: (f if f == "x3_00.png" else f"{s}/{f}", c), ""),
    ],
)
def test_an_unknown_split_does_not_make_test_rows_training_rows(plain, headers, row, unknown):
    write_table("p/labels.csv", headers, [row(*own) for own in flattened(("p/train", "p/test"))])
    with pytest.raises(InputError, match=f"the split '{unknown}' is not"):
        load("p/labels.csv")


@pytest.mark.parametrize("headers", ["path,label", "path,vehicle", "path,target,train"])
def test_a_tables_classes_may_sound_like_splits_or_headers(headers):
    write_noise("p", {"target": 3, "train": 2})
    rows = [(f"{file.parent.name}/{file.name}", file.parent.name) for file in Path("p").glob("*/*")]
    if headers.count(",") > 1:
        rows = [(file, int(label == "target"), int(label == "train")) for file, label in rows]
    found = classes_in(Path(write_table("p/rows.csv", headers, rows)))
    assert {name: len(files) for name, files in found.items()} == {"target": 3, "train": 2}


def test_two_kinds_of_train_are_classes():
    write_noise("p", {"steam train/day": 9, "freight train": 9, "bus": 9, "car": 2})
    assert load("p").class_names == ("bus", "freight train", "steam train", "car")


def test_a_tables_name_decides_between_folders_with_the_same_file_names():
    write_noise("p", {"train": 2})
    shutil.copytree("p/train", "p/test")
    rows = [(file.name, "a") for file in Path("p/test").iterdir()]
    (files,) = classes_in(Path(write_table("p/test.csv", "id,label", rows)), "test").values()
    assert {Path(file).parent.name for file in files} == {"test"}
    with pytest.raises(InputError, match="could be those in p/test or in p/train"):
        classes_in(Path(write_table("p/mine.csv", "id,label", rows)), "test")


def test_evaluating_takes_the_test_images_and_learning_the_training_images(plain):
    def sizes(path, part):
        return {name: len(files) for name, files in classes_in(Path(path), part).items()}

    write_table("p/labels.csv", "path,label,split", flattened(("p", "p")))
    assert (sizes("p/labels.csv", "train"), sizes("p/labels.csv", "test")) == (TRAIN, TEST)
    write_noise("seg_test/seg_test", TEST)
    assert sizes("seg_test", "test") == TEST
    assert sizes(write_noise("zebra", {"zebra": 2}), "train") == {"zebra": 2}


def test_no_folder_or_table_beside_the_used_ones_goes_unmentioned(plain):
    rows = [(str(f.relative_to("plain")), f.parent.name) for f in Path("plain/train").glob("*/*")]
    write_table("plain/metadata.csv", "path,label", [row for row in rows if row[1] != "y"])
    write_table("plain/test.csv", "path,label", [])
    assert [problem.kind for problem in load("plain").findings.problems] == ["unused table"]
    findings = load("plain/metadata.csv").findings
    assert any("train/y without a label" in problem.message for problem in findings.problems)
    assert any("test.csv is not read" in note for note in findings.notes)


def test_a_competition_folder_is_told_to_give_its_table(plain):
    rows = flattened(("p/train", "p/test"))
    write_table("p/truth.csv", "id,label", [row[:2] for row in rows if row[2] == "train"])
    with pytest.raises(InputError, match=r"give it as the dataset: truth\.csv"):
        load("p")
    assert contents(load("p/truth.csv")) == contents(load("plain/train"))


@pytest.mark.parametrize(
    ("sizes", "options", "new"),
    [
        ((100, 100, 40, 12, 5, 5, 1), {}, 4),
        ((100, 100, 40, 12, 5, 5, 1), {"new_below": 12}, 3),
        ((60, 45, 34, 25, 19, 14, 11, 8, 6, 5, 3, 2, 1), {}, 5),
        ((8, 8, 8, 4), {}, 1),
    ],
)
def test_the_classes_with_few_images_are_new(sizes, options, new):
    data = load(write_noise("p", {f"c{n}": size for n, size in enumerate(sizes)}), **options)
    assert data.task_sizes == (len(sizes) - new, new)
    assert data.class_names == tuple(f"c{n}" for n in range(len(sizes)))


def test_one_tiny_class_takes_no_test_images_from_the_other_new_ones():
    data = load(write_noise("p", {"a": 40, "b": 40, "c": 40, "x": 10, "y": 2, "z": 10}))
    assert np.bincount(data.read_test().labels).tolist() == [8, 8, 8, 2, 0, 2]
    assert data.findings.problems[0].message.endswith("which have no test images: y.")


@pytest.mark.parametrize(
    ("sizes", "options", "message"),
    [
        ((9, 9, 9, 1, 3), {"new_classes": ["c4"]}, "too few: c3"),
        ((20, 20, 3), {}, "at least 3 base classes"),
        ((9, 9, 3), {"new_classes": ["c0,c1,c2"]}, "two base classes, and there is none"),
        ((9, 9, 3), {"new_below": 2}, "makes 0 of the 3 classes new"),
        ((9, 9, 3), {"new_below": 10}, "makes 3 of the 3 classes new"),
        ((9, 9, 9, 3), {"new_below": 5, "base_classes": 2}, "only one of"),
        ((9, 8, 7), {}, "no gap"),
    ],
)
def test_the_check_refuses_what_a_search_refuses(sizes, options, message):
    write_noise("p", {f"c{n}": size for n, size in enumerate(sizes)})
    found = search.check_data("p", **options)
    assert not found.ok
    assert message in found.problems[0].message
    with pytest.raises(InputError, match=message):
        search.start("reweighting", dataset="p", workers=0, **options)


def test_the_check_shows_no_split_that_it_refuses():
    assert search.check_data(write_noise("p", dict.fromkeys("abc", 6))).sessions == (tuple("abc"),)


def test_new_below_is_refused_where_lists_or_a_standard_decide(folder):
    for dataset in (folder, "digits"):
        assert "without session" in search.check_data(dataset, new_below=6).problems[0].message


def test_the_check_and_a_search_agree_on_any_class_sizes():
    rng, outcomes = np.random.default_rng(0), Counter()
    for case in range(15):
        sizes = rng.choice([1, 2, 3, 5, 12, 25], rng.integers(3, 7))
        write_noise(f"p{case}", {f"c{n}": size for n, size in enumerate(sizes)})
        try:
            search.benchmark(dataset=f"p{case}", methods=["prototype"], seeds=[1], workers=0)
            is_accepted = True
        except InputError:
            is_accepted = False
        assert search.check_data(f"p{case}").ok == is_accepted, sizes
        outcomes[is_accepted] += 1
    assert len(outcomes) == 2
