"""The weekly report as a manager sees it."""

import shutil
from contextlib import chdir

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from tests.workflow.dialler import Dialler

pytestmark = pytest.mark.slow
OPTIONS = "--schedule 3,2,2,2 --budget 1000 --by district"
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
HOSTILE = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def week(tmp_path_factory):
    """The third, in which half of the people had no network. Gives the report and the calls."""
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on the PATH")
    with chdir(folder := tmp_path_factory.mktemp("browser")):
        dialler = Dialler(400, statuses=True)
        for _ in range(2):
            dialler.plan(OPTIONS, policy="thompson")
            dialler.dial()
        people, log = pd.read_csv("people.csv", index_col="user"), dialler.logs[-1]
        people["district"] = people["district"].where(people["district"] > "d2", HOSTILE)
        people.to_csv("people.csv")
        log["reward"] *= log["user"].map(people["district"]) != HOSTILE
        log.to_csv("week3.csv", index=False)
        dialler.plan(f"{OPTIONS} --report report.html", policy="thompson")
    return folder / "report.html", dialler.logs


@pytest.mark.parametrize(("width", "height"), [(360, 640), (1280, 720)])
def test_the_first_screen_holds_what_a_manager_needs(week, width, height):
    report, (_, before, last) = week
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        page, asked = browser.new_page(viewport={"width": width, "height": height}), []
        page.on("request", lambda request: asked.append(request.url))
        page.goto(report.as_uri())
        summary = page.locator("#summary")
        text, box = summary.inner_text(), summary.bounding_box()
        assert box["y"] + box["height"] <= height
        assert page.locator("header").bounding_box()["y"] > box["y"] + box["height"]
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("[...document.links].every(a => document.querySelector(a.hash))")
        assert [url for url in asked if not url.startswith("data:")] == [report.as_uri()]
    for expected in (
        f"{last['reward'].sum() / 400:.0%}\nof 400 people were reached",
        f"Week before: {before['reward'].sum() / 400:.0%}",
        "Forecast: ",
        f"{len(last):,}\ncalls were made\nBudget: 1,000",
        f"for district {HOSTILE}: 0 of",
        "Dial the new plan from 2026-01-26",
    ):
        assert expected in text
