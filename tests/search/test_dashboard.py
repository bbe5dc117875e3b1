import base64
import http.client
import json
import os
import re
import shlex
import socket
from contextlib import ExitStack, closing
from wsgiref.util import setup_testing_defaults

import optuna
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution
from playwright.sync_api import expect, sync_playwright

import search
from search.render import dashboard_site
from search.render.dashboard_views import plottable
from storage.database import Database
from storage.mirror import Mirror
from tests.support import PATIENCE, ROOT, require_program, wait_until
from tests.support.releases import restore
from tests.support.scripted import merit, work_off

pytestmark = pytest.mark.slow

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
SOFTWARE_WEBGL = "--enable-unsafe-swiftshader"  # the parallel plot needs WebGL


@pytest.fixture
def serve(launch):
    def start(*arguments, **options):
        log = launch("dashboard", "--port", 0, *arguments, **options).log
        return int(wait_until(lambda: re.search(r"http://127.0.0.1:(\d+)/", log.read_text()))[1])

    return start


def be_patient(page):
    page.set_default_timeout(1000 * PATIENCE)
    expect.set_options(timeout=1000 * PATIENCE)


def status_of(port, method, path, **headers):
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request(method, path, headers=headers)
        return connection.getresponse().status


def test_a_browser_shows_each_trials_parameters_curve_and_accuracies(postgres_url, serve):
    chromium = require_program("chromium")
    name = "<i>digits"
    search.start("reweighting", name=name, trials=3, epochs=3, workers=1, storage=postgres_url)
    trial = search.trials(name, storage=postgres_url)[2]
    port = serve("--storage", postgres_url)

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=OFFLINE).new_page()
        be_patient(page)
        page.goto(f"http://127.0.0.1:{port}/")
        page.get_by_text(name).click()
        expect(page.locator(".ytitle").first).to_have_text("harmonic")
        expect(page.locator("#graph-intermediate-values .scatterlayer .trace")).to_have_count(3)

        study_url = page.url
        page.goto(f"{study_url}/note")
        expect(page.get_by_role("row", name="standard joint training")).to_be_visible()
        expect(page.locator("#search-panel table")).to_have_count(0)  # that row is the note's

        page.goto(f"{study_url}/trials?numbers=2")
        for line in (
            "method balanced-softmax",
            "balanced-softmax.tau 1",
            f"base_acc {round(trial.metrics['base_acc'], 2):g}",
            f"inc_acc {round(trial.metrics['inc_acc'], 2):g}",
        ):
            expect(page.get_by_text(line)).to_be_visible()


def test_the_dashboard_changes_nothing_and_answers_only_to_local_names(serve):
    search.start("reweighting", trials=1, workers=0)
    port = serve()
    for method, path in [
        ("DELETE", "/api/studies/1"),
        ("POST", "/api/trials/1/tell"),
        ("PUT", "/api/studies/1/note"),
    ]:
        assert status_of(port, method, path) == 405
    assert status_of(port, "GET", "/api/studies/1", Host=f"localhost:{port}") == 200
    assert status_of(port, "GET", "/api/studies/1", Host="rebound.example") == 403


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

            def get(path):
                environ, statuses = {"PATH_INFO": path}, []
                setup_testing_defaults(environ)
                text = b"".join(site(environ, lambda status, *_: statuses.append(status))).decode()
                assert statuses == ["200 OK"], text
                return json.loads(text) if path.startswith("/api/") else text

            return get

        yield open_site


def ids_of(get):
    return {own["study_name"]: own["study_id"] for own in get("/api/studies")["study_summaries"]}


def pairs(trial, kind):
    key, value = ("name", "param_external_value") if kind == "params" else ("key", "value")
    return {own[key]: own[value] for own in trial[kind]}


def one_setting_matters(job, recipe):
    score = merit(recipe) + 36 * (recipe.all_params().get("etf.batch_lengths") is False)
    return score + 10, score - 10


