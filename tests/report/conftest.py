import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser():
    chromium = os.environ.get("CAPZOO_TEST_CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("there is no chromium on the PATH, or in CAPZOO_TEST_CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def tab(browser):
    """One tab serves a module's tests, since a new one starts a new process."""
    page, problems = browser.new_page(offline=True, has_touch=True), []
    page.set_default_timeout(180_000)  # a page of 1,000 photos loads slowly on a busy machine
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))
    return page, problems


@pytest.fixture
def visit(tab):
    """Opens a file. The test fails if the page asks for anything else, or has an error."""
    page, problems = tab

    def open_file(path, width=1280, height=720, scheme="light"):
        page.goto("about:blank")
        page.mouse.move(0, 0)
        page.set_viewport_size({"width": width, "height": height})
        page.emulate_media(color_scheme=scheme)
        page.goto(Path(path).absolute().as_uri())
        return page

    problems.clear()
    yield open_file
    assert problems == []
