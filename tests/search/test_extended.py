"""The extended study, the limit on base accuracy, and what is said of the winner."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

import search
from search.api.saving import _KeptArtifacts
from search.results.history import recipe_of
from search.results.results import read_results
from spaces import registry
from spaces.defaults import named_defaults
from spaces.errors import InputError
from spaces.experiment import Experiment
from spaces.fscil import CUB200
from spaces.heads import BestHeadSettings
from spaces.jobs import parse_job
from spaces.portfolio import PORTFOLIO
from spaces.recipe import STRONG
from spaces.registry import techniques_of
from spaces.sampling import sample_extended
from spaces.space import Space
from spaces.variation import Variation
from storage.database import Database
from tests.support import ROOT
from tests.support.jobs import digits, make_job
from tests.support.scripted import merit, run_all, work_off
from trainers.run.preparation import Prepared
from trainers.validation.tuner import Tuner

REWEIGHTING = techniques_of("reweighting")


def drawn(fixed=(), ranges=(), is_pretrained=False, count=40, flip=False):
    space = Space.parse(dict(fixed), dict(ranges), [*REWEIGHTING, BestHeadSettings])
    experiment = Experiment.model_construct(weights="any" if is_pretrained else None, flip=flip)
    no_search = space.without_search(named_defaults(STRONG, experiment))
    return [*sample_extended(space, REWEIGHTING, count, 1, experiment, no_search)]


def test_it_starts_from_joint_strong_and_draws_only_the_rates_of_each_solver():
    recipes = drawn()
    first, rest = recipes[0], recipes[1 + len(PORTFOLIO) :]
    assert (first.method, first.shared.solver) == ("balanced-softmax+best-head+offset", "muon")
    assert {r.without_head().method for r in rest} == {"joint", *(t.name for t in REWEIGHTING)}
    moved = {
        (r.shared.solver, r.shared.lr != 0.1, "muon_lr" in params, "adamw_lr" in params)
        for r in rest
        for params in [r.to_params()]
    }
    assert moved == {
        ("sgd", True, False, False),
        ("muon", True, True, False),
        ("adamw", False, False, True),
    }
    assert all(r.shared.warmup and r.shared.label_smoothing for r in rest)
    assert drawn(count=5) == recipes[:5]


def test_it_tries_any_way_up_early_unless_flips_are_off_or_the_user_has_decided():
    def tried(**options):
        return [recipe.part("head").any_way_up for recipe in drawn(**options)]

    assert tried(flip=True)[:3] == [False, True, False]
    assert not any(tried(flip=False))
    assert not any(tried(flip=True, fixed={"best-head.any_way_up": False}))
    assert all(tried(flip=False, fixed={"best-head.any_way_up": True}))


def test_a_trial_with_turns_reads_the_turned_view():
    pairs = {(bool(recipe.shared.turns), recipe.part("head").turned) for recipe in drawn()}
    assert pairs == {(False, False), (True, True)}


def test_it_keeps_to_what_is_fixed_or_narrowed_and_spares_pretrained_weights_from_muon():
    recipes = drawn({"solver": "adamw"}, {"label_smoothing": {"low": 0.0, "high": 0.05}})
    assert {r.shared.solver for r in recipes} == {"adamw"}
    assert max(r.shared.label_smoothing for r in recipes) <= 0.05
    assert {r.shared.solver for r in drawn(is_pretrained=True)} == {"sgd", "adamw"}


@pytest.mark.parametrize(("score", "winner"), [(70, "best-extended"), (20, "best-without-head")])
def test_the_best_extended_trial_is_confirmed_and_the_papers_space_keeps_its_row(score, winner):
    def accuracy(job, recipe):
        if "best-head" in recipe.method:
            return score
        return 10 if recipe.part("head") else merit(recipe)

    verdict = run_all(accuracy, paper_only=False, trials=6)
    rows = {row.role: row for row in verdict.contenders}
    assert verdict.winner == winner
    assert rows["best-without-head"].method == "cmo+ldam+imbsam"
    assert (rows["best-extended"].metrics["acc_last"].mean, rows["best-extended"].trials) == (
        score,
        6,
    )
    confirmed = search.trials("s/confirmation")
    assert [t.seed for t in confirmed if "best-head" in t.method] == [2, 3, 4] * 3
    heads = {trial.method.split("+")[-2] for trial in search.trials("s/head")}
    assert heads == {head.name for head in techniques_of("head")} > {"whitened", "ridge", "crt"}


def test_a_head_that_wins_one_half_by_luck_is_valued_by_the_other_half():
    def folds(job, recipe):
        is_lucky = "tau-norm" in recipe.method
        return [(90, 10), (10, 90)] if is_lucky else [(44, 44), (44, 44)]

    def accuracy(job, recipe):
        return (50 if "tau-norm" in recipe.method else 44) if recipe.part("head") else merit(recipe)

    search.start("all", name="s", workers=0, trials=4, paper_only=True)
    work_off(accuracy, folds=folds)
    verdict = search.best("s").verdict
    (with_head,) = (row for row in verdict.contenders if row.role == "best-with-head")
    assert (verdict.winner, with_head.validation) == ("best-without-head", (10 + 44) / 2)


def test_a_search_is_resumed_with_the_scope_that_it_was_started_with(cli):
    start = ("start", "--taxonomy", "all", "--trials", 2, "--workers", 0, "--name")
    cli(*start, "paper", "--paper-only")
    assert "paper_only is True there" in cli(*start, "paper").err
    cli(*start, "wide")
    assert "paper_only is False there" in cli(*start, "wide", "--paper-only").err
    assert [s.name for s in search.status() if s.stage == "extended"] == ["wide/extended"]


BASE_AND_NEW = {"joint": (60, 0), "ldam": (20, 90), "etf": (56, 30), "teen": (40, 50)}


def scripted(job, recipe):
    return BASE_AND_NEW.get(recipe.method, (30, 10))


@pytest.mark.parametrize(
    ("limit", "best", "warnings"),
    [
        (None, "ldam", []),
        (4, "etf", []),
        (3, "ldam", ["none is shown to keep its base accuracy within 3 points"]),
    ],
)
def test_the_best_trial_keeps_the_limit_or_is_warned_of(cli, limit, best, warnings):
    options = {"objective": "gacc_last", "max_base_drop": limit}
    search.start("reweighting", name="s", trials=4, workers=0, **options)
    work_off(scripted)
    found = search.best("s")
    assert (found.method, len(found.warnings)) == (best, len(warnings))
    shown = " ".join(cli("best", "s").out.split())
    assert all(warning in shown for warning in warnings)
    assert found.baseline.metrics["base_acc"] == 60


@pytest.mark.slow
@pytest.mark.parametrize(("limit", "best"), [(None, "ldam"), (5, "teen"), (4, "etf")])
def test_an_fscil_row_is_held_against_its_own_base_session(limit, best):
    methods = ["joint", "ldam", "etf", "teen"]
    options = {"objective": "gacc_last", "max_base_drop": limit}
    search.benchmark(methods, name="b", seeds=[1], workers=0, **options)
    work_off(scripted, base_session_acc=45)
    assert search.best("b").method == best


def test_the_default_objective_prefers_a_trial_that_keeps_both_sides():
    search.start("reweighting", name="s", trials=4, workers=0)
    work_off(scripted)
    assert search.best("s").method == "etf"


def test_an_offset_is_fitted_again_for_another_objective_on_the_same_models():
    options = {"seeds": [1], "workers": 0}
    search.benchmark(["joint-strong"], name="first", **options)
    work_off(lambda job, recipe: 50, artifact=b"weights")
    search.benchmark(["joint-strong"], name="second", objective="acc_last", **options)
    waiting = [(t.method, t.session) for t in search.trials("second") if t.state == "WAITING"]
    # The one without a session is the rehearsal's.
    assert waiting == [("balanced-softmax+whitened+offset", session) for session in (None, 1, 2)]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("run --method joint --as-published --set muon_lr=0.2", "no effect without solver=muon"),
        ("start --method ldam --set solver=adamw --set lr=0.1", "adamw reads adamw_lr"),
        ("benchmark --methods joint --set adamw_lr=0.1", "no effect without solver=adamw"),
        ("run --method ldam --max-base-drop 3", "--method ldam+offset"),
        ("run --method joint-full+offset", "none is left"),
        ("run --method teen+cmo", "cannot join cmo"),
        ("start --taxonomy extended --paper-only", "nothing is left"),
        ("start --taxonomy all --halving --epochs 27 --max-base-drop 1", "does not go with"),
        ("start --taxonomy all --max-base-drop -1", "greater than or equal to 0"),
    ],
)
def test_what_could_not_work_is_refused_with_its_cause(cli, command, cause):
    output = cli(*command.split())
    assert (output.code != 0, cause in " ".join(output.err.split())) == (True, True), output.err


@pytest.mark.parametrize(
    ("taxonomy", "key"), [("extended", "best-head.any_way_up"), ("head", "class-mean.turned")]
)
def test_a_search_takes_a_turned_view_unless_its_backbone_is_frozen(published, taxonomy, key):
    options = {"settings": {key: True}, "trials": 2, "workers": 0}
    with pytest.raises(InputError, match=f"takes no {key}"):
        search.start(taxonomy, backbone=published("vit"), **options)
    search.start(taxonomy, name="s", **options)
    assert any(trial.params.get(key) for trial in search.trials("s"))


@pytest.mark.slow
def test_a_plugin_head_conforms_and_joins_the_head_study():
    page = (ROOT / "docs/plugins.md").read_text().partition("## Writing a head")[2]
    Path("mine.py").write_text(page.partition("```python")[2].partition("```")[0])
    assert all(search.check_method("median+offset", plugins=["mine.py"]).values())
    search.start("head", name="s", trials=7, workers=0, plugins=["mine.py"])
    assert search.trials("s")[-1].method == "median+offset"


@pytest.mark.slow
def test_the_best_trial_gives_a_model_and_a_recipe_with_its_head_and_offset(
    cli, folder, monkeypatch
):
    small = {"dataset": folder, "backbone": "resnet8", "epochs": 2, "device": "cpu"}
    aim = {"objective": "harmonic", "max_base_drop": 10, "validation": "rehearsal"}
    search.start("extended", name="s", trials=2, workers=1, **small, **aim)
    best = search.best("s")
    chosen = search.trials("s")[best.number].heads[0]
    assert f"({chosen.head} head, offset {chosen.offset:+.2f})" in " ".join(
        cli("best", "s").out.split()
    )
    search.save_recipe("s", "recipe.toml")
    again = search.run(config="recipe.toml", sessions="last", save="run.safetensors", device="cpu")
    assert (again.heads[0].head, again.heads[0].offset) == (chosen.head, chosen.offset)
    with monkeypatch.context() as patch:
        patch.setattr(Tuner, "sweep", lambda *_: pytest.fail("It chose again."))
        search.save_model("s", "best.safetensors", device="cpu")
    ours, theirs = (search.predict(f"{n}.safetensors", folder / "test") for n in ("best", "run"))
    assert ours == theirs
    assert "trade-off" not in search.report("s", out="out").missing


@pytest.mark.slow
def test_saving_takes_no_model_from_the_rehearsal_of_an_older_version(monkeypatch):
    search.start("extended", name="s", trials=1, epochs=1, workers=1, device="cpu")
    with Database() as db:
        _, rows = read_results(db, "s").best_recipe(None)
        model = parse_job(rows[0].spec).trained_model()
        assert _KeptArtifacts(db, rows).read(model)
        monkeypatch.setattr(registry, "SHARED_VERSION", registry.SHARED_VERSION + 1)
        assert not _KeptArtifacts(db, rows).read(model)


def test_a_head_trial_keeps_the_plugins_of_its_result_and_no_others():
    loser = {"params": {}, "plugins": {"focal": "y"}}
    spec = {"params": {"lr": 0.1}, "plugins": {"median": "x"}, "finalists": [loser]}
    result = {"method": "median", "params": {"lr": 0.2}}
    study = SimpleNamespace(variation_in=lambda spec: Variation())
    assert recipe_of(SimpleNamespace(spec=spec, result=result), study).plugins == {"median": "x"}


def test_an_offset_leaves_a_methods_published_settings_as_they_are():
    prepared = Prepared(
        replace(digits(), published=CUB200), make_job(digits()).experiment, digits().shared
    )
    assert (
        prepared.defaults("teen+offset") == prepared.defaults("teen") != prepared.defaults("joint")
    )


def test_a_limit_whose_reference_failed_is_not_called_kept():
    search.start("reweighting", name="s", trials=2, workers=0, max_base_drop=50)
    work_off(lambda job, recipe: 50 if recipe.techniques else None)
    assert "none is shown to keep" in search.best("s").warnings[0]


@pytest.mark.parametrize(
    ("methods", "options", "validations"),
    [
        (["teen"], {"max_base_drop": 3}, []),
        (["joint"], {"max_base_drop": 3, "validation": "rehearsal"}, [("joint", "last")]),
        (["offset"], {"joint_data": "all"}, [("joint", "last")]),
        (
            ["offset"],
            {"joint_data": "all", "validation": "spare"},
            [("joint", 1), ("joint", "last")],
        ),
    ],
)
def test_no_joint_model_is_trained_for_validation_twice_or_in_vain(methods, options, validations):
    search.benchmark(methods, name="b", seeds=[1], workers=0, **options)
    with Database() as db:
        specs = [job.spec for job in read_results(db, "b").history.jobs]
    found = [(s["method"], s.get("sessions")) for s in specs if s["split"] == "validation"]
    assert [own for own in found if own[0] == "joint"] == validations
