"""What the tests of the page share."""

import csv
import io

import pytest

from tests.web.conftest import BROWSER

expect = pytest.importorskip("playwright.sync_api", reason="playwright is not installed").expect
CATCH_FILE = """() => { const make = URL.createObjectURL;
    window.caught = new Promise((give) => URL.createObjectURL = (file) => (give(file), make(file))); }"""


def settle(page):
    page.wait_for_selector("body:not(.busy) main[aria-busy=false]:not(:has([aria-busy=true]))")


def ids(page, selector):
    settle(page)
    return page.eval_on_selector_all(f"{selector} .tile", "tiles => tiles.map(tile => +tile.dataset.id)")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
    settle(page)


def tile(page, grid, number):
    return page.locator(f".{grid} .tile[data-id='{number}']")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def downloaded(page):
    """The rows of the table that the open dialog gives."""
    if "firefox" in BROWSER:  # Playwright hears of no download there, so take what the page hands over.
        page.evaluate(CATCH_FILE)
        button(page, "Download").click()
        text = page.evaluate("caught.then((file) => file.text())")
    else:
        with page.expect_download() as download:
            button(page, "Download").click()
        text = download.value.path().read_text("utf-8-sig")
    return list(csv.DictReader(io.StringIO(text)))


def tap(target):
    """In Firefox, Playwright's `tap` sends no event at all."""
    (target.click if "firefox" in BROWSER else target.tap)()
