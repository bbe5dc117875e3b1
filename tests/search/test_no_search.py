"""A search against the fixed recipe, and the trials that vary what depends on the data."""

import shlex
import tomllib
from pathlib import Path

import optuna
import pytest
from optuna_dashboard import get_note
from PIL import Image

import search
from search.render.commands import reproduction
from search.render.formatting import distinct_names
from search.render.palette import by_technique
from search.render.subject import Subject
from search.results.results import read_results
from search.results.selection import confirmed
from spaces import portfolio
from spaces.variation import variations_of
from storage.database import Database
from tests.support.folders import write_noise
from tests.support.jobs import digits, make_job
from tests.support.scripted import run_all, work_off

STRONG = "balanced-softmax+whitened+offset"
SMALL = {"paper_only": False, "head": False, "trials_per_method": 1}


@pytest.fixture(autouse=True)
def _known_portfolio(monkeypatch):
    monkeypatch.setattr(portfolio, "PORTFOLIO", [portfolio.Entry((), {"backbone": "resnet20"})])


def definition(name="s"):
    with Database() as db:
        return read_results(db, name).definition


def scripted(gains, on_test=0):
    """Give the extended trials these gains over the fixed recipe, with the three fresh seeds."""

    def accuracy(job, recipe):
        if "best-head" not in recipe.method:
            return 50 if recipe.method == STRONG else 20
        return 50 + dict(enumerate([30, *gains], 1)).get(job.seed, on_test)

    return accuracy


@pytest.mark.slow
@pytest.mark.parametrize("gains", [(0, 1, 1), (9, -4, 4)], ids=["tiny", "noisy"])
def test_without_a_real_gain_on_fresh_seeds_every_answer_is_the_fixed_recipe(cli, gains):
    verdict = run_all(scripted(gains, on_test=20), trials=2, **SMALL)
    best = search.best("s")
    assert (verdict.winner, best.method, best.value) == ("no-search", STRONG, 50)
    found = {d.against: d.over_seeds.mean for d in verdict.differences}
    assert (found["no-search"], found["best-extended"]) == (0, pytest.approx(-20))
    recipe = tomllib.loads(search.save_recipe("s", "recipe.toml").read_text())
    assert (recipe["method"], recipe["set"]) == (STRONG, best.params)
    note = get_note(optuna.load_study(study_name="s", storage="sqlite:///fscil-search.db"))
    assert note.startswith("The search found no real gain")
    assert "found no real gain, so its winner is joint-strong" in cli("best", "s").out
    assert ("The runs vary too much" in note) == (gains == (9, -4, 4))


@pytest.mark.slow
def test_a_rival_with_another_head_is_too_close_to_call_where_it_ties(cli):
    run_all(scripted((0, 0, 0)), trials=2, **SMALL)
    said = " ".join(cli("best", "s").out.split())
    assert "It is too close to call against best of the extended study (+0.0: head" in said


def test_finalists_of_one_method_are_named_by_the_settings_in_which_they_differ():
    wide, plain = ({"lr": 0.1, "projector": width} for width in (512, 0))
    names = distinct_names([("ldam", wide), ("ldam", plain), ("cmo", wide)])
    assert names == ["ldam projector=512", "ldam projector=0", "cmo"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lead", "said"), [(-5, "searching has found no gain"), (5, "leads by 5.0 over trial 0")]
)
def test_an_extended_study_is_held_against_its_first_trial(cli, lead, said):
    search.start("extended", name="s", trials=2, workers=0)
    work_off(lambda job, recipe: 50 + lead * (job.experiment.pad_scale != 1))
    assert said in " ".join(cli("best", "s").out.split())


