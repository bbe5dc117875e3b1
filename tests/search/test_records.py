"""A stored study is a record: it reads the same whatever the defaults and the planner become."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import search
from spaces import registry
from spaces.jobs import parse_job
from spaces.shared import SharedSettings
from tests.support import ROOT
from tests.support.scripted import merit, work_off
from tests.support.studies import jobs_of

# What a later release might change, as edits to the source.
CHANGES = {
    "spaces/shared.py": [('] = "sgd"', '] = "adamw"'), ("= 5e-4", "= 1e-3")],
    "spaces/reweighting.py": [("= 30.0", "= 20.0"), ("= 0.9999", "= 0.99")],
    "spaces/fscil.py": [("Temperature = 16.0", "Temperature = 8.0")],
    "spaces/heads.py": [('Blocks = "last"', 'Blocks = "two-stages"')],
    "spaces/recipe.py": [('"cmo.mix_prob": 0.2', '"cmo.mix_prob": 0.3')],
    "spaces/defaults.py": [('"warmup": 0.15', '"warmup": 0.05')],
    "spaces/study.py": [("FRESH_SEEDS) % 2**32", "100) % 2**32")],
    "spaces/registry.py": [("SHARED_VERSION = ", "SHARED_VERSION = 100 + ")],
    "search/planning/search_plan.py": [('then("test"', 'then("testing"')],
}
READ_EVERYTHING = """
import sys
from pathlib import Path
import search
from search.cli.commands import execute
for study in search.status():
    for words in ("trials", "trials --json", "best", "best --json"):
        print(execute([*words.split(), study.name]))
    if not study.stage:
        print(search.save_recipe(study.name, f"{sys.argv[1]}-{study.name}.toml").read_text())
search.report("table", sys.argv[1])
print(*(table.read_text() for table in sorted(Path(sys.argv[1]).glob("tables/*.csv"))))
print(search.list_parts("ldam"), file=sys.stderr)
"""


def read_everything(source, name):
    path = f"import sys; sys.path.insert(0, {str(source)!r})\n"
    done = subprocess.run(
        [sys.executable, "-c", path + READ_EVERYTHING, name], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout, done.stderr.splitlines()[-1]


@pytest.mark.slow
def test_changed_defaults_change_nothing_that_a_stored_study_says():
    search.start("all", name="whole", trials=4, workers=0)
    search.start(method="teen", trials=2, workers=0)
    methods = "joint,joint-paper,ldam+class-mean,joint-strong"
    search.benchmark(methods, name="table", seeds=[1, 2], tune=2, max_base_drop=5, workers=0)
    work_off(lambda job, recipe: merit(recipe) + getattr(job, "seed", 0))

    later = Path("later").absolute()
    for package in ("search", "spaces", "storage", "trainers"):
        shutil.copytree(ROOT / package, later / package)
    for file, edits in CHANGES.items():
        text = (later / file).read_text()
        for old, new in edits:
            assert old in text, f"Choose another default to change than {old} in {file}."
            text = text.replace(old, new)
        (later / file).write_text(text)

    (before, defaults_before), (after, defaults_after) = map(read_everything, (ROOT, later), "ab")
    assert defaults_after != defaults_before
    assert "The winner is " in before
    assert after == before


def test_a_job_spells_out_every_setting_that_has_an_effect():
    search.benchmark("joint,class-mean,s3c,joint-strong", seeds=1, as_published=True, workers=0)
    idle = {"muon_lr", "adamw_lr", "adamw_decay"}
    for job in jobs_of("digits-benchmark"):
        spec, recipe = job.spec, parse_job(job.spec).recipe()
        assert spec["params"].keys() >= recipe.all_params().keys() - idle
        assert ("muon_lr" in spec["params"]) == (spec["params"]["solver"] == "muon")
        assert spec["experiment"].keys() == type(parse_job(spec).experiment).model_fields.keys()


def test_a_saved_recipe_trains_the_same_under_other_defaults(monkeypatch):
    search.start(method="ldam", trials=1, workers=0)
    work_off(lambda job, recipe: 50)
    file = search.save_recipe("digits-ldam", "recipe.toml")
    assert tomllib.loads(file.read_text())["set"]["solver"] == "muon"

    others = SharedSettings(solver="adamw", label_smoothing=0.3, lr=1).to_params()
    monkeypatch.setattr("trainers.run.preparation.Prepared.defaults", lambda *_, **__: others)
    monkeypatch.setattr("search.api.run._train", lambda request, job, *_: job)
    assert search.run(config=file).params == search.best("digits-ldam").params


@pytest.mark.parametrize("part", ["ldam", "shared"])
def test_a_new_version_of_the_code_reuses_no_result_and_declines_a_queued_job(monkeypatch, part):
    search.start(method="ldam", name="old", trials=1, workers=0)
    work_off(lambda job, recipe: 50)
    versions_of = registry.versions_of
    monkeypatch.setattr(
        registry,
        "versions_of",
        lambda names: {k: v + (k == part) for k, v in versions_of(names).items()},
    )
    assert search.start(method="ldam", name="new", trials=1, workers=0).complete == 0
    with pytest.raises(search.InputError, match="cannot add to that"):
        search.start(method="ldam", name="old", trials=2, workers=0)
    parse_job(jobs_of("new")[-1].spec).require_code()
    with pytest.raises(search.InputError, match="trains ldam otherwise"):
        parse_job(jobs_of("old")[-1].spec).require_code()