def test_a_techniques_view_finds_the_setting_that_matters_and_is_not_stored(visit):
    search.start("reweighting", name="s", trials=16, workers=0)
    work_off(one_setting_matters)
    get = visit()
    ids = ids_of(get)
    view = get(f"/api/studies/{ids['s/etf']}")

    wanted = [t.number for t in search.trials("s") if t.method == "etf"]
    assert [trial["number"] for trial in view["trials"]] == wanted
    assert {own["name"] for own in view["union_search_space"]} == {
        "etf.batch_lengths",
        "etf.bn_affine",
    }
    assert [*pairs(view["trials"][0], "user_attrs")][:3] == ["recipe", "base_acc", "inc_acc"]
    (mixed,), (own,) = (
        get(f"/api/studies/{ids[name]}/param_importances")["param_importances"]
        for name in ("s", "s/etf")
    )
    assert [share["name"] for share in mixed] == ["method"]
    assert (own[0]["name"], own[0]["importance"] > 0.7) == ("etf.batch_lengths", True)
    assert len(get(f"/csv/{ids['s/etf']}").splitlines()) == 1 + len(wanted)
    assert ids_of(visit()) == ids
    with Database() as db, Mirror(db).optuna_storage() as storage:
        assert optuna.get_all_study_names(storage) == ["s"]


def test_a_view_has_one_distribution_where_a_study_grew():
    def trial(kind, rate, high):
        spans = {"kind": CategoricalDistribution([kind]), "rate": FloatDistribution(0, high)}
        params = {"kind": kind, "rate": rate}
        return optuna.create_trial(value=rate, params=params, distributions=spans)

    for own in plottable([trial("a", 1, high=1), trial("b", 3, high=4)]):
        assert own.distributions == {
            "kind": CategoricalDistribution(["a", "b"]),
            "rate": FloatDistribution(0, 4),
        }


def test_a_running_benchmark_is_listed_and_its_address_outlasts_its_end(visit):
    search.benchmark(["joint", "ldam"], name="b", seeds=[1], workers=0)
    get = visit()
    early = ids_of(get)["b"]
    assert [t["state"] for t in get(f"/api/studies/{early}")["trials"]] == ["Waiting"] * 2
    assert "has not finished" in get(f"/panel/dashboard/studies/{early}")

    work_off(one_setting_matters)
    assert ids_of(get)["b"] != early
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


def ldam_varies(job, recipe):
    score = merit(recipe) + round(10 * recipe.all_params().get("ldam.max_margin", 0))
    return score + 10, score - 10


def test_a_browser_opens_a_search_on_its_verdict_plots_a_view_and_explains_refusals(serve):
    chromium, name = require_program("chromium"), "<img src=x> it's"
    search.start("all", name=name, trials=8, paper_only=True, head=False, workers=0)
    work_off(ldam_varies)
    verdict, port = search.best(name).verdict, serve()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=[*OFFLINE, SOFTWARE_WEBGL]
        )
        page = browser.new_page()
        be_patient(page)
        page.goto(f"http://127.0.0.1:{port}/")
        panel, refusal = page.locator("#search-panel"), page.locator("#search-refusal")
        expect(panel).to_contain_text("read-only")

        page.get_by_label("delete study").nth(1).click()  # a stage
        page.get_by_role("button", name="Yes").click()
        expect(refusal).to_contain_text(shlex.join(["search", "delete", name]))
        refusal.get_by_role("button").click()
        page.get_by_label("rename study").first.click()
        page.get_by_role("dialog").get_by_role("textbox").fill("other")
        page.get_by_role("button", name="Rename", exact=True).click()
        expect(refusal).to_contain_text("another --name")
        refusal.get_by_role("button").click()

        page.keyboard.press("Escape")
        page.get_by_text(re.compile(f"{re.escape(name)}$")).click()
        expect(panel.get_by_text(f"The winner is {verdict.winning().method}:")).to_be_in_viewport()
        finalists = page.locator(".scatterlayer .trace").first.locator(".point")
        expect(finalists).to_have_count(len(verdict.finalists))

        panel.get_by_role("link", name="reweighting").click()
        panel.get_by_role("link", name="ldam").click()
        expect(panel).to_contain_text(f"trials of {name}/reweighting with ldam")
        view = page.url
        page.goto(f"{view}/analytics")
        expect(page.locator("#graph-contour .contourlayer .contour")).to_have_count(1)
        page.goto(f"{view}/smartSelection")
        expect(page.locator(".parcoords .axis-title", has_text="ldam.").first).to_be_attached()

        page.goto(f"{view}/analytics")
        panel.get_by_role("link", name="etf").click()  # whose scores are all equal
        expect(panel.get_by_role("link", name="etf")).to_have_attribute("aria-current", "page")
        page.wait_for_load_state("networkidle")
        expect(page.get_by_text("Contour", exact=True)).to_be_visible()