@pytest.mark.slow
def test_a_real_gain_wins_whatever_the_test_set_says(cli):
    verdict = run_all(scripted((2, 3, 4), on_test=-10), trials=2, **SMALL)
    (against,) = (d for d in verdict.differences if d.against == "no-search")
    assert (verdict.winner, against.over_seeds.mean) == ("best-extended", pytest.approx(-10))
    assert against.interval[0] < -10 < against.interval[1] < 0
    assert "gains +3.0 on validation and -10.0 on the test set" in " ".join(
        cli("best", "s").out.replace("−", "-").split()
    )


@pytest.mark.slow
def test_a_lead_on_the_trials_rehearsal_alone_does_not_win():
    def accuracy(job, recipe):
        is_lucky = "best-head" in recipe.method and job.experiment.rehearsal_draw == 1
        return 20 + 30 * bool(recipe.part("head")) + 20 * is_lucky

    assert run_all(accuracy, trials=2, **SMALL).winner == "no-search"


@pytest.mark.slow
def test_a_steady_gain_wins_however_much_the_rehearsals_differ():
    def accuracy(job, recipe):
        ease = 15 * job.experiment.rehearsal_draw
        return ease + 20 * bool(recipe.part("head")) + 3 * ("best-head" in recipe.method)

    assert run_all(accuracy, trials=2, **SMALL).winner == "best-extended"


@pytest.mark.slow
def test_three_runs_that_agree_do_not_win_where_other_finalists_show_much_noise():
    def accuracy(job, recipe):
        if "best-head" not in recipe.method:
            return 50 if recipe.method == STRONG else 20
        return 52 if job.experiment.pad_scale == 1 else {2: 60, 3: 40}.get(job.seed, 50)

    assert run_all(accuracy, trials=2, **SMALL).winner == "no-search"


@pytest.mark.slow
def test_a_steady_finalist_wins_where_the_one_with_the_best_mean_is_too_noisy():
    def accuracy(job, recipe):
        if "best-head" not in recipe.method:
            return 50 if recipe.method == STRONG else 20
        return 59 if job.experiment.pad_scale == 1 else {2: 70, 3: 50}.get(job.seed, 60)

    verdict = run_all(accuracy, trials=2, **SMALL)
    assert (verdict.winner, verdict.winning().validation) == ("best-extended", pytest.approx(59))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("by_seed", "winner"), [((55, 55, 55), "best-with-head"), ((75, 45, 45), "no-search")]
)
def test_a_head_trial_is_held_to_its_own_noise(by_seed, winner):
    def accuracy(job, recipe):
        return 50 if recipe.method == STRONG or job.kind == "head-trial" else 20

    search.start("all", name="s", workers=0, trials=2, **SMALL | {"head": True})
    work_off(accuracy, folds=lambda job, recipe: [(55, *by_seed)] * 2)
    with Database() as db:
        verdict = read_results(db, "s").verdict
    assert verdict.winner == winner
    best = verdict.finalists[0].metrics["harmonic"]  # the head trial, also where it does not win
    assert (best.mean, best.seeds, verdict.lead.mean) == (55, 3, pytest.approx(5))


@pytest.mark.slow
def test_no_score_of_the_trials_rehearsal_stands_beside_those_of_the_others(cli):
    def accuracy(job, recipe):
        draws = getattr(job, "rehearsal_draws", [job.experiment.rehearsal_draw])
        return 20 + 20 * bool(recipe.part("head")) + 50 * (1 in draws)

    run_all(accuracy, trials=2, **SMALL | {"head": True})
    with Database() as db:
        results = read_results(db, "s")
        rows = {row.row.role: row.validation_metrics for row in results.comparison.candidates}
        assert results.baseline.value == pytest.approx(70)
        assert read_results(db, "s/head").baseline is None
    assert rows["matched-paper"] == {}
    assert {round(row["acc_last"].mean) for row in rows.values() if row} == {20, 40}
    assert "each with its own draw of the rehearsal" in " ".join(cli("best", "s").out.split())


