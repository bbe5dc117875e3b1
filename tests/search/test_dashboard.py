import base64
import http.client
import json
import os
import socket
from contextlib import ExitStack, closing
from urllib.parse import urlsplit
from wsgiref.util import setup_testing_defaults

import numpy as np
import optuna
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution

import search
from search.render import dashboard_site
from search.render.dashboard_evidence import CONTOUR, IMPORTANCE, RANK, Evidence
from search.render.dashboard_views import on_common_axes
from storage.database import Database
from storage.mirror import Mirror
from storage.queue import Scope, claim
from storage.schema import jobs
from tests.support import ROOT
from tests.support.dashboard import serve_dashboard
from tests.support.releases import restore
from tests.support.scripted import finish, merit, run_all, work_off

pytestmark = pytest.mark.slow


@pytest.fixture
def serve(launch):
    def start(*arguments, **options):
        return urlsplit(serve_dashboard(launch, *arguments, **options)).port

    return start


def status_of(port, method, path, **headers):
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request(method, path, headers=headers)
        return connection.getresponse().status


def test_the_dashboard_changes_nothing_and_answers_only_to_local_names(serve):
    search.start("reweighting", trials=1, workers=0)
    port = serve()
    for method, path in [
        ("DELETE", "/api/studies/1"),
        ("POST", "/api/trials/1/tell"),
        ("PUT", "/api/studies/1/note"),
    ]:
        assert status_of(port, method, path) == 405
    assert status_of(port, "GET", "/api/studies", Host=f"localhost:{port}") == 200
    assert status_of(port, "GET", "/api/studies", Host="rebound.example") == 403


def test_a_password_is_required_once_it_is_set(serve):
    def basic(credentials):
        return "Basic " + base64.b64encode(credentials.encode()).decode()

    port = serve(env=os.environ | {"SEARCH_DASHBOARD_PASSWORD": "sésame:1"})
    for wrong in ("", "Basic ???a", basic("me:"), basic("me:sésame")):
        assert status_of(port, "GET", "/api/studies", Authorization=wrong) == 401
    assert status_of(port, "GET", "/api/studies", Authorization=basic("me:sésame:1")) == 200
    assert status_of(port, "DELETE", "/api/studies/1", Authorization=basic("me:sésame:1")) == 405


def test_a_busy_port_is_a_clear_mistake(cli):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        output = cli("dashboard", "--port", busy.getsockname()[1])
    assert output.code == 2
    assert "Address already in use" in output.err


@pytest.fixture
def visit(monkeypatch):
    """Read a study's page or the list from a site in this process, and never from its cache."""
    monkeypatch.setattr(dashboard_site, "FRESH_SECONDS", -1)
    with ExitStack() as stack:

        def open_site(url=None):
            mirror = Mirror(stack.enter_context(Database(url)))
            mirror.db.set_up()
            site = dashboard_site.Site(mirror, stack.enter_context(mirror.optuna_storage()))

            def get(address, status="200 OK"):
                path, _, query = address.partition("?")
                environ, statuses = {"PATH_INFO": path, "QUERY_STRING": query}, []
                setup_testing_defaults(environ)
                text = b"".join(site(environ, lambda status, *_: statuses.append(status))).decode()
                assert statuses == [status], text
                return json.loads(text) if path.startswith("/api/") else text

            return get

        yield open_site


def ids_of(get):
    return {own["study_name"]: own["study_id"] for own in get("/api/studies")["study_summaries"]}


def pairs(trial, kind):
    key, value = ("name", "param_external_value") if kind == "params" else ("key", "value")
    return {own[key]: own[value] for own in trial[kind]}


def one_setting_matters(job, recipe):
    score = merit(recipe) + 36 * (recipe.all_params().get("ldam.drw") is False)
    return score + 10, score - 10


