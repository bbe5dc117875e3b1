"""Images of one scene are found, and no split puts them on both of its sides."""

import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from spaces.errors import InputError
from spaces.experiment import DataOptions
from tests.support.folders import write_noise
from tests.support.scenes import ALTERATIONS, resaved, scene, scenes_of, write_bursts
from trainers.data import agreements, neighbours, pictures
from trainers.data.catalog import load_dataset
from trainers.data.decoding import Unreadable
from trainers.data.findings import Findings
from trainers.data.folder import classes_in
from trainers.data.groups import SEEN_IN_TRAINING
from trainers.data.hold_out import held_out_groups
from trainers.data.splits import partition_for_testing, partition_for_tuning
from trainers.data.subject_cells import may_name_subjects
from trainers.validation.folds import NO_FOLD, assign_folds
from trainers.validation.rounds import halves


def load(path, **options):
    return load_dataset(str(Path(path).absolute()), DataOptions(**options))


def groups_in(path, **options):
    """Return the names of the files in each group that has several."""
    images, members = load(path, one_task=True, **options).train, {}
    for row, group in enumerate(images.groups.tolist()):
        members.setdefault(group, set()).add(Path(images.name(row)).stem)
    return sorted(sorted(names) for names in members.values() if len(names) > 1)


@pytest.mark.parametrize("how", ALTERATIONS)
def test_an_altered_picture_joins_its_original_and_no_other(how):
    write_bursts("photos", {"a": 6, "b": 6}, shots=1)
    ALTERATIONS[how](scene(0, 2)).save("photos/a/other.png")
    assert groups_in("photos") == [["other", "shot0_a2"]]
    assert groups_in("photos", groups="none") == []


def test_the_frames_of_a_slow_pan_are_one_group_though_its_ends_share_nothing():
    write_bursts("photos", {"a": 4, "b": 4}, shots=1)
    wide = Image.fromarray(np.hstack([scene(7, part) for part in range(3)]))
    for frame in range(40):
        wide.crop((6 * frame, 0, 6 * frame + 128, 96)).save(f"photos/a/frame{frame}.png")
    assert list(map(len, groups_in("photos"))) == [40]


def test_a_fixed_camera_does_not_make_all_its_pictures_one_scene():
    for label, name in enumerate("ab"):
        Path("photos", name).mkdir(parents=True)
        for number in range(12):
            picture = scene(9, 9)
            picture.paste(scene(label, number).crop((0, 0, 80, 64)), (24, 16))
            picture.save(f"photos/{name}/{name}{number}.png")
    Image.open("photos/a/a0.png").save("photos/a/again.jpg", quality=90)
    assert groups_in("photos") == [["a0", "again"]]


def test_a_resaved_copy_under_another_label_is_one_group_and_a_conflict():
    write_bursts("photos", {"a": 4, "b": 4}, shots=1)
    resaved(scene(0, 1)).save("photos/b/misfiled.jpg")
    assert groups_in("photos") == [["misfiled", "shot0_a1"]]
    (problem,) = load("photos", one_task=True).findings.problems
    assert all(part in problem.message for part in ("misfiled", "shot0_a1", "other label"))


def test_an_added_photo_is_compared_only_with_a_few_others(monkeypatch):
    load(write_bursts("photos", {"a": 30, "b": 30}, shots=1), one_task=True)
    scene(5, 5).save("photos/a/late.jpg")
    pairs, measure = [], agreements.agreement
    monkeypatch.setattr(agreements, "agreement", lambda *args: pairs.append(1) or measure(*args))
    load("photos", one_task=True)
    assert 0 < len(pairs) < 30


def test_the_index_of_a_large_class_finds_near_neighbours(monkeypatch):
    monkeypatch.setattr(neighbours, "BLOCK", 400)
    monkeypatch.setattr(neighbours, "CELL", 70)
    rng = np.random.default_rng(0)
    twins = np.tile(rng.normal(size=(1000, 64)), (2, 1)) + 0.5 * rng.normal(size=(2000, 64))
    found = neighbours.nearest(neighbours.whitened(twins.astype("f")), np.arange(2000), -1)
    assert len({row for row, others in found if others[0] % 1000 == row % 1000}) > 1850


