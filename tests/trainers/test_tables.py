"""Tables of labels as people and their programs write them. The images need only exist."""

import csv
import io
import json
import os
import resource
import shutil
import subprocess
import sys
import unicodedata
import zipfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import openpyxl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from spaces.errors import InputError
from trainers.data.findings import Findings
from trainers.data.folder import classes_in
from trainers.data.label_table import read_table
from trainers.data.layouts import find_images
from trainers.data.table_file import read_columns
from trainers.data.text_file import MAX_TABLE_BYTES, read_lines

LABELS = {f"{n}.png": label for n, label in enumerate(["ash", "elm", "forêt"] * 4)}
ROWS = list(LABELS.items())


def touch(*files):
    for file in map(Path, files):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()


def save(name, rows, delimiter=",", encoding="utf-8", above=(), **dialect):
    """Write rows, of which the first is the header, in the format that the suffix names."""
    (file := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    records = [dict(zip(rows[0], row, strict=False)) for row in rows[1:]]
    if file.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in [*above, *rows]:
            book.active.append(row)
        book.save(file)
    elif file.suffix == ".json":
        file.write_text(json.dumps(records, indent=1), encoding)
    elif file.suffix == ".jsonl":
        file.write_text("\n".join(map(json.dumps, records)), encoding)
    else:
        text = io.StringIO()
        csv.writer(text, delimiter=delimiter, **dialect).writerows([*above, *rows])
        file.write_text(text.getvalue(), encoding, newline="")
    return file


def by_name(classes):
    assert all(Path(file).is_file() for files in classes.values() for file in files)
    return {Path(file).name: label for label, files in classes.items() for file in files}


def read(file, findings=None):
    return by_name(read_table(file, findings or Findings())["train"])


@pytest.fixture
def _images():
    touch(*(f"p/{name}" for name in LABELS))


@pytest.mark.usefixtures("_images")
@settings(max_examples=60, derandomize=True)
@given(
    suffix=st.sampled_from([".csv", ".csv", ".CSV", ".tsv", ".xlsx", ".jsonl", ".json"]),
    names=st.lists(
        st.sampled_from(["a, b", 'the "c"', "007", "Käfer", "猫", "None", "target", "d;e", "1e3"]),
        min_size=3,
        max_size=3,
        unique=True,
    ),
    headers=st.sampled_from([("path", "label"), (" File Name", "CLASS "), ("image_id", "choice")]),
    order=st.permutations(range(3)),
    above=st.sampled_from([[], [["Photos, 2026"], []], [["Name", "Ann"], ["Rows", "12"]]]),
    gap=st.integers(1, len(ROWS)),
    form=st.fixed_dictionaries(
        {
            "delimiter": st.sampled_from(",;\t|"),
            "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
            "lineterminator": st.sampled_from(["\r\n", "\n", "\r"]),
            "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        }
    ),
)
def test_a_table_gives_its_labels_however_it_is_saved(
    suffix, names, headers, order, above, gap, form
):
    labels = dict(zip(LABELS, names * 4, strict=True))
    rows = [(*headers, "notes"), *((file, f"{label} ", "so, so") for file, label in labels.items())]
    rows = [[row[n] for n in order] for row in rows]
    rows.insert(gap, [])
    findings = Findings()
    assert read(save(f"p/t{suffix}", rows, above=above, **form), findings) == labels
    assert findings.problems == []


@pytest.mark.usefixtures("_images")
@settings(max_examples=150, derandomize=True)
@given(
    suffix=st.sampled_from([".csv", ".jsonl", ".json", ".xlsx"]),
    place=st.integers(0, 200),
    cut=st.integers(0, 200),
    noise=st.text('",;\n\0[]{}/.\\ 1é', max_size=4).map(str.encode) | st.binary(max_size=3),
)
@example(".csv", 0, 200, b"")
@example(".csv", 0, 200, b",,")
def test_a_damaged_table_is_read_or_refused_but_never_crashes(suffix, place, cut, noise):
    file = save(f"p/t{suffix}", [("path", "label"), *ROWS])
    content = file.read_bytes()
    file.write_bytes(content[:place] + noise + content[place + cut :])
    with suppress(InputError):
        read_table(file, Findings())


@pytest.mark.usefixtures("_images")
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_tables_and_lists_are_read_in_the_encodings_of_windows(encoding):
    file = save("p/t.csv", [("path", "label"), *ROWS], encoding=encoding)
    assert read(file) == LABELS
    assert read_lines(file)[3] == (4, "2.png,forêt")


@pytest.mark.parametrize(
    ("label", "encoding"),
    [("forêt", "cp1252"), ("forêt", "mac_roman"), ("łódź", "cp1250"), ("猫", "shift_jis")],
)
def test_no_older_encoding_is_guessed(label, encoding):
    rows = [("path", "label"), ("0.png", "ash"), ("1.png", label)]
    with pytest.raises(InputError, match="line 3 is not UTF-8"):
        read(save("p/t.csv", rows, encoding=encoding))


@pytest.mark.parametrize("table", ["metadata.parquet", "metadata.xls", "Metadata.ods"])
def test_a_table_that_cannot_be_read_is_not_passed_over(table):
    rows = [(f"day{n % 4}/{name}", label) for n, (name, label) in enumerate(ROWS)]
    touch(f"p/{table}", *(f"p/{path}" for path, _ in rows))
    with pytest.raises(InputError, match=f"{table} is of a kind that is not read"):
        find_images(Path("p"), Findings())
    save("p/metadata.xlsx", [("file_name", "label"), *rows])
    assert by_name(find_images(Path("p"), Findings()).train) == LABELS


@pytest.mark.usefixtures("_images")
@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".xlsx"])
def test_a_mark_for_a_missing_label_is_no_class_and_no_group(suffix):
    marks = ["", " ", None, "NA", "n/a", "#N/A", "NaN", "NULL", "<NA>", "?", "-", "no_label", "[]"]
    marks += ["Unlabeled", "#REF!", "\\N", "#NV", "#WERT!", "#N/D", "TBD", "undefined", "-1"]
    unlabelled = [(f"u{n}.png", mark) for n, mark in enumerate(marks)]
    touch(*(f"p/{name}" for name, _ in unlabelled))
    rows = [("path", "label", "group"), *((*row, "NA") for row in ROWS + unlabelled)]
    findings = Findings()
    assert read(save(f"p/t{suffix}", rows), findings) == LABELS
    (problem,) = findings.problems
    assert problem.message.endswith(f"has no label. Such rows are left out: {len(marks)}.")
    assert set(findings.table_groups.values()) == {""}


