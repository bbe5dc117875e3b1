"""Plugins in files: edited, copied to workers, and taken away again."""

import shutil
import sys
from pathlib import Path

import pytest

import search
from spaces import registry
from spaces.errors import InputError
from spaces.plugin_code import PluginFile
from tests.support import ROOT
from tests.support.manual import blocks
from tests.support.scripted import merit, work_off
from tests.support.studies import jobs_of

EXAMPLE = ROOT / "examples/plugin/fscil_search_example.py"
MINE = """\
from search import plugins
from signs.current import SIGN

class MineSettings(plugins.MethodSettings):
    name = "mine"

    def first_stage(self):
        return plugins.PrototypeSettings()

class Mine(plugins.FscilMethod):
    Settings = MineSettings

    def forward(self, images):
        return +SIGN * super().forward(images)
"""
RELEASED_FINGERPRINTS = {"sys.path": "a83bcbbdaaf2b8a2", "link": "9495bf0ad0cf8a74"}  # by 034a93f
SMALL = {"seeds": [1], "epochs": 2, "workers": 1}


@pytest.fixture(autouse=True)
def mine():
    Path("signs").mkdir()
    Path("signs/current.py").write_text("SIGN = +1")
    Path("mine.py").write_text(MINE)
    return Path("mine.py")


def edit(file, old, new):
    """At once and to the same length, which Python's cached bytecode would not notice."""
    assert old in Path(file).read_text()
    Path(file).write_text(Path(file).read_text().replace(old, new))


def accuracy(name, plugin="mine.py"):
    rows = search.benchmark(["mine", "prototype"], name=name, plugins=[plugin], **SMALL)
    return [row.metrics["acc_last"].mean for row in rows]


@pytest.mark.slow
def test_edited_code_is_trained_again_and_unchanged_code_is_reused(mine, capfd):
    ours, plain = accuracy("v1")
    assert ours == plain > 50
    edit(mine, "+SIGN", "-SIGN")
    capfd.readouterr()
    inverted, reused = accuracy("v2")
    assert (inverted < 5, reused) == (True, plain)
    assert "2 runs and 2 shared stages reused from v1." in capfd.readouterr().err
    assert inverted == search.run("mine", plugins=mine, epochs=2).metrics["acc_last"]

    edit("signs/current.py", "+1", "-1")
    assert accuracy("v3") == [plain, plain]
    assert [trial.reused_from for trial in search.trials("v3")] == [None, None, "v1", "v1"]

    Path("copy.py").write_bytes(b"\xef\xbb\xbf" + mine.read_bytes().replace(b"\n", b"\r\n"))
    accuracy("v4", "copy.py")
    assert [trial.reused_from for trial in search.trials("v4")] == ["v3", "v3", "v1", "v1"]
    assert "signs" not in sys.modules
    assert "mine" not in [part.name for part in search.list_parts()]


