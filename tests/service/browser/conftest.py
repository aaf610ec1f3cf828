"""One site and one service with a public key, for all of the script's tests."""

import shutil

import pytest

from tests.service.browser.site import ADMIN_KEY, CONFIG, Device, open_site
from tests.support.processes import Service


@pytest.fixture(scope="package")
def site():
    with open_site() as site:
        yield site


@pytest.fixture(scope="package")
def public_service(trained, site, tmp_path_factory):
    home = tmp_path_factory.mktemp("browser")
    shutil.copytree(trained[0], home / "models")
    config = home / "config.toml"
    config.write_text(f'cors_origins = ["{site.url}"]\n{CONFIG}')
    with Service("--home", home, "--config", config) as service:
        service.http.headers["Authorization"] = f"Bearer {ADMIN_KEY}"
        yield service


@pytest.fixture
def device(browser, site, public_service):
    """A test fails if a script throws or opens an alert."""
    with browser.new_context() as context:
        device = Device(context, site, public_service)
        yield device
        assert device.errors == []