@pytest.mark.usefixtures("_images")
@pytest.mark.parametrize(
    "cell",
    [
        *(joiner.join(["ash", "elm"]) for joiner in [" ", ", ", ";", "|", "+", "/", " and ", "\n"]),
        "Ash red oak elm",
        "ash;birch",
        "['ash', 'birch']",
        '{"choices": ["ash", "elm"]}',
    ],
)
def test_a_cell_with_several_labels_is_refused(cell):
    rows = [("path", "label"), *ROWS, ("a.png", "red oak"), ("b.png", cell)]
    with pytest.raises(InputError, match="line 15 has several labels"):
        read(save("p/t.csv", rows))


@pytest.mark.parametrize(
    "names", ["DE,FR,NA", "good,torn label,no label", "-1,+1", "-1,0,1", "-2,-1,0,1,2,3"]
)
def test_a_mark_is_a_class_among_its_like(names):
    labels = {f"{n}.png": name for n, name in enumerate(names.split(","))}
    touch(*labels)
    assert read(save("t.csv", [("path", "label"), *labels.items()])) == labels


@pytest.mark.parametrize("names", ["0,1,2,-1", "1.0,2.0,-1.0", "0,1,cat,-1"])
def test_minus_one_is_no_class_among_numbers_that_count_the_classes(names):
    rows = [(f"{n}.png", name) for n, name in enumerate(names.split(","))]
    touch(*dict(rows))
    assert read(save("t.csv", [("path", "label"), *rows])) == dict(rows[:-1])


@pytest.mark.parametrize(
    "names",
    ["0,1,NA", "A,B,NA", "OK,NG,NA", "label_0,label_1,no_label", "good,torn label,unlabeled"],
)
def test_a_mark_among_other_kinds_of_names_is_no_class_in_tables_and_folders(names):
    rows = [(f"{name}/{n}.png", name) for n, name in enumerate(names.split(","))]
    touch(*(f"p/{path}" for path, _ in rows))
    classes = {label for _, label in rows[:-1]}
    assert set(read(save("p/t.csv", [("path", "label"), *rows])).values()) == classes
    assert set(classes_in(Path("p"))) == classes


def test_a_name_that_holds_another_is_one_label():
    names = ["truck", "pickup truck", "maillot", "maillot, tank suit", "ash", "ash_truck", "none"]
    names += ["A", "A+", "Aves;Corvus", "[other]", "unknown"]
    labels = {f"{n}.png": name for n, name in enumerate(names)}
    touch(*labels)
    assert read(save("t.csv", [("path", "label"), *labels.items()])) == labels


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".xlsx"])
def test_a_number_is_one_label_with_or_without_decimals(suffix):
    touch("1.png", "2.png", "3.png")
    file = save(f"t{suffix}", [("id", "label"), (1, 7), (2, 7.0), (3, 0)])
    assert read(file) == {"1.png": "7", "2.png": "7", "3.png": "0"}


