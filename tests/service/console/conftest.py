"""One service with keys, for all of the console's tests."""

import shutil
import tomllib

import pytest

from nextpick.registry.registry import Registry
from tests.service.console.site import ADMIN_KEY, CONFIG, EDITS, PICTURES, Tab
from tests.service.console.traffic import simulate
from tests.support.load import publish_copy
from tests.support.processes import Service

PICTURE = '<svg xmlns="http://www.w3.org/2000/svg" width="8" height="8"/>'


@pytest.fixture(scope="package")
def console(trained, tmp_path_factory):
    home = tmp_path_factory.mktemp("console")
    shutil.copytree(trained[0], home / "models")
    config = home / "config.toml"
    config.write_text(CONFIG)
    settings = tomllib.loads(CONFIG) | {"home": home}
    publish_copy(Registry(str(home / "models")))
    simulate(settings, [f"u{n}" for n in range(10, 600)], ["home"], days=3, visits=400)
    with Service("--home", home, "--config", config) as service:
        service.http.headers["Authorization"] = f"Bearer {ADMIN_KEY}"
        service.http.patch("/items", json=EDITS).raise_for_status()
        yield service


@pytest.fixture
def tab(browser, console):
    """A test fails if the page logs an error, breaks its policy, or opens an alert."""
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        context.route(
            f"{PICTURES}/*", lambda route: route.fulfill(body=PICTURE, content_type="image/svg+xml")
        )
        tab = Tab(context.new_page(), console.url)
        yield tab
        assert tab.errors == []
