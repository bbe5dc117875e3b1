"""The dashboard in a real browser."""

import os
import re
import shlex
from datetime import datetime

import pytest
from playwright.sync_api import expect, sync_playwright

import search
from tests.support import PATIENCE, require_program
from tests.support.dashboard import serve_dashboard
from tests.support.scripted import merit, work_off

pytestmark = pytest.mark.slow

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
SOFTWARE_WEBGL = "--enable-unsafe-swiftshader"  # the parallel plot needs WebGL
PHONE = {"width": 390, "height": 800}
TIMELINE, ROWS = ("[id='user-defined-plot:timeline']", "[id='user-defined-plot:rows']")


@pytest.fixture
def new_page():
    chromium = require_program("chromium")
    expect.set_options(timeout=1000 * PATIENCE)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=[*OFFLINE, SOFTWARE_WEBGL]
        )

        def open_page(address, **options):
            page = browser.new_page(**options)
            page.set_default_timeout(1000 * PATIENCE)
            page.goto(address)
            return page

        yield open_page


def turn_to(page, title):
    page.locator(f"li[title='{title}'] a").click()


def expect_left_out(page, *charts):
    for chart in charts:
        expect(page.locator(chart)).to_be_attached()
        expect(page.locator(chart)).to_be_hidden()


def ldam_varies(job, recipe):
    score = merit(recipe) + round(40 * recipe.all_params().get("ldam.max_margin", 0))
    return score + 10, score - 10


def test_a_small_study_on_postgres_shows_its_trials_and_infers_nothing(
    postgres_url, launch, new_page
):
    name = "<i>digits"
    search.start("reweighting", name=name, trials=3, epochs=3, workers=1, storage=postgres_url)
    trial = search.trials(name, storage=postgres_url)[2]
    page = new_page(serve_dashboard(launch, "--storage", postgres_url), timezone_id="Asia/Tokyo")

    page.get_by_text(name).click()
    curves = page.locator("#graph-intermediate-values")
    expect(curves.locator(".scatterlayer .trace")).to_have_count(3)
    for chart in (page.locator("#plot-history"), curves):
        expect(chart.locator(".ytitle")).to_have_text("validation harmonic")
    expect(page.locator(f"{TIMELINE} .scatterlayer .point")).to_have_count(2 * 3)
    expect(page.locator("#search-panel")).to_contain_text("importance of settings needs 10")
    expect_left_out(page, "#graph-hyperparameter-importances", "#graph-timeline")

    turn_to(page, "Analytics")
    expect(page.locator("#plot-slice .scatterlayer .point")).to_have_count(3)
    expect(page.locator("#search-panel")).to_contain_text("too few for Contour and Rank")
    expect_left_out(page, "#graph-contour", "#graph-rank")

    turn_to(page, "Note")
    expect(page.get_by_role("row", name="standard joint training")).to_be_visible()
    expect(page.locator("#search-panel table")).to_have_count(0)  # that row is the note's

    turn_to(page, "Trials (List)")
    page.get_by_text("Trial 2", exact=True).click()
    for line in (
        "method balanced-softmax",
        "balanced-softmax.tau 1",
        f"validation base_acc {round(trial.metrics['base_acc'], 2):g}",
        f"validation inc_acc {round(trial.metrics['inc_acc'], 2):g}",
    ):
        expect(page.get_by_text(line)).to_be_visible()
    # A time without a zone would be nine hours off in this browser.
    shown = page.get_by_text(re.compile("GMT.0900")).first.inner_text()
    started = datetime.strptime(shown.partition(" (")[0], "%a %b %d %Y %H:%M:%S GMT%z")
    assert abs(started.timestamp() - datetime.now().timestamp()) < 3600


def test_a_phone_with_the_password_sees_a_benchmarks_winner_on_another_host(
    postgres_url, launch, new_page
):
    search.benchmark(
        ["teen", "joint", "ldam"], name="b", seeds=[1], workers=0, storage=postgres_url
    )
    work_off(lambda job, recipe: 60 if recipe.method == "teen" else merit(recipe), postgres_url)
    secret = os.environ | {"SEARCH_DASHBOARD_PASSWORD": "secret"}
    address = serve_dashboard(launch, "--storage", postgres_url, "--host", "127.0.0.2", env=secret)
    assert address.startswith("http://127.0.0.2:")
    login = {"username": "anyone", "password": "secret"}
    page = new_page(address, viewport=PHONE, http_credentials=login)
    panel = page.locator("#search-panel")

    def expect_to_fit(last_drawn):
        expect(last_drawn).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]

    expect_to_fit(card := page.get_by_role("heading", name="b", exact=True))
    card.click()
    expect(panel.locator(".answer p").first).to_have_text("The best of all on validation is teen.")
    expect(page.locator(f"{ROWS} .annotation")).to_have_text(["teen (chosen)", "ldam", "joint"])
    expect_to_fit(page.locator(f"{TIMELINE} .legend"))
    expect_left_out(page, "#plot-history", "#graph-hyperparameter-importances")
    turn_to(page, "Trials (List)")
    expect_to_fit(page.get_by_text("test base_acc"))

    search.delete("b", storage=postgres_url)
    search.start("reweighting", name="b", trials=1, workers=0, storage=postgres_url)
    expect(panel).to_contain_text("It may have been deleted")


def test_a_search_opens_on_its_verdict_plots_a_view_and_explains_refusals(launch, new_page):
    name = "<img src=x> it's"
    search.start("all", name=name, trials=8, paper_only=True, head=False, workers=0)
    work_off(ldam_varies)
    verdict, page = search.best(name).verdict, new_page(serve_dashboard(launch))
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
    expect(page.locator(f"{ROWS} .scatterlayer .point")).to_have_count(len(verdict.finalists))

    panel.get_by_role("link", name="reweighting").click()
    panel.get_by_role("link", name="ldam").click()
    expect(panel).to_contain_text(f"trials of {name}/reweighting with ldam")
    turn_to(page, "Smart Selection")
    expect(page.locator(".parcoords .axis-title", has_text="ldam.").first).to_be_attached()

    turn_to(page, "Analytics")
    panel.get_by_role("link", name="etf").click()  # whose scores are all equal
    expect(panel.get_by_role("link", name="etf")).to_have_attribute("aria-current", "page")
    expect(page.locator("#plot-edf-0 .scatterlayer .trace")).to_have_count(1)


def test_enough_trials_get_an_importance_a_contour_and_a_rank_of_them_all(launch, new_page):
    search.start(method="ldam", name="s", trials=14, workers=0)
    work_off(ldam_varies)
    page = new_page(serve_dashboard(launch))
    page.get_by_role("heading", name="s", exact=True).click()
    importance = page.locator("#graph-hyperparameter-importances")
    expect(importance.locator(".ytick")).to_have_text(["ldam.max_margin"])
    expect(importance).to_be_visible()

    turn_to(page, "Analytics")
    for chart in map(page.locator, ("#graph-contour", "#graph-rank")):
        expect(chart.locator(".xtitle")).to_have_text("ldam.max_margin")
        expect(chart.locator(".scatterlayer .point")).to_have_count(14)
        expect(chart).to_be_visible()