@pytest.mark.usefixtures("_images")
@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".xlsx"])
@pytest.mark.parametrize(
    "marks", [(0.0, 1.0), ("0,00", "1,00"), ("0.0e+00", "1.0e+00"), (False, True), ("", "x")]
)
def test_a_column_for_each_class_may_hold_any_yes_and_no(suffix, marks):
    names = sorted(set(LABELS.values()))
    rows = [(file, *(marks[label == name] for name in names)) for file, label in ROWS]
    assert read(save(f"p/t{suffix}", [("image", *names), *rows])) == LABELS
    rows[1] = ("1.png", marks[1], marks[1], marks[0])
    with pytest.raises(InputError, match="several labels: ash, elm"):
        read(save(f"p/t{suffix}", [("image", *names), *rows]))


def test_a_stray_cell_among_columns_for_each_class_is_named():
    rows = [("image", "ash", "elm"), ("0.png", 1, 0), ("1.png", 0, "maybe"), ("2.png", 0, 1)]
    with pytest.raises(InputError, match="line 3 has 'maybe' under 'elm'"):
        read(save("t.csv", rows))


@pytest.mark.parametrize(
    ("on_disk", "in_table"),
    [
        ("upload/1/0a1b2c3d-é {}", lambda n: "/data/upload/1/" + quote(f"0a1b2c3d-é {n}")),
        (
            "images/é {}",
            lambda n: "http://localhost/data/upload/3/" + quote(f"0a1b2c3d-é {n}"),
        ),
        ("my photos/{}", lambda n: f"/data/local-files/?d=work/my%20photos/{n}"),
        ("images/{}", lambda n: f"s3://bucket/set/{n}"),
        ("images/100%25 {}", lambda n: f"C:\\Users\\ann\\images\\100%25 {n}"),
        ("images/{}", lambda n: f"../input/trees/images/{n}"),
        ("Images/IMG_{}", lambda n: f"images/img_{n.upper()}"),
        (unicodedata.normalize("NFD", "forêt/{}"), lambda n: f"forêt/{n}"),
    ],
)
def test_images_are_found_under_the_paths_of_another_machine(on_disk, in_table):
    touch(*(f"p/{on_disk.format(name)}" for name in LABELS))
    rows = [(n, in_table(name), label) for n, (name, label) in enumerate(ROWS)]
    expected = {Path(on_disk.format(name)).name: label for name, label in ROWS}
    assert read(save("p/export.csv", [("id", "image", "choice"), *rows])) == expected


@pytest.mark.usefixtures("_images")
def test_label_studios_full_export_gives_the_choices_that_stand():
    def annotation(label, **more):
        return {"result": [{"type": "choices", "value": {"choices": [label]}}], **more}

    rows = [
        (7, {"image": name}, [annotation(label), annotation("yew", was_cancelled=True)])
        for name, label in ROWS
    ]
    assert read(save("p/export.json", [("id", "data", "annotations"), *rows])) == LABELS


@pytest.mark.parametrize("folder", ["part_{}", "images_{}/images", "all/sets/{}"])
@pytest.mark.parametrize("parts", [2, 5])
def test_a_tables_images_may_lie_in_several_folders(folder, parts):
    touch(*(f"p/{folder.format(n % parts)}/{name}" for n, name in enumerate(LABELS)))
    rows = [(name.removesuffix(".png"), label) for name, label in ROWS]
    assert read(save("p/truth.csv", [("image_id", "label"), *rows])) == LABELS


def test_images_that_are_found_in_a_test_folder_are_not_trained_on():
    touch(*(f"p/{'train' if n < 9 else 'test'}/{name}" for n, name in enumerate(LABELS)))
    table = read_table(save("p/t.csv", [("path", "label"), *ROWS]), Findings())
    assert (by_name(table["train"]), by_name(table["test"])) == (dict(ROWS[:9]), dict(ROWS[9:]))


def test_a_missing_image_is_not_replaced_by_its_namesake_in_another_set():
    touch(*(f"p/train/{name}" for name in list(LABELS)[1:]), "p/test/0.png", "p/test/1.png")
    table = read_table(save("p/t.csv", [("path", "label"), *ROWS]), Findings())
    assert not any("test" in file for files in table["train"].values() for file in files)


