"""By default a lead is a method's own: rows are matched, and five shots are all the labels."""

import re
import shutil
from pathlib import Path

import pytest

import search
from search.api.results import results_of
from search.render.study_answer import answer_of
from search.render.subject import Subject
from search.render.verdict_tables import differences
from spaces.errors import InputError
from tests.support.scripted import merit, run_all, work_off
from tests.support.studies import jobs_of

SHARED = ("solver", "muon_lr", "lr", "batch_size", "warmup", "label_smoothing", "best_epoch")
WORTH = {"balanced-softmax": 2, "whitened": 9, "offset": 4, "savc": 1, "s3c": 3}


def worth(job, recipe):
    parts = sum(WORTH.get(part.name.removeprefix("incremental-"), 0) for part in recipe.techniques)
    return (
        30 + parts + 20 * (recipe.shared.solver == "muon") + 5 * bool(recipe.shared.label_smoothing)
    )


def finished(methods=None, **options):
    search.benchmark(methods, name="b", workers=0, **{"seeds": [1, 2], "epochs": 2} | options)
    work_off(worth)
    return {row.label: row for row in search.best("b").benchmark}


def answer(**options):
    """The sentences that a report opens with, without drawing its figures."""
    return " ".join(answer_of(Subject(results_of("b", None), **options)).sentences())


def test_default_rows_train_alike_and_the_lead_is_between_matched_rows():
    rows = finished()
    assert {tuple(row.params[name] for name in SHARED) for row in rows.values()} == {
        ("muon", 0.08, 0.1, 64, 0.15, 0.2, False)
    }
    text = answer()
    assert '"joint-strong" minus "savc+whitened+offset" is +1.0 in harmonic' in text
    assert "also differ" not in text
    steps = "solver +20.0, label smoothing +5.0, head +9.0, offset +4.0, "
    steps += "old images and balanced-softmax +2.0."
    assert f"From the plain baseline's 30.0 to 70.0, step by step: {steps}" in text
    assert 'its best matched rival is s3c. "teen" minus "s3c" is -3.0' in answer(headline="teen")


@pytest.mark.parametrize(
    ("methods", "others"),
    [
        ("joint-strong,teen", "head, test views and offset"),
        ("joint,teen[solver=sgd]", "solver"),
        ("joint,teen[lr=0.01,warmup=0]", "rates and warm-up"),
        ("joint,teen@3", "epochs"),
        ("whitened,teen+whitened[whitened.blocks=last]", "head settings"),
        ("whitened,teen+whitened[whitened.mirror=false]", "test views"),
    ],
)
def test_no_lead_is_stated_between_rows_that_differ_in_more(methods, others):
    finished(methods, flip=True)
    assert f"They also differ in {others}, so that is no lead" in answer()
    assert "is better" not in answer()


def test_a_joint_row_with_the_validation_tenth_has_no_lead():
    finished("joint,teen", joint_data="all")
    assert "They also differ in base images, so that is no lead" in answer()


def test_a_network_that_loads_no_weights_is_no_match_for_a_pretrained_one(published):
    def protocol(job, recipe):
        return {"pretraining": None if recipe.method == "yourself" else job.experiment.weights}

    options = {"backbone": published("resnet"), "finetune": "full", "image_size": 16, "seeds": [1]}
    search.benchmark("joint,yourself", name="b", workers=0, **options)
    work_off(worth, protocol=protocol)
    assert "They also differ in pretraining, so that is no lead" in answer()


def test_a_matched_pair_is_preferred_to_the_two_best_rows():
    finished("joint-strong,joint,teen")
    assert '"joint" minus "teen"' in answer()


def test_a_ladder_has_the_mirrored_view_as_a_step_where_images_may_be_flipped(cli):
    finished("joint-strong", ladder="joint-strong", flip=True, seeds=[1])
    assert "with mirrored view" in cli("best", "b").out
    mirrors = {job.spec["params"].get("whitened.mirror") for job in jobs_of("b")}
    assert mirrors == {None, False, True}
    for methods, message in (("teen", "ends at joint training"), ("joint", "Unknown row")):
        with pytest.raises(InputError, match=message):
            search.benchmark(methods, name="other", ladder="teen", workers=0)


def test_a_verdict_has_matched_rivals_and_a_ladder(cli):
    verdict = run_all(lambda job, recipe: merit(recipe) + 9 * recipe.is_tuned(), paper_only=False)
    rows = {row.role: row for row in verdict.contenders}
    for role in ("matched-standard", "matched-paper"):
        assert rows[role].method.endswith(tuple(verdict.winning().method.split("+")[-1:]))
        assert all(rows[role].params.get(k) == verdict.winning().params.get(k) for k in SHARED)
    shown = " ".join(cli("best", "s").out.split())
    better, _, others = shown.partition("differ from it in more than their techniques")
    assert "matched standard training (+" in better
    assert "standard joint training (+" not in better
    assert "It is ahead of standard joint training (+" in others
    assert re.search(r"old images and [\w+-]+ \+", others)


def test_a_row_has_settings_of_its_own_which_tuning_leaves(cli):
    labels = ["teen", "teen[teen.alpha=0.6, lr=0.05]@3"]
    rows = finished(",".join(labels), settings={"teen.alpha": 0.2}, tune=3, seeds=[1])
    assert [(r.params["teen.alpha"], r.epochs) for r in rows.values()] == [(0.2, 2), (0.6, 3)]
    tried = [t.params for t in search.trials("b") if t.study == f"b/tune-{labels[1]}"]
    assert [(params["teen.alpha"], params["lr"]) for params in tried] == [(0.6, 0.05)] * 3
    assert labels[1] in cli("best", "b").out