def test_a_techniques_view_finds_the_setting_that_matters_and_is_not_stored(visit):
    search.start("reweighting", name="s", trials=40, workers=0)
    work_off(one_setting_matters)
    get = visit()
    ids = ids_of(get)
    view = get(f"/api/studies/{ids['s/ldam']}")

    wanted = [t.number for t in search.trials("s") if t.method == "ldam"]
    assert [trial["number"] for trial in view["trials"]] == wanted
    assert {own["name"] for own in view["union_search_space"]} == {
        f"ldam.{name}" for name in ("drw", "drw_start", "max_margin", "scale")
    }
    assert [*pairs(view["trials"][0], "user_attrs")][:3] == [
        "recipe",
        "validation base_acc",
        "validation inc_acc",
    ]
    (mixed,), (own,) = (
        get(f"/api/studies/{ids[name]}/param_importances")["param_importances"]
        for name in ("s", "s/ldam")
    )
    assert [share["name"] for share in mixed] == ["method"]
    assert own == [{"name": "ldam.drw", "importance": pytest.approx(1)}]
    assert len(get(f"/csv/{ids['s/ldam']}").splitlines()) == 1 + len(wanted)
    assert ids_of(visit()) == ids
    with Database() as db, Mirror(db).optuna_storage() as storage:
        assert optuna.get_all_study_names(storage) == ["s"]


def test_a_view_has_one_distribution_where_a_study_grew():
    def trial(kind, rate, high):
        spans = {"kind": CategoricalDistribution([kind]), "rate": FloatDistribution(0, high)}
        params = {"kind": kind, "rate": rate}
        return optuna.create_trial(value=rate, params=params, distributions=spans)

    for own in on_common_axes([trial("a", 1, high=1), trial("b", 3, high=4)]):
        assert own.distributions == {
            "kind": CategoricalDistribution(["a", "b"]),
            "rate": FloatDistribution(0, 4),
        }


def sampled(random, trials, effect=0.0):
    """Trials of four settings. Only `a` has an effect, and the noise has a variance of 1."""
    spans = {name: FloatDistribution(0, 1) for name in "abc"}
    spans["d"] = CategoricalDistribution(["x", "y", "z"])
    drawn = [{name: random.random() for name in "abc"} | {"d": "xyz"[n % 3]} for n in range(trials)]
    values = [effect * params["a"] + random.normal() for params in drawn]
    return Evidence.of(
        [
            optuna.create_trial(value=value, params=params, distributions=spans)
            for value, params in zip(values, drawn, strict=True)
        ]
    )


def test_noise_and_a_few_trials_get_no_importance_and_an_effect_gets_its_share():
    random = np.random.default_rng(0)
    assert sum(bool(sampled(random, 20).importances()) for _ in range(100)) <= 5
    assert sampled(random, 9, effect=100).left_out() == [CONTOUR, IMPORTANCE]
    assert RANK in sampled(random, 2, effect=100).left_out()
    # It makes half of the variance, and its thirds explain eight ninths of that.
    assert sampled(random, 600, effect=12**0.5).importances() == {"a": pytest.approx(4 / 9, 0.15)}


def chart_of(study, name):
    charts = {chart["id"]: chart["graph_object"] for chart in study["plotly_graph_objects"]}
    return json.loads(charts[name])


def test_the_timeline_marks_every_trial_and_reused_ones_do_not_stretch_it(visit):
    search.start(method="ldam", name="first", trials=2, workers=0)
    work_off(one_setting_matters)
    with Database() as db, db.transaction() as connection:
        connection.execute(jobs.update().values(started_at=1, finished_at=2))
    search.start(method="ldam", name="s", trials=102, workers=0)
    with Database() as db:
        finish(claim(db, "worker", Scope()), one_setting_matters)
        claim(db, "worker", Scope())
    get = visit()
    traces = chart_of(get(f"/api/studies/{ids_of(get)['s']}"), "timeline")["data"]
    assert {trace["name"]: set(trace["y"]) - {None} for trace in traces} == {
        "reused": {0, 1},
        "complete": {2},
        "running": {3},
        "waiting": set(range(4, 102)),
    }
    assert {x for trace in traces if trace["name"] == "reused" for x in trace["x"]} == {0, None}