@pytest.mark.slow
def test_each_rehearsal_has_a_limit_of_its_own():
    def accuracy(job, recipe):
        standard = {1: 90, 2: 50, 3: 60, 4: 70}[job.experiment.rehearsal_draw]
        drop = {"joint": 0, STRONG: 9}.get(recipe.method, 2)
        return standard - drop, 40 * bool(recipe.part("head"))

    run_all(accuracy, trials=2, max_base_drop=3, **SMALL)
    with Database() as db:
        finalists = confirmed(read_results(db, "s").history)
    assert {each.recipe.method for each in finalists if not each.keeps_limit} == {STRONG}


@pytest.mark.slow
def test_the_fixed_recipe_is_shown_but_cannot_win_a_search_within_the_paper(cli):
    verdict = run_all(lambda job, recipe: 50 if recipe.method == STRONG else 20, head=False)
    found = {d.against: d.over_seeds.mean for d in verdict.differences}
    assert (verdict.winner, found["no-search"]) == ("best-without-head", pytest.approx(-30))


@pytest.mark.parametrize("options", [{}, {"as_published": True}, {"settings": {"lr": 0.3}}])
def test_the_fixed_recipe_is_what_joint_strong_gives_with_the_same_options(options):
    search.start("extended", name="s", workers=0, **options)
    (row,) = search.benchmark(["joint-strong"], workers=0, seeds=[1], **options)
    fixed = definition().no_search
    assert (fixed.method, fixed.params) == (
        row.method,
        row.params,
    )


@pytest.mark.slow
def test_a_winner_keeps_its_backbone_in_every_row_file_and_command(cli):
    def accuracy(job, recipe):
        return 20 + 30 * bool(recipe.part("head")) + 10 * (job.experiment.backbone == "resnet20")

    verdict = run_all(accuracy, trials=4, **SMALL | {"head": True})
    best = search.best("s")
    assert (best.value, best.params["backbone"], best.experiment["backbone"]) == (
        (60, "resnet20", "resnet20")
    )
    means = {row.role: row.metrics["acc_last"].mean for row in verdict.contenders}
    assert (means["no-search"], means["standard"], means["matched-standard"]) == (50, 20, 60)
    assert verdict.ablation[0].metrics["acc_last"].mean == 30
    lines = cli("best", "s").out.splitlines()
    line = next(line for line in lines if line.startswith("joint-strong, no") and "+10" in line)
    assert "backbone" in line
    recipe = tomllib.loads(search.save_recipe("s", "recipe.toml").read_text())
    assert (recipe["backbone"], "backbone" in recipe["set"]) == ("resnet20", False)
    search.benchmark(["study:s"], name="b", seeds=[1], workers=0)
    work_off(accuracy)
    assert search.best("b").value == 60


@pytest.mark.slow
def test_a_gain_from_turned_views_is_named_and_not_credited_to_the_old_images(cli):
    def accuracy(job, recipe):
        head = recipe.part("head")
        return 20 + 30 * bool(head) + 10 * getattr(head, "any_way_up", False)

    run_all(accuracy, trials=5, flip=True, backbone="resnet8", pad_scale=1, **SMALL)
    shown = " ".join(cli("best", "s").out.split())
    assert "+offset, with best-head.any_way_up=true: it scores 60.0" in shown
    assert "turned views +10.0, offset +0.0, old images and balanced-softmax +0.0, choice" in shown
    assert "choice among heads +0.0" in shown
    assert "only the test set's interval says whether the gain holds" in shown
    with Database() as db:
        groups = by_technique(*Subject(read_results(db, "s")).sampled_trials())
    assert {trial.study for trial in groups["extended"]} == {"s/extended"}
    assert {trial.study for trial in groups["combinations"]} == {"s/combination"}