@pytest.mark.parametrize(
    ("label", "message"),
    [
        ("teen[alpha=0.6]", "teen.alpha"),
        ("teen[fact.eta=0.1]", "Unknown setting"),
        ("teen[teen.alpha=2]", "teen.alpha cannot be"),
        ("teen[0.6]", "settings go in brackets"),
        ("teen[teen.alpha=0.6", "settings go in brackets"),
        ("teen[adamw_lr=0.1]", "would have no effect"),
        ("teen+crt", "cannot join crt"),
        ("incremental-ridge+whitened", "cannot join whitened"),
    ],
)
def test_a_wrong_row_is_refused_with_its_cause(label, message):
    with pytest.raises(InputError, match=message):
        search.benchmark(label, workers=0)


def test_among_trials_that_learn_no_new_class_the_most_accurate_wins():
    search.start("reweighting", name="s", trials=4, workers=0)
    work_off(lambda job, recipe: (merit(recipe) + 20 * (recipe.method == "etf"), 0))
    assert search.best("s").method == "etf"


@pytest.mark.slow
def test_wrong_spare_images_change_no_default_number(folder):
    listed = {line for file in folder.glob("index_list/*") for line in file.read_text().split()}
    wrong = shutil.copytree(folder, "wrong")
    spares = [f for f in folder.glob("train/*/*") if str(f.relative_to(folder)) not in listed]
    for file, other in zip(sorted(spares), sorted(spares, reverse=True), strict=True):
        shutil.copyfile(other, Path(wrong, file.relative_to(folder)))

    def numbers(dataset, name, **options):
        small = {"dataset": dataset, "backbone": "resnet8", "epochs": 1, "seeds": 1, "workers": 1}
        methods = ["joint-strong", "teen+whitened+offset"]
        rows = search.benchmark(methods, name=name, **small | options)
        return [(row.validation, row.metrics) for row in rows]

    assert numbers(folder, "right") == numbers(wrong, "wrong")
    assert numbers(folder, "r", validation="spare") != numbers(wrong, "w", validation="spare")


def test_the_terminal_states_the_lead_too(cli):
    finished("joint-strong,joint,teen")
    assert '"joint" minus "teen" is +0.0' in " ".join(cli("best", "b").out.split())


def test_only_joint_strong_smooths_balanced_softmax_evenly():
    key = "balanced-softmax.smooth_to"
    rows = finished("joint-paper,balanced-softmax,joint-strong", seeds=[1])
    assert [row.params[key] for row in rows.values()] == ["prior", "prior", "uniform"]
    verdict = run_all(lambda job, recipe: merit(recipe), head=False)
    smoothed = [row for row in verdict.contenders if key in row.params]
    assert [row.role for row in smoothed if row.params[key] != "prior"] == ["no-search"]


def test_an_ablation_smooths_evenly_only_once_it_has_the_head():
    def accuracy(job, recipe):
        return 50 if recipe.part("balance") else 20

    verdict = run_all(accuracy, trials=2, paper_only=False, head=False)
    steps = [(row.method, row.params.get("balanced-softmax.smooth_to")) for row in verdict.ablation]
    assert steps[1:3] == [("balanced-softmax", "prior"), ("balanced-softmax+whitened", "uniform")]


def test_tuning_is_a_step_of_its_own_and_excuses_no_rate_that_a_label_fixes():
    methods = "joint-strong,teen+whitened+offset[lr=0.00001]"
    search.benchmark(methods, name="b", seeds=1, epochs=2, tune=3, ladder="joint-strong", workers=0)
    work_off(lambda job, recipe: worth(job, recipe) + 10 * (recipe.shared.weight_decay != 5e-4))
    assert "solver +20.0, label smoothing +5.0, other rates +10.0" in answer()
    assert "They also differ in rates" in answer()
    decays = [t.params["weight_decay"] for t in search.trials("b") if "/tune-" in t.study]
    assert decays[:3] == decays[3:]


def test_a_ladder_with_a_failed_step_says_so_and_shows_no_gains():
    search.benchmark("joint-strong", name="b", seeds=[1, 2], ladder="joint-strong", workers=0)
    work_off(lambda job, recipe: None if (recipe.shared.solver, job.seed) == ("sgd", 2) else 50)
    assert "Failed: the ladder's plain baseline (1 of 2 seeds)" in answer()
    assert "step by step" not in answer()


def test_among_rows_that_learn_no_new_class_the_most_accurate_wins():
    search.benchmark("joint,ldam,etf", name="b", seeds=1, workers=0)
    work_off(lambda job, recipe: ({"joint": 20, "ldam": 80, "etf": 50}[recipe.method], 0))
    assert search.best("b").method == "ldam"


def test_the_verdicts_table_calls_the_winner_better_only_than_fair_rivals():
    run_all(lambda job, recipe: merit(recipe) + 9 * recipe.is_tuned(), paper_only=False)
    rows = differences(Subject(results_of("s", None))).rows
    calls = {rival: (call, others == "nothing") for rival, _, _, call, others in rows}
    assert calls["standard joint training"] == ("ahead", False)
    assert calls["matched standard training"] == ("better", True)