def test_whole_copies_beside_the_parts_are_not_taken_in_silence():
    touch(*(f"p/{f}/{name}" for n, name in enumerate(LABELS) for f in (f"part{n % 3}", "edges")))
    with pytest.raises(InputError, match="could be those in p/edges or in p/part"):
        read(save("p/t.csv", [("path", "label"), *ROWS]))


@pytest.mark.parametrize("table", ["metadata.jsonl", "metadata.csv", "Labels.xlsx"])
@pytest.mark.parametrize("root", ["p", "p/train"])
@pytest.mark.parametrize("days", [1, 4])
def test_a_table_overrules_folders_that_only_store_its_images(table, root, days):
    rows = [(f"day{n % days}/{name}", label) for n, (name, label) in enumerate(ROWS)]
    touch(*(f"{root}/{path}" for path, _ in rows))
    save(f"{root}/{table}", [("file_name", "label"), *rows])
    assert by_name(find_images(Path("p"), Findings()).train) == LABELS
    assert by_name(classes_in(Path(root))) == LABELS


@pytest.mark.parametrize("table", ["annotations.csv", "metadata.json"])
@pytest.mark.parametrize("folder", ["", "train/"])
def test_folders_are_not_taken_for_classes_against_a_table_of_another_name(table, folder):
    rows = [(f"{folder}day{n % 4}/{name}", label) for n, (name, label) in enumerate(ROWS)]
    touch(*(f"p/{path}" for path, _ in rows))
    save(f"p/{table}", [("file_name", "label"), *rows])
    with pytest.raises(InputError, match=f"{table} labels the images in .* otherwise"):
        classes_in(Path("p", folder))
    assert len(classes_in(Path("p", folder), depth=1)) == 4


def test_a_competitions_download_gives_its_training_table():
    touch(*(f"p/train_images/{name}" for name in LABELS), "p/test_images/0.png")
    save("p/train.csv", [("image_id", "label"), *ROWS])
    save("p/sample_submission.csv", [("image_id", "label"), ("0.png", "yew")])
    assert by_name(find_images(Path("p"), Findings()).train) == LABELS
    shutil.make_archive("download", "zip", "p")
    assert by_name(classes_in(Path("download.zip/train.csv"))) == LABELS


@pytest.mark.parametrize(
    "rows",
    [
        [("file_name", "label"), *((f"{label}/{name}", ord(label[0])) for name, label in ROWS)],
        [("file_name", "label"), ("0.png", "elm"), *ROWS[1:]],  # since moved to its right folder
        [("name", "label"), ("ash", "Fraxinus"), ("elm", "Ulmus")],
        [("ash", "elm", "forêt")],
    ],
)
def test_class_folders_stay_the_classes_beside_a_table(rows):
    touch(*(f"p/{label}/{name}" for name, label in ROWS))
    save("p/labels.csv", rows)
    assert by_name(find_images(Path("p"), Findings()).train) == LABELS


@pytest.mark.usefixtures("_images")
def test_a_workbook_has_one_sheet_of_labels():
    book = openpyxl.load_workbook(file := save("p/t.xlsx", [("path", "label"), *ROWS]))
    book.create_sheet("Read me", 0).append(["Name", "Ann"])
    book.save(file)
    assert read(file) == LABELS
    book.copy_worksheet(book["Sheet"])
    book.save(file)
    with pytest.raises(InputError, match="each of the sheets Sheet, Sheet Copy"):
        read(file)


def test_a_fault_is_named_by_its_line_in_the_file():
    Path("t.csv").write_text('Title\n\npath,label,notes\n1.png,a,"two\nlines"\n\n2.png,a,b,c\n')
    Path("t.jsonl").write_text('{"path": "1.png"}\n\n{"path": }\n')
    for name, message in [("t.csv", "line 7 has more cells"), ("t.jsonl", "line 3 is not JSON")]:
        with pytest.raises(InputError, match=message):
            read(Path(name))


