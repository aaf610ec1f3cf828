import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.programs import require_program


@pytest.fixture(scope="module")
def browser():
    """Playwright holds this thread's event loop, so it must end before another file's tests."""
    chromium = require_program("chromium", "sudo apt-get install chromium")
    expect.set_options(timeout=90_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)