@pytest.mark.parametrize("release", [None, "0002-2"])
def test_a_link_never_opens_another_study(url, visit, release):
    if release:
        kind = "sqlite" if url.startswith("sqlite") else "postgres"
        restore(ROOT / f"tests/releases/{release}/{kind}.sql.gz", url)
    get, links = visit(url), []
    kept = ids_of(get)
    for _ in range(2):
        search.start(method="ldam", name="again", trials=1, workers=0, fresh=True, storage=url)
        links.append(ids_of(get)["again"])
        assert get(f"/api/studies/{links[-1]}")["name"] == "again"
        for old in [1, *links[:-1]]:  # earlier releases linked to Optuna's ids
            get(f"/api/studies/{old}", "404 Not Found")
            assert "may have been deleted" in get(f"/panel/dashboard/studies/{old}")
        search.delete("again", storage=url)
    assert ids_of(visit(url)) == kept


def test_only_studies_with_the_same_score_and_images_are_compared(visit):
    others = {"a": {}, "b": {"epochs": 2}, "c": {"objective": "acc_last"}, "d": {"shots": 2}}
    for name, options in others.items():
        search.start(method="ldam", name=name, trials=1, workers=0, **options)
    get = visit()
    ids = ids_of(get)
    panels = {n: get(f"/panel/dashboard/compare-studies?ids={ids['a']},{ids[n]}") for n in "bcd"}
    assert [name for name in panels if "share no chart" in panels[name]] == ["c", "d"]


def test_stages_with_other_rehearsals_share_no_chart(visit):
    run_all(lambda job, recipe: 50, trials=2, trials_per_method=1)
    get = visit()
    ids = ids_of(get)

    def share(one, other):
        panel = get(f"/panel/dashboard/compare-studies?ids={ids[one]},{ids[other]}")
        return "share no chart" not in panel

    assert share("s/control", "s/reweighting")
    assert not share("s/control", "s/head")
    assert not share("s/control", "s")


def test_a_running_benchmark_is_listed_and_its_address_outlasts_its_end(visit):
    search.benchmark(["joint", "ldam"], name="b", seeds=[1], workers=0)
    get = visit()
    early = ids_of(get)["b"]
    assert [t["state"] for t in get(f"/api/studies/{early}")["trials"]] == ["Waiting"] * 2
    assert "has not finished" in get(f"/panel/dashboard/studies/{early}")

    work_off(one_setting_matters)
    assert ids_of(get)["b"] == early
    (best,) = get(f"/api/studies/{early}")["best_trials"]
    shown = pairs(best, "user_attrs")
    assert (shown["recipe"], shown["test base_acc"], shown["test inc_acc"]) == (
        "ldam",
        "49.0",
        "29.0",
    )


def test_a_released_database_opens_on_its_answers_beside_another_programs_study(sqlite_url, visit):
    restore(ROOT / "tests/releases/0002-2/sqlite.sql.gz", sqlite_url)
    theirs = optuna.create_study(study_name="theirs", storage=sqlite_url, direction="minimize")
    theirs.optimize(lambda trial: trial.number, n_trials=2)
    get = visit(sqlite_url)
    ids = ids_of(get)

    def best_of(name):
        return get(f"/api/studies/{ids[name]}")["best_trials"][0]

    verdict = search.best("finished", storage=sqlite_url).verdict
    shown = get(f"/api/studies/{ids['finished']}")["trials"]
    assert [(pairs(t, "params")["method"], t["values"][0]) for t in shown[:-1]] == [
        (own.method, round(own.metrics["gacc_last"].mean, 2)) for own in verdict.finalists
    ]
    assert pairs(best_of("finished"), "params")["method"] == verdict.winning().method
    assert best_of("theirs")["number"] == 0
    expected = search.best("photos-fit", storage=sqlite_url).value
    fit_panel = get(f"/panel/dashboard/studies/{ids['photos-fit']}")
    assert f"Expected accuracy: {expected:.1f}%" in fit_panel
    assert "The best of all on validation" in get(
        f"/panel/dashboard/studies/{ids['digits-benchmark']}"
    )
    assert all(get(f"/api/studies/{study}")["name"] == name for name, study in ids.items())
