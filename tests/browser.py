"""The system's Chromium under Playwright, which downloads no browser here."""

import os
import shutil
from contextlib import contextmanager
from importlib.util import find_spec

import pytest

PROGRAMS = ("chromium", "chromium-browser", "google-chrome")
# Playwright itself turns off background networking, component updates, sync and the first-run pages.
FLAGS = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]


@contextmanager
def chromium():
    """A headless browser. Without one the test is skipped or, with CPE_REQUIRE_BROWSER=1, fails."""
    program = next(filter(None, map(shutil.which, PROGRAMS)), None)
    if not (program and find_spec("playwright")):
        stop = pytest.fail if os.environ.get("CPE_REQUIRE_BROWSER") == "1" else pytest.skip
        stop("needs chromium on the PATH, and playwright")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=FLAGS)
        try:
            yield browser
        finally:
            browser.close()
