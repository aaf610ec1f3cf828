"""Chromium, for the tests of the console and of the script."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.programs import require_program


@contextmanager
def open_browser():
    """Playwright holds this thread's event loop, so it must end before other folders' tests."""
    chromium = require_program("chromium", "sudo apt-get install chromium")
    expect.set_options(timeout=90_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)
