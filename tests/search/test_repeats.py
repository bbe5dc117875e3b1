"""A row's printed command, typed back, gives exactly its numbers."""

import csv
import re
import shlex
from pathlib import Path
from statistics import fmean

import pytest

import search
from search.render.commands import reproduction
from search.results.results import read_results
from storage.database import Database
from tests.support.scripted import work_off
from trainers.model.file import TrainedModel

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _no_figures(monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    monkeypatch.setattr("search.render.model_figures._features", lambda *_: None)


def printed_commands(name):
    search.report(name, "out")
    script = Path("out/commands/repeat.sh").read_text()
    found = re.findall(r"\n\n# (.*)\n#.*\nsearch (.*)", script)
    return {label: shlex.split(command) for label, command in found}


def table(name):
    return list(csv.DictReader(Path(f"out/tables/{name}.csv").read_text().splitlines()))


LR = 0.0123456789  # which four digits would change
TUNED = {"tune": 2, "ranges": {"lr": {"low": 0.01, "high": 0.1, "default": LR}}}
LIMITED = {"max_base_drop": 2, "settings": {"lr": LR}}


@pytest.mark.parametrize(
    ("uses", "options"),
    [
        ({"teen": "", "ldam+class-mean+offset": "O"}, TUNED | {"validation": "rehearsal"}),
        ({"warp": "S", "joint+whitened+offset": "O"}, LIMITED | {"validation": "spare"}),
    ],
)
def test_each_row_repeats_from_its_command_in_another_folder(
    cli, folder, monkeypatch, uses, options
):
    data = {"dataset": folder, "split_seed": 3, "flip": False, "backbone": "resnet8", "epochs": 1}
    rows = search.benchmark(
        list(uses), name="b", seeds=[7], objective="harmonic", workers=1, **data, **options
    )
    commands = printed_commands("b")
    assert str(Path.cwd()) not in Path("out/index.html").read_text()
    assert f"lr={rows[0].params['lr']} " in table("settings")[0]["settings"]
    assert {row["method"]: row["uses"] for row in table("comparison")} == uses

    Path("elsewhere").mkdir()
    folder.rename(Path("elsewhere", folder.name))
    monkeypatch.chdir("elsewhere")
    for row in rows:
        again = cli(*commands[row.label], "--json").json["metrics"]
        assert again == {name: estimate.mean for name, estimate in row.metrics.items()}, row.label


def test_the_report_lists_the_shots_of_each_draw_and_the_command_of_each_run(cli, folder):
    small = {"backbone": "resnet8", "epochs": 1, "workers": 1}
    (row,) = search.benchmark(
        "prototype", name="b", dataset=folder, seeds=[1], shot_draws=2, **small
    )
    search.report("b", "out")
    commands = re.findall("^search (.*)", Path("out/commands/repeat.sh").read_text(), re.M)
    scores = [cli(*shlex.split(line), "--json").json["metrics"]["inc_acc"] for line in commands]
    assert (len(scores), fmean(scores)) == (2, row.metrics["inc_acc"].mean)
    listed, drawn = (row for row in table("shots") if row["class"] == "six")
    assert listed["shots"] == ", ".join(f"six/0{number}.png" for number in range(5))
    assert (listed["session"], drawn["drawn with"]) == (
        "2",
        "split_seed=1 class_order=1 shot_draw=2",
    )
    assert drawn["shots"] != listed["shots"]


def test_a_commands_job_is_the_rows_own_even_where_set_would_refuse_a_stored_rate(cli, monkeypatch):
    settings = {"solver": "adamw", "adamw_lr": LR}
    search.benchmark(
        "ldam+offset", name="b", seeds=[2], max_base_drop=1, settings=settings, workers=0
    )
    work_off(lambda job, recipe: 50)
    (words,) = printed_commands("b").values()
    jobs = []
    monkeypatch.setattr("search.api.run._train", lambda request, job, *_: jobs.append(job))
    assert cli(*words).code == 0
    with Database() as db:
        stored = read_results(db, "b").comparison.candidates[0].outcomes[0].last_job.spec
    of_a_study = {key: stored[key] for key in ("sessions", "keep_weights", "test_fingerprint")}
    assert jobs[0].model_dump(mode="json") | of_a_study == stored


def test_a_saved_recipe_keeps_its_limits_reference(cli, monkeypatch):
    options = {"seeds": [2], "max_base_drop": 1, "settings": {"solver": "sgd", "lr": 0.02}}
    search.benchmark("ldam+offset", name="b", workers=0, **options)
    work_off(lambda job, recipe: 50)
    jobs = []
    monkeypatch.setattr("search.api.run._train", lambda request, job, *_: jobs.append(job))
    assert cli("run", "--config", search.save_recipe("b", "recipe.toml")).code == 0
    with Database() as db:
        stored = read_results(db, "b").comparison.candidates[0].outcomes[0].last_job.spec
    assert jobs[0].base_limit.model_dump(mode="json") == stored["base_limit"]


def test_a_standard_datasets_command_says_that_it_has_no_centre_crop():
    search.start("reweighting", name="s", workers=0)
    with Database() as db:
        study = read_results(db, "s").definition
    changes = {"standard_dataset": "cub200", "crop_side": 224, "centre_crop": False}
    study = study.model_copy(update={"experiment": study.experiment.model_copy(update=changes)})
    assert "--no-centre-crop" in reproduction("again", study)


def test_a_tuning_stages_model_has_that_stages_budget():
    search.benchmark("teen@1", name="b", tune=1, epochs=2, seeds=[1], workers=0)
    work_off(lambda job, recipe: 50)
    model = search.save_model("b/tune-teen@1", "model", device="cpu")
    assert TrainedModel.load(model, "cpu").card.experiment.epochs == 1
