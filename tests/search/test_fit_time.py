"""How a fit spends its --time, and what its dry run shows."""

from pathlib import Path

import pytest

import search
from spaces.fit import HEADS
from tests.support.folders import write_class_folders

SIZES = {0: 25, 1: 25, 2: 25, 3: 25}


@pytest.fixture
def plan(published, monkeypatch):
    monkeypatch.setenv("SEARCH_CACHE", str(Path("without-features").absolute()))
    write_class_folders("photos", SIZES)

    def call(time, **options):
        usual = {"backbone": published("resnet"), "workers": 1, "dry_run": True}
        return search.fit("photos", time=time, **usual | options)

    return call


def stage(plan, name):
    return next((stage for stage in plan.stages if stage.stage == name), None)


def test_dear_heads_are_left_out_before_the_images_shrink(plan, seconds_per_image):
    seconds_per_image(10, per_score=0.0375)  # 1,000 s for the features, and 300 s for each head
    roomy, short, shorter = plan("2h"), plan("45m"), plan("21m")
    assert [stage(p, "frozen").trials for p in (roomy, short)] == [len(HEADS), 3]
    assert stage(short, "frozen").heads == stage(roomy, "frozen").heads[:3]
    assert [min(p.image_sizes.values()) for p in (roomy, short, shorter)] == [16, 16, 8]
    assert (roomy.notes, short.seconds < 45 * 60) == ((), True)
    assert "only 3 heads" in short.notes[0]


def test_a_network_that_takes_only_its_own_size_keeps_it(plan, published, seconds_per_image):
    seconds_per_image(10)
    short = plan("5m", backbone=published("swin"))
    assert list(short.image_sizes.values()) == [16]
    assert not any("smaller" in note for note in short.notes)


def test_a_gpu_is_never_timed_in_the_commands_own_process(plan, monkeypatch):
    for module in ("search.planning.fits", "trainers.run.stopwatch"):
        monkeypatch.setattr(f"{module}.needs_child", lambda _: True)
    monkeypatch.setattr("trainers.run.probe.Probe.__init__", None)
    assert stage(plan("2h"), "lora").seconds > 0


def test_a_fit_runs_the_heads_of_its_plan_and_says_what_it_left_out(plan, seconds_per_image):
    seconds_per_image(10, per_score=0.0375)
    found = plan("45m", dry_run=False)
    assert len(search.trials(found.study)) == 3
    assert any("only 3 heads" in sentence for sentence in found.answer)
    assert [stage.stage for stage in plan("45m", save="other").stages] == ["saving"]


def test_it_warns_where_one_head_alone_takes_too_long(cli, plan, published, seconds_per_image):
    seconds_per_image(1e-4, per_score=0.0375)
    asked = ("fit", "photos", "--backbone", published("resnet"), "--workers", 0, "--time")
    assert "Warning: even a frozen backbone needs more than --time" in cli(*asked, "5m").err
    assert "Warning" not in cli(*asked, "15m").err


def test_fine_tuning_leaves_time_for_its_heads(plan, seconds_per_image):
    seconds_per_image(1)
    without_heads = stage(plan("200m"), "lora").epochs
    seconds_per_image(1, per_score=0.02)
    with_heads = plan("200m")
    assert 2 <= stage(with_heads, "lora").epochs < without_heads
    assert with_heads.seconds < 200 * 60


def test_a_dry_run_times_this_machine_shows_the_plan_and_stores_nothing(cli, plan, published):
    asked = ("fit", "photos", "--backbone", published("resnet"), "--time", "100h", "--dry-run")
    shown = cli(*asked, "--json").json
    assert (shown["images"], shown["classes"], *shown["image_sizes"].values()) == (100, 4, 16)
    stages = {stage["stage"]: stage for stage in shown["stages"]}
    assert list(stages) == ["preparing", "frozen", "lora", "full", "final", "saving"]
    assert all(stage["seconds"] > 0 for stage in stages.values())
    assert "whitened 0.6 on patches" in set(stages["frozen"]["heads"]) - set(
        stages["lora"]["heads"]
    )
    assert "100 images in 4 classes" in cli(*asked).out
    assert sorted(path.name for path in Path().iterdir()) == ["photos", "without-features"]