@pytest.mark.parametrize(
    ("flags", "varied"),
    [
        ("", {"flip", "pad_scale", "backbone"}),
        ("--flip --backbone resnet20", {"pad_scale"}),
        ("--no-flip --pad-scale 1", {"backbone"}),
        ("--max-base-drop 3", set()),
    ],
)
def test_what_is_stated_holds_and_the_reports_command_repeats_the_study(cli, folder, flags, varied):
    start = ("start", "--taxonomy", "extended", "--dataset", folder, "--workers", 0, "--name", "s")
    assert cli(*start, *flags.split()).code == 0
    assert set(definition().space.variations) == varied
    assert cli(*shlex.split(reproduction("copy", definition()))[1:], "--workers", 0).code == 0
    assert definition("copy") == definition()
    if not flags:
        assert "its trials vary flip" in cli(*start, "--flip").err
        rows = cli("trials", "s", "--json").json
        assert {row["flip"] for row in rows if "flip" in row["params"]} == {False}


PHOTOS = {"crop_side": 224, "pad": 0, "backbone": "resnet18", "flip": True}


@pytest.mark.parametrize(
    ("fields", "varied"),
    [
        ({}, {"pad_scale", "backbone"}),  # no flips where the dataset has none
        (PHOTOS, {"flip", "centre_crop", "size_scale"}),
        (PHOTOS | {"image_size": 224}, {"flip", "centre_crop"}),
        (PHOTOS | {"standard_split": True}, {"flip"}),
        (PHOTOS | {"weights": "imagenet"}, {"flip"}),
        ({"finetune": "none"}, set()),
    ],
)
def test_only_what_suits_the_data_and_the_weights_is_varied(fields, varied):
    assert set(variations_of(make_job(digits()).experiment.model_copy(update=fields))) == varied


@pytest.mark.slow
def test_a_growing_search_grows_its_other_studies_between_two_waves():
    for trials in (4, 5):
        search.start("all", name="s", trials=trials, workers=0)
    assert [len(search.trials(f"s/{stage}")) for stage in ("reweighting", "extended")] == [5, 4]


@pytest.mark.slow
def test_a_varied_trial_is_saved_and_repeated_as_it_was_scored():
    counts = {"train/a": 20, "train/b": 20, "train/c": 20, "train/d": 5}
    photos = write_noise("photos", counts | {f"test/{name}": 2 for name in "abcd"}, side=96)
    for file in sorted(photos.glob("train/*/*.png"))[::2]:  # of several shapes, and so no tiles
        Image.open(file).resize((120, 96)).save(file)
    small = {"dataset": photos, "backbone": "resnet8", "epochs": 1, "device": "cpu"}
    small["groups"] = "none"
    search.start("extended", name="s", trials=4, workers=0, **small)
    work_off(lambda job, recipe: 60 if job.experiment.size_scale < 1 else 50)
    best = search.best("s")
    assert best.experiment["crop_side"] == 48
    ran = search.run(best.method, settings=best.params, sessions="last", save="a.model", **small)
    assert ran.experiment["crop_side"] == 48
    search.save_model("s", "b.model", device="cpu")
    assert search.predict("a.model", photos / "test") == search.predict("b.model", photos / "test")
    assert "size_scale = 0.5" in Path(search.save_recipe("s", "recipe.toml")).read_text()


def test_a_scale_that_would_do_nothing_is_refused(cli):
    assert "is for photos" in cli("run", "--method", "joint", "--size-scale", 0.5).err


@pytest.mark.slow
def test_a_difference_on_validation_leaves_out_the_rehearsal_that_picked_the_finalists():
    def accuracy(job, recipe):
        lead = 20 if job.experiment.rehearsal_draw == 1 else 4
        return 20 + 30 * bool(recipe.part("head")) + lead * ("best-head" in recipe.method)

    run_all(accuracy, trials=2, **SMALL)
    with Database() as db:
        rows = {row.row.role: row for row in read_results(db, "s").comparison.candidates}
        values = rows["best-extended"].values("validation", "harmonic")
    assert {run.seed: round(value) for run, value in values.items()} == {2: 54, 3: 54, 4: 54}