@pytest.mark.parametrize("header", ["group", "Group ID", "group_name"])
def test_a_tables_column_gives_groups_across_classes(header):
    files = sorted(write_noise("data", {"a": 3, "b": 3}).glob("*/*"))
    cells = zip(files, ["Ann", "ann ", "", "ann", "", "7"], strict=True)
    rows = [f"{file.relative_to('data')},{group},{file.parent.name}" for file, group in cells]
    Path("data/table.csv").write_text("\n".join([f"path,{header},label", *rows]))
    assert groups_in("data/table.csv") == [["a3_00", "a3_01", "b3_00"]]
    assert groups_in("data/table.csv", groups="pictures") == []


def test_a_column_of_patients_gives_groups_unless_it_repeats_the_labels():
    files = sorted(write_noise("data", {"a": 3, "b": 3}).glob("*/*"))

    def groups_with(headers, *columns):
        cells = zip(files, *columns, strict=True)
        rows = [f"{f.relative_to('data')},{f.parent.name},{','.join(more)}" for f, *more in cells]
        Path("data/table.csv").write_text("\n".join([f"path,label,{headers}", *rows]))
        return groups_in("data/table.csv")

    by_patient = [["a3_00", "a3_01"], ["b3_01", "b3_02"]]
    assert groups_with("lesion_id,Patient ID", "123455", "112344") == by_patient
    assert groups_with("group,patient", "123456", "112344") == []
    assert groups_with("lesion_id,patient", ["7", "", "", "", "", ""], "112344") == by_patient
    assert groups_with("video,part_id", ["yes", "no"] * 3, "112344") == by_patient
    assert groups_with("subject_id", "aaabbb") == []
    assert len(groups_with("patient", "555777")) == 2
    assert groups_with("age", "112344") == []