def test_tables_past_a_limit_are_refused_under_caps_on_memory_and_time():
    def write(name, columns, rows):
        Path(name).write_text("path" + "".join(f",c{n}" for n in range(columns)) + "\na,1" * rows)

    write("wide.csv", 60_000, 1)
    write("cells.csv", 10_000, 10_000)
    write("allowed.csv", 19_999, 3)
    Path("keys.jsonl").write_text("".join(f'{{"k{n}": 1}}\n' for n in range(10_000)))
    touch("large.csv")
    os.truncate("large.csv", MAX_TABLE_BYTES + 1)
    os.mkfifo("pipe.csv")
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1000000"] = "path"
    book.save("stray.xlsx")
    causes = {
        "wide.csv": "The limit is 20,000",
        "cells.csv": "50,000,000 cells",
        "keys.jsonl": "50,000,000 cells",
        "stray.xlsx": "50,000,000 cells",
        "large.csv": "more than 500 MB",
        "pipe.csv": "not a regular file",
        "allowed.csv": "Most of the images",
    }
    script = f"""
from pathlib import Path
from trainers.data.findings import Findings
from trainers.data.label_table import InputError, read_table
for name in {list(causes)}:
    try:
        read_table(Path(name), Findings())
    except InputError as error:
        print(error)
"""

    def cap():
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
        resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))

    env = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    said = subprocess.check_output([sys.executable, "-c", script], preexec_fn=cap, env=env)
    for cause, line in zip(causes.values(), said.decode().splitlines(), strict=True):
        assert cause in line


def test_a_workbook_is_measured_as_it_unpacks(monkeypatch):
    monkeypatch.setattr("trainers.data.text_file.MAX_TABLE_BYTES", 10**6)
    with zipfile.ZipFile("t.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", " " * 2 * 10**6)
    with pytest.raises(InputError, match="more than 1 MB"):
        read_columns(Path("t.xlsx"), bool, "rows")


@pytest.mark.parametrize(
    ("table", "meant", "other"),
    [
        ("train.csv", "train/images", "test"),
        ("train.csv", "images", "train_masks"),
        ("labels.csv", "images/all", "thumbs"),
        ("labels.csv", "images/all", "masks"),
        ("labels.csv", "train", "train/resized"),
        ("train.csv", "seg_train", "backup/old"),
        ("test.csv", "test/images", "train"),
        ("labels.csv", "images/all", "gt"),
        ("train.csv", "train/images", "train/labels"),
    ],
)
def test_namesakes_in_a_folder_for_something_else_get_no_labels(table, meant, other):
    touch(*(f"p/{folder}/{name}" for folder in (meant, other) for name in LABELS))
    classes = read_table(save(f"p/{table}", [("path", "label"), *ROWS]), Findings())["train"]
    assert {Path(file).parent for files in classes.values() for file in files} == {Path("p", meant)}


def test_validation_rows_may_lie_among_the_training_images():
    touch(*(f"p/{folder}/{name}" for folder in ("train", "extra/images") for name in LABELS))
    rows = [(*row, "val" if place % 2 else "train") for place, row in enumerate(ROWS)]
    table = read_table(save("p/labels.csv", [("path", "label", "split"), *rows]), Findings())
    assert {Path(f).parent.name for of in table["validation"].values() for f in of} == {"train"}


def test_an_earlier_releases_study_keeps_the_nearest_folder():
    touch(*(f"p/{folder}/{name}" for folder in ("train/images", "test") for name in LABELS))
    table = read_table(save("p/train.csv", [("path", "label"), *ROWS]), Findings(is_careful=False))
    assert {Path(f).parent.name for of in table["train"].values() for f in of} == {"test"}


def test_namesakes_in_two_splits_are_refused_however_deep_each_has_them():
    touch(*(f"p/{folder}/{name}" for folder in ("train/images", "test") for name in LABELS))
    with pytest.raises(InputError, match="Begin each path with its folder"):
        read(save("p/labels.csv", [("path", "label"), *ROWS]))


def test_rows_in_a_test_folder_are_not_outvoted_by_other_folders():
    rows = [(f"{folder}/{name}", label) for folder in ("a", "b", "test") for name, label in ROWS]
    touch(*(f"p/{path}" for path, _ in rows))
    with pytest.raises(InputError, match="the split 'a' is not train, val or test"):
        read(save("p/labels.csv", [("path", "label"), *rows]))


def test_whole_numbers_as_pandas_writes_them_are_a_models_classes():
    touch("p/a.png", "p/b.png")
    table = save(
        "p/fixes.csv", [("path", "label"), ("a.png", "1.0"), (Path("p/b.png").absolute(), "2.0")]
    )
    assert by_name(classes_in(table, known=["1", "2", "3"])) == {"a.png": "1", "b.png": "2"}


@pytest.mark.usefixtures("_images")
def test_a_camera_raw_file_in_a_table_is_left_out_with_a_warning():
    touch("p/raw.NEF")
    table, findings = (
        save("p/labels.csv", [("path", "label"), *ROWS, ("raw.NEF", "ash")]),
        Findings(),
    )
    assert read(table, findings) == LABELS
    assert [problem.kind for problem in findings.problems] == ["unsupported format"]
