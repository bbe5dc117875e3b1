"""What it takes to add a flag, a setting or a technique."""

import inspect
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import pytest
import typer

import search
from search.api.use_case import use_case
from search.cli.flags import takes
from search.requests import training
from search.requests.base import Option
from spaces import recipe, registry
from spaces.ranges import Uniform
from spaces.settings import Technique
from spaces.shared import SharedSettings
from tests.support.jobs import digits, make_job
from trainers.losses.cross_entropy import CrossEntropy


def test_one_field_is_a_flag_a_key_an_argument_and_their_help(monkeypatch, capsys):
    @dataclass(frozen=True, kw_only=True)
    class Grown(training.StartRequest):
        wave_size: Annotated[int, Option("Trials to ask for at once.")] = 8

    @use_case(Grown)
    def start(request):
        """Start."""
        return request.wave_size

    monkeypatch.setattr(training, "StartRequest", Grown)
    app = typer.Typer()
    app.command()(takes(Grown)(lambda request: print(start.execute(request))))
    Path("e.toml").write_text("wave-size = 3")
    for words in ([], ["--config", "e.toml"], ["--config", "e.toml", "--wave-size", "5"]):
        app(words, standalone_mode=False)
    assert capsys.readouterr().out.split() == ["8", "3", "5"]
    assert [start(), start(config="e.toml"), start(config="e.toml", wave_size=5)] == [8, 3, 5]
    assert inspect.signature(start).parameters["wave_size"].default == 8
    assert "wave_size: Trials to ask for at once." in start.__doc__
    assert Grown.as_words({"wave_size": 5}) == ["--wave-size", "5"]
    with pytest.raises(search.InputError, match="wave_size cannot be 'many'"):
        start(wave_size="many")


def test_one_field_is_a_shared_setting_that_every_job_spells_out(monkeypatch):
    class Grown(SharedSettings):
        smoothing: float = 0.0

    monkeypatch.setattr(recipe, "SharedSettings", Grown)
    assert make_job(digits(), "ldam").params["smoothing"] == 0
    assert make_job(digits(), "ldam", {"smoothing": "0.1"}).params["smoothing"] == 0.1


class ReversedSettings(Technique):
    name = "reversed"
    taxonomy = "reweighting"
    paper = "No paper"

    strength: Annotated[float, Uniform(1, 2), "How wrong"] = 1.0


class Reversed(CrossEntropy):
    def __init__(self, settings, session):
        super().__init__(session)
        self.strength = settings.strength

    def losses(self, scores, labels, targets):
        return super().losses(-self.strength * scores, labels, targets)


def test_one_registry_line_makes_a_technique_listed_searched_and_trained(cli, monkeypatch):
    monkeypatch.setitem(
        registry.BUILT_IN, "reversed", registry.Registration(ReversedSettings, Reversed)
    )
    listed = cli("list", "reversed").out
    assert all(part in listed for part in ("reweighting; No paper", "1 to 2", "How wrong"))
    search.start("reweighting", name="s", trials=5, workers=0)
    assert search.trials("s")[-1].method == "reversed"
    trained = search.run("reversed", epochs=1, sessions="last", as_published=True)
    assert trained.metrics["acc_last"] < 5


def test_every_listed_name_has_its_code_and_every_setting_a_meaning():
    assert all(callable(part.load()) for part in registry.BUILT_IN.values())
    assert [s.name for part in search.list_parts() for s in part.settings if not s.meaning] == []