def test_an_unknown_column_that_goes_with_the_labels_is_refused_until_it_is_settled():
    files = sorted(write_noise("data", {"a": 20, "b": 20}).glob("*/*"))

    def groups_with(header, cell_of, **options):
        rows = [
            f"{f.relative_to('data')},{f.parent.name},{cell_of(n)}" for n, f in enumerate(files)
        ]
        Path("data/table.csv").write_text("\n".join([f"path,label,{header}", *rows]))
        return groups_in("data/table.csv", **options)

    with pytest.raises(InputError, match=r"same 'MRN' .* head it 'group'.* --groups pictures"):
        groups_with("MRN", lambda row: row // 4)
    assert len(groups_with("group", lambda row: row // 4)) == 10
    assert groups_with("breed", lambda row: row // 4, groups="pictures") == []
    assert groups_with("age", lambda row: row % 10) == []
    assert groups_with("class_id", lambda row: row // 20) == []
    assert groups_with("checksum", lambda row: row) == []
    assert groups_with("width", lambda row: row // 4) == []
    assert groups_with("score", lambda row: row // 4 / 10) == []
    with pytest.raises(InputError, match="same 'MRN'"):
        groups_with("group,MRN", lambda row: f",{row // 4}")


@pytest.mark.parametrize("header", ["group", "patient_id", "MRN"])
def test_a_table_beside_class_folders_gives_their_groups(header):
    files = sorted(write_noise("data", {"a": 20, "b": 20}).glob("*/*"))
    rows = [f"{file.relative_to('data')},{row // 4}" for row, file in enumerate(files)]
    Path("data/metadata.csv").write_text("\n".join([f"file_name,{header}", *rows]))
    if header == "MRN":
        with pytest.raises(InputError, match="same 'MRN'"):
            groups_in("data")
    else:
        assert len(groups_in("data")) == 10


def write_patients(table, header, row_of, folder="data"):
    files = sorted(write_noise(folder, {"a": 8, "b": 8}).glob("*/*"))
    rows = [row_of(file.relative_to("data"), n // 2) for n, file in enumerate(files)]
    Path("data", table).write_text("\n".join([header, *rows]))


def test_a_split_folder_has_the_groups_of_the_table_above_it():
    write_patients("metadata.csv", "file,patient", "{},{}".format, "data/train")
    assert len(groups_in("data/train")) == len(groups_in("data")) == 8


def test_an_unreadable_table_above_a_split_folder_is_refused_as_it_may_hold_the_groups():
    write_patients("metadata.csv", "file,patient", "{},{},stray".format, "data/train")
    with pytest.raises(InputError, match=r"may name the groups.*line 2 has more cells"):
        groups_in("data/train")
    assert groups_in("data/train", groups="pictures") == []


@pytest.mark.parametrize("path", ["data", "data/../data", "data/a/.."])
def test_images_to_learn_keep_their_groups_however_their_folder_is_spelled(path):
    write_patients("metadata.csv", "file,patient", "{},{}".format)
    classes = classes_in(Path(path), findings=(findings := Findings()))
    assert len({findings.table_groups[file] for files in classes.values() for file in files}) == 8


@pytest.mark.parametrize("header", ["group,patient", "group_name,group_id"])
def test_a_column_of_groups_that_repeats_the_folders_is_passed_over(header):
    write_patients("metadata.csv", f"file,{header}", lambda f, n: f"{f},{f.parent.name},{n}")
    assert len(groups_in("data")) == 8


def test_patients_are_refused_where_they_would_be_lost_or_become_the_classes():
    write_patients("metadata.csv", "Image Index,Patient ID", "{},{}".format)
    with pytest.raises(InputError, match="cannot give the groups"):
        groups_in("data")
    assert groups_in("data", groups="pictures") == []
    shutil.rmtree("data")
    write_patients("metadata.csv", "file,patient", lambda f, n: f"{f.name},{n}", "data/images")
    with pytest.raises(InputError, match="could be the column 'patient' or the images' folders"):
        groups_in("data")


def test_groups_that_repeat_the_subfolders_of_classes_count():
    files = write_noise("data", {"a/p1": 2, "a/p2": 3, "b/p3": 2, "b/p4": 3}).glob("*/*/*")
    rows = [f"{file.relative_to('data')},{file.parent.name}" for file in files]
    Path("data/metadata.csv").write_text("\n".join(["file,group", *rows]))
    assert len(groups_in("data", class_depth=1)) == 4


def test_a_table_of_other_things_above_a_split_folder_is_no_obstacle():
    write_patients("metadata.csv", "id,video", lambda _, n: f"talk{n},v{n}", "data/train")
    assert groups_in("data/train") == []


def test_a_table_that_lists_the_classes_is_no_obstacle():
    write_patients("labels.csv", "id,name", lambda file, n: f"{n},{file.parent.name}")
    assert groups_in("data") == []


def test_subjects_are_found_among_many_small_classes_and_in_one_rare_class():
    base = [(f"{label}{n // 6}", label) for label in "abcde" for n in range(30)]
    assert may_name_subjects(base + [(f"p{n}", f"new{n}") for n in range(30)] * 5)
    healthy = [(f"h{n}", "healthy") for n in range(1000)]
    assert may_name_subjects(healthy + [(f"s{n}", "sick") for n in range(10)] * 10)


@pytest.mark.parametrize("common", [0.5, 0.95])
def test_cells_that_are_drawn_blindly_are_hardly_ever_taken_for_subjects(common):
    random = np.random.default_rng(0)

    def is_taken(images, names):
        cells, labels = random.integers(names, size=images), random.random(images) < common
        return may_name_subjects(zip(cells.tolist(), labels.tolist(), strict=True))

    sizes = [(40, 10), (40, 40), (200, 60), (200, 400)]
    assert sum(is_taken(*size) for size in sizes for _ in range(250)) <= 1


def test_a_tables_only_other_column_holds_its_labels_even_if_it_is_called_group():
    files = write_noise("data", {"a": 2, "b": 2}).glob("*/*")
    rows = [f"{file.relative_to('data')},{file.parent.name}" for file in files]
    Path("data/table.csv").write_text("\n".join(["path,group", *rows]))
    assert load("data/table.csv", one_task=True).class_names == ("a", "b")


def test_subfolders_and_names_give_groups_and_a_rule_that_gives_none_is_refused():
    write_noise("photos", {"a/x": 1, "a/x/inner/x": 2, "a/y": 1, "b/z": 2, "b": 1})
    expected = [["x1_00", "x2_00", "x2_01"], ["z2_00", "z2_01"]]
    assert groups_in("photos", groups="subfolders") == expected
    assert groups_in("photos", groups="^(.).*_[0-9]+", class_depth=1) == expected
    for rule, cause in [("subfolder", "no image is named so"), ("(", "no regular expression")]:
        with pytest.raises(InputError, match=cause):
            groups_in("photos", groups=rule, class_depth=1)
    with pytest.raises(InputError, match="--groups subfolders"):
        groups_in("photos")


def test_the_pictures_find_all_but_one_of_fifty_bursts_whole_and_join_no_two():
    write_bursts("photos", dict.fromkeys("abcde", 10))
    scenes = [[name.partition("_")[2] for name in names] for names in groups_in("photos")]
    assert all(len(set(found)) == 1 for found in scenes)
    assert sum(len(found) == 3 for found in scenes) >= 49


@pytest.mark.parametrize("groups", ["auto", "_(.*)"])
@pytest.mark.parametrize("validation", ["rehearsal", "spare"])
def test_no_split_of_a_search_parts_a_group(validation, groups):
    write_bursts("photos", dict.fromkeys("abcde", 10))
    dataset = load("photos", base_classes=3, groups=groups)
    tuning, testing = (
        partition_for_tuning(dataset, validation, 1),
        partition_for_testing(dataset, 1),
    )
    pairs = [(dataset.train, dataset.read_test())]
    pairs += [(partition.train, partition.held_out) for partition in (tuning, testing)]
    held_out = tuning.held_out
    varied = held_out.take(held_out.labels == held_out.labels.max())
    half = halves(varied.labels, varied.groups, 3)[0]
    for one, other in [*pairs, (varied.take(half.fitted), varied.take(half.scored))]:
        assert len(one) and len(other)  # noqa: PT018
        assert not set(one.groups) & set(other.groups)
        assert groups == "auto" or not set(scenes_of(one)) & set(scenes_of(other))
    assert set(held_out.labels) == set(tuning.train.labels)
    assert np.bincount(dataset.read_test().labels).tolist() == [6] * 5

    blind = load("photos", base_classes=3, groups="none")
    assert set(scenes_of(blind.train)) & set(scenes_of(blind.read_test()))


def test_a_class_of_one_scene_is_scored_by_a_choice_that_has_not_seen_it():
    labels, groups = np.array([[0, 0, 1, 1, 2, 2, 3, 3], [0, 1, 2, 2, 3, 3, 4, 4]])
    rounds = halves(labels, groups, base_classes=2)
    assert sum(half.scored for half in rounds).tolist() == [1] * 8
    for half in rounds:
        assert not set(groups[half.fitted]) & set(groups[half.scored])
        assert set(labels[half.fitted] // 2) == {0, 1}


def test_groups_that_span_all_classes_leave_a_day_to_test_and_two_to_rehearse_on():
    files = write_noise("data", dict.fromkeys("abcde", 24)).glob("*/*")
    rows = [f"{f.relative_to('data')},{f.parent.name},day {int(f.stem[-2:]) % 6}" for f in files]
    Path("data/table.csv").write_text("\n".join(["path,label,group", *rows]))
    dataset = load("data/table.csv", base_classes=4)
    tuning = partition_for_tuning(dataset, "rehearsal", 1)
    days = [set(part.groups) for part in (tuning.train, tuning.held_out, dataset.read_test())]
    assert list(map(len, days)) == [3, 2, 1]
    assert len(set.union(*days)) == 6
    with pytest.raises(InputError, match="'e' shares its group with another class"):
        partition_for_tuning(dataset, "shots", 1)


def test_other_groups_among_the_test_images_make_another_test_set():
    files, found = sorted(write_noise("data", dict.fromkeys("abc", 8)).glob("*/*")), []
    for test_group in ("", "one patient"):
        ends = {False: "train,", True: f"test,{test_group}"}
        rows = [f"{f.relative_to('data')},{f.parent.name},{ends[f.stem[-1] > '5']}" for f in files]
        Path("data/table.csv").write_text("\n".join(["path,label,split,group", *rows]))
        found.append(load("data/table.csv", base_classes=2))
    assert found[0].fingerprint == found[1].fingerprint
    assert found[0].test_fingerprint() != found[1].test_fingerprint()


def test_a_base_class_of_one_scene_is_refused_by_name():
    write_bursts("photos", {"a": 8, "b": 8, "c": 8, "d": 2})
    for file in Path("photos/c").glob("*_c[1-7].jpg"):
        file.unlink()
    with pytest.raises(InputError, match=r"too few: c\. .* --groups none"):
        partition_for_testing(load("photos", base_classes=3), 1)


def test_a_given_test_set_loses_the_scenes_of_training_and_keeps_its_own_groups():
    write_bursts("photos/train", dict.fromkeys("abc", 4), shots=1)
    write_bursts("photos/test", dict.fromkeys("abc", 3), shots=2, first=3)
    dataset = load("photos", base_classes=2)
    test = dataset.read_test()
    assert set(scenes_of(test)) == {f"{name}{number}" for name in "abc" for number in (4, 5)}
    assert (dataset.findings.skipped[SEEN_IN_TRAINING], len(set(test.groups))) == (6, 6)


def test_a_study_keeps_the_groups_that_it_started_with(monkeypatch):
    write_bursts("photos/train", dict.fromkeys("abc", 3), shots=2)
    write_bursts("photos/test", dict.fromkeys("abc", 2), shots=2, first=2)
    first, options = load("photos", base_classes=2), DataOptions(base_classes=2)
    manifest = first.manifest(True)
    monkeypatch.setattr("trainers.data.pictures.NearCopies", None)
    again = load_dataset(str(Path("photos").absolute()), options, manifest=manifest)
    assert again.fingerprint == first.fingerprint
    assert again.read_test().groups.tolist() == first.read_test().groups.tolist()


labelled_groups = st.lists(
    st.tuples(st.integers(0, 3), st.integers(0, 12)), min_size=1, max_size=60
)


@given(labelled_groups)
def test_every_fold_has_whole_groups_and_leaves_every_class_something_to_fit(pairs):
    labels, groups = np.array(pairs).T
    labels = np.unique(labels, return_inverse=True)[1]
    folds = assign_folds(groups, labels)
    assert len(set(zip(groups, folds, strict=True))) == len(set(groups))
    assert all(set(labels[folds != fold]) == set(labels) for fold in set(folds) - {NO_FOLD})


@given(labelled_groups, st.integers(1, 2))
def test_holding_out_leaves_each_class_its_least_number_of_groups(pairs, kept):
    classes = {name: [g for label, g in pairs if label == name] for name, _ in pairs}
    held_out = held_out_groups(classes, dict.fromkeys(classes, 2), kept)
    for groups in map(set, classes.values()):
        assert len(groups - held_out) >= min(kept, len(groups))


def test_a_long_video_is_not_held_out_in_place_of_a_tenth():
    groups = [0] * 90 + list(range(1, 11))
    assert Counter(g in held_out_groups({"a": groups}, {"a": 10}, 1) for g in groups)[True] == 10


def test_objects_before_and_after_a_defect_do_not_hide_their_own_bursts():
    write_bursts("photos", {"sound": 5})
    Path("photos/stained").mkdir()
    for file in Path("photos/sound").iterdir():
        stained = Image.open(file)
        stained.paste("black", (40, 30, 60, 50))
        stained.save(f"photos/stained/{file.name}")
    assert len(set(load("photos", one_task=True).train.groups)) <= 10


def test_a_column_adds_to_the_pictures_unless_it_is_trusted():
    files = sorted(write_bursts("data", {"a": 3, "b": 3}, shots=2).glob("*/*"))
    rows = [f"{file.relative_to('data')},{file.parent.name},{file.stem}" for file in files]
    Path("data/table.csv").write_text("\n".join(["path,label,group", *rows]))
    assert len(groups_in("data/table.csv")) == 6
    assert groups_in("data/table.csv", groups="column") == []


def test_a_file_that_fails_once_is_named_and_not_remembered(monkeypatch):
    write_bursts("photos", {"a": 2, "b": 2}, shots=1, first=77)
    look_of = pictures.look_of

    def failing(file):
        if file.endswith("a77.jpg"):
            raise Unreadable("it is busy")
        return look_of(file)

    with monkeypatch.context() as patch:
        patch.setattr(pictures, "look_of", failing)
        with pytest.raises(InputError, match=r"a77\.jpg could not be read a moment ago"):
            groups_in("photos")
    assert groups_in("photos") == []
