import base64
import http.client
import os
import re
import socket
from contextlib import closing

import pytest
from playwright.sync_api import expect, sync_playwright

import search
from tests.support import require_program, wait_until

pytestmark = pytest.mark.slow

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture
def serve(launch):
    def start(*arguments, **options):
        log = launch("dashboard", "--port", 0, *arguments, **options).log
        return int(wait_until(lambda: re.search(r"http://127.0.0.1:(\d+)/", log.read_text()))[1])

    return start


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
        expect.set_options(timeout=60_000)
        page.goto(f"http://127.0.0.1:{port}/")
        page.get_by_text(name).click()
        expect(page.locator(".ytitle").first).to_have_text("gacc_last")
        expect(page.locator("#graph-intermediate-values .scatterlayer .trace")).to_have_count(3)

        study_url = page.url
        page.goto(f"{study_url}/note")
        expect(page.get_by_role("row", name="standard joint training")).to_be_visible()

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
