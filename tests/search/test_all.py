"""`--taxonomy all` with real training, on a small folder."""

from collections import Counter

import optuna
import pytest
from optuna_dashboard import get_note

import search
from search.execution import searches
from search.planning import orchestrator
from search.results.history import read_history
from storage.database import Database
from storage.studies import find_study
from tests.support.folders import swap

pytestmark = pytest.mark.slow


class Interrupted(BaseException):
    pass


def test_interrupted_at_every_stage_boundary_it_ends_with_the_same_winner(
    folder, cli, monkeypatch, postgres_url
):
    options = {"dataset": folder, "backbone": "resnet8", "epochs": 2, "trials": 2, "device": "cpu"}
    options |= {"name": "s", "workers": 1, "paper_only": True}
    options["settings"] = {"batch_size": 32, "deepsmote.gen_epochs": 1}

    # Queued by one process and seen through by another, as when the terminal is closed.
    search.start("all", storage=postgres_url, **options | {"workers": 0})
    assert (
        cli(
            "worker", "--storage", postgres_url, "--device", "cpu", "--slots", 2, "--exit-when-idle"
        ).code
        == 0
    )
    undisturbed = cli(
        "best", "s", "--json", "--recipe", "winner.toml", "--storage", postgres_url
    ).json
    assert (undisturbed["split"], len(undisturbed["interval"])) == ("test", 2)

    # The written recipe reproduces the winner's test score, in every session, on its first seed.
    run = cli("run", "--config", "winner.toml", "--device", "cpu", "--json").json
    assert {s["session"]: s["acc"] for s in run["sessions"]} == {
        trial.session: trial.metrics["acc_last"]
        for trial in search.trials("s/test", storage=postgres_url)
        if trial.seed == run["seed"] and (trial.session < 2 or trial.params == run["params"])
    }

    stops = []

    def then_interrupt(write):
        def wrapper(*arguments):
            write(*arguments)
            stops.append(write.__name__)
            raise Interrupted

        return wrapper

    # Other test labels too, which must not change any choice.
    swap(folder / "test/zero", folder / "test/six")
    monkeypatch.setattr(orchestrator, "add_stages", then_interrupt(orchestrator.add_stages))
    monkeypatch.setattr(searches, "conclude", then_interrupt(searches.conclude))
    for _ in range(5):
        with pytest.raises(Interrupted):
            search.start("all", **options)
    assert stops == ["add_stages"] * 4 + ["conclude"]
    assert search.start("all", **options).finished

    resumed = cli("best", "s", "--json").json
    assert (resumed["method"], resumed["params"]) == (undisturbed["method"], undisturbed["params"])
    assert resumed["verdict"]["finalists"] == undisturbed["verdict"]["finalists"]
    assert resumed["value"] != undisturbed["value"]
    with Database() as db:
        jobs = read_history(db, find_study(db, "s")).jobs
    assert {(job.state, job.attempt) for job in jobs} == {("COMPLETE", 1)}
    assert set(Counter(str(job.spec) for job in jobs).values()) == {1}

    note = get_note(optuna.load_study(study_name="s", storage="sqlite:///fscil-search.db"))
    assert note.splitlines()[0] == cli("best", "s").out.splitlines()[2]
    assert note.startswith(
        f"The winner is {resumed['method']}: it scores {resumed['value']:.1f} ± "
    )
