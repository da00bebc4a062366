"""A real browser, for the tests of a page."""

import shutil

import numpy as np
import pytest


@pytest.fixture(scope="module")
def browser():
    """Not for the session: a data loader forked meanwhile would hold its pipe open for ever."""
    playwright = pytest.importorskip("playwright.sync_api")
    if (path := shutil.which("chromium")) is None:
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        chromium = driver.chromium.launch(executable_path=path, args=["--disable-gpu"])
        yield chromium
        chromium.close()


@pytest.fixture
def new_page(browser):
    """Opens a tab, whose scripts must raise no error."""
    pages, errors = [], []

    def opened(size_wh=(900, 520), **options):
        pages.append(
            browser.new_page(viewport={"width": size_wh[0], "height": size_wh[1]}, **options)
        )
        pages[-1].set_default_timeout(60_000)
        pages[-1].on("pageerror", lambda error: errors.append(error))
        return pages[-1]

    yield opened
    for page in pages:
        page.close()
    assert not errors


def swipe(page, start_xy, end_xy):
    """Drag a finger, so that the browser decides whether it scrolls."""
    screen = page.context.new_cdp_session(page)
    for step, (x, y) in enumerate(np.linspace(start_xy, end_xy, 6).tolist()):
        touch = {"type": "touchMove" if step else "touchStart", "touchPoints": [{"x": x, "y": y}]}
        screen.send("Input.dispatchTouchEvent", touch)
    screen.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