@pytest.mark.parametrize("way", ["sys.path", "link"])
def test_code_in_another_folder_counts_as_the_plugins(mine, way, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("repository").mkdir()
    Path("repository/statistics.py").write_text("the standard library's comes first")
    if way == "link":
        Path("signs/current.py").rename("repository/current.py")
        Path("signs/linked").symlink_to(Path("repository").absolute())
        edit(mine, "signs.current", "signs.linked.current")
    else:
        Path("signs").rename("repository/signs")
        adding = "import sys\nif 'repository' not in sys.path: sys.path.append('repository')\n"
        mine.write_text(f"{adding}import statistics\n{MINE}")
    before = PluginFile.read(mine)
    assert PluginFile.read(mine).fingerprint == before.fingerprint
    with registry.using([before]):
        registry.require_plugin("mine", RELEASED_FINGERPRINTS[way])
        with pytest.raises(InputError, match="has other code"):
            registry.require_plugin("mine", "0" * 16)
    edit(next(Path("repository").rglob("current.py")), "+1", "-1")
    after = PluginFile.read(mine)
    assert after.fingerprint != before.fingerprint
    for file, sign in [(before, 1), (after, -1)]:
        with file.imported() as module:
            assert sign == module.SIGN
    for name in ("signs", "signs.current"):  # which finding the folders has imported
        sys.modules.pop(name, None)


@pytest.mark.parametrize("command", [("benchmark", "--methods"), ("start", "--method")])
def test_a_study_keeps_to_the_code_that_it_started_with(cli, mine, command):
    queue = (*command, "mine", "--name", "s", "--workers", 0)
    assert f"--study s --plugin {mine.absolute()}" in cli(*queue, "--plugin", mine).err
    assert cli(*queue, "--plugin", mine).code == 0
    edit(mine, "+SIGN", "-SIGN")
    assert "started with other code of the plugin mine" in cli(*queue, "--plugin", mine).err
    assert "--plugin FILE.py" in cli(*queue).err


@pytest.mark.slow
def test_a_worker_with_other_code_leaves_the_job_to_one_with_a_true_copy(cli, mine):
    search.benchmark("mine", name="s", plugins=[mine], **SMALL | {"workers": 0})
    Path("elsewhere").mkdir()
    shutil.copytree("signs", "elsewhere/signs")
    copy = shutil.copy(mine, "elsewhere/renamed.py")
    edit(mine, "+SIGN", "-SIGN")
    worker = ("worker", "--device", "cpu", "--slots", 1, "--exit-when-idle")
    output = cli(*worker, "--plugin", mine)
    assert (output.code, search.trials("s")[0].state) == (1, "WAITING")
    assert "has other code here" in output.err
    assert b"FscilMethod" not in b"".join(map(Path.read_bytes, Path().glob("fscil-search.db*")))

    assert cli(*worker, "--plugin", copy).code == 0
    assert search.best("s").metrics["acc_last"] > 50


@pytest.mark.slow
def test_an_edit_while_it_runs_changes_nothing(mine):
    def break_it(trial, curve):
        mine.write_text("half a thought (")

    options = SMALL | {"seeds": [1, 2], "plugins": mine, "on_trial": break_it}
    ours, plain = search.benchmark(["mine", "prototype"], **options)
    assert (ours.seeds, ours.metrics) == ((1, 2), plain.metrics)


@pytest.mark.slow
def test_a_model_needs_its_plugin_and_warns_of_other_code(cli, mine, folder, caplog):
    search.benchmark("mine", name="s", plugins=[mine], **SMALL)
    assert cli("best", "s", "--save", "model", "--recipe", "r.toml", "--plugin", mine).code == 0
    assert cli("run", "--config", "r.toml", "--plugin", mine, "--json").json["method"] == "mine"
    assert "--plugin FILE.py" in cli("predict", "model", folder / "test/one").err
    mine.write_text(f"{MINE}# a remark")
    assert len(search.predict("model", folder / "test/one", plugins=[mine])) == 10
    assert "other code of the plugin mine" in caplog.text
    assert "has other code here" in cli("best", "s", "--save", "other", "--plugin", mine).err


WITH_A_BASE_SESSION = """
class KeptSettings(plugins.Technique):
    name = "kept"
    taxonomy = "reweighting"
    uses_counts = True

    margin: Annotated[float, plugins.Uniform(0, 1)] = 0.5

    def in_base_session(self):
        return KeptSettings(margin=0)

class Kept(Focal):
    Settings = KeptSettings
"""


@pytest.mark.slow
def test_results_read_the_same_without_the_plugin(cli, mine):
    mine.write_text(EXAMPLE.read_text() + WITH_A_BASE_SESSION)
    queued = {"plugins": mine, "workers": 0, "settings": {"class_counts": "effective"}}
    search.benchmark("centred,cmo+kept,focal+class-mean", name="b", seeds=1, tune=2, **queued)
    search.start("all", name="s", trials=6, **queued)

    def read():
        summaries = [cli("best", name).out for name in "bs"]
        return summaries, [(search.best(name), search.trials(name)) for name in "bs"]

    with registry.using([PluginFile.read(mine)]):
        work_off(lambda job, recipe: merit(recipe) + 30 * ("kept" in recipe.method))
        before = read()
    mine.unlink()
    assert read() == before
    assert "kept" in search.best("s").method
    assert all("acc_s0" in row.metrics for row in search.best("b").benchmark[1:])
    assert "--plugin ./mine.py" in search.report("b", "out").page.read_text()


def test_a_plugin_joins_its_taxonomy_and_the_list(cli):
    Path("own").mkdir()
    shutil.copy(EXAMPLE, "own/both.py")
    Path("own/e.toml").write_text('plugin = "both.py"\ntrials = 5\nworkers = 0')
    search.start("reweighting", name="s", config="own/e.toml", plugins=["own/both.py"])
    assert [job.spec["method"] for job in jobs_of("s") if job.spec["plugins"]] == ["focal"]
    (focal,) = cli("list", "focal", "--plugin", "own/both.py", "--json").json
    assert (focal["kind"], focal["settings"][0]["range"]) == ("reweighting", "1 to 4")

    search.start("reweighting", name="without", workers=0)
    with pytest.raises(search.InputError, match="does not try the plugin focal"):
        search.start("reweighting", name="without", config="own/e.toml", plugins=["own/both.py"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "Cannot read the plugin"),
        ("x = 1", "defines no plugin"),
        ("x = (", "SyntaxError"),
        ("\n\nimport not_installed", "mine.py, line 3: ModuleNotFoundError"),
        ("raise SystemExit(3)", "line 1: SystemExit(3)"),
        ("# café".encode("latin-1"), "not UTF-8"),
        (MINE.replace('"mine"', '"teen"'), "cannot be named 'teen'"),
        (MINE.replace('"mine"', '"joint-paper"'), "cannot be named 'joint-paper'"),
        (MINE.replace('"mine"', '"a+b"'), "cannot be named 'a+b'"),
        (MINE.replace('name = "mine"', ""), "needs an attribute Settings"),
        (MINE.replace('"mine"', '"mine"\n    size: int'), "size of Mine in"),
        (f"{MINE}class Twin(Mine):\n    Settings = MineSettings", "Two plugins are named 'mine'"),
    ],
    ids=range(12),
)
def test_a_wrong_plugin_file_is_refused_with_the_cause(cli, mine, text, message):
    mine.unlink()
    if text is not None:
        mine.write_bytes(text if isinstance(text, bytes) else text.encode())
    output = cli("list", "--plugin", mine)
    assert (output.code, output.out) == (2, "")
    assert message in output.err


def test_the_guides_method_that_trains_conforms():
    Path("margin.py").write_text(blocks("plugins.md", "python")[0])
    assert all(search.check_method("margin", plugins=["margin.py"]).values())


def test_a_plugins_batches_keep_step_with_its_loss_on_streamed_images(monkeypatch):
    monkeypatch.setattr("trainers.encoders.source.fits", lambda *_: False)
    noting = "import threading; assert threading.current_thread() is threading.main_thread()"
    drawing = "                yield base.draw(indices, rng)"
    guide = blocks("plugins.md", "python")[0]
    assert drawing in guide
    Path("margin.py").write_text(guide.replace(drawing, f"{' ' * 16}{noting}\n{drawing}"))
    assert search.run("margin", plugins="margin.py", epochs=1).metrics["acc_last"] > 10
