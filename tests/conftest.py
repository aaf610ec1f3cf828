import json
import os
import shutil
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings
from hypothesis.internal.conjecture import providers

from tests.support import shop
from tests.support.bucket import Storage
from tests.support.cluster import Cluster
from tests.support.processes import STORE_TIMEOUT, RedisServer, nextpick_json

pytest_plugins = ["tests.support.news", "tests.support.pace", "tests.support.site_fixtures"]

settings.register_profile("quick", max_examples=60, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
# Hypothesis also draws the literals of whichever source files have been imported so far. A test's
# examples would then depend on the tests that ran before it, and no setting turns that off.
providers.is_local_module_file = lambda _: False

STEPS = 200


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _refuse_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _refuse_skip((yield))


def _refuse_skip(report):
    if report.skipped and os.environ.get("NO_SKIPS") == "1":
        report.outcome, report.longrepr = "failed", f"NO_SKIPS=1 forbids this: {report.longrepr}"
    return report


@pytest.fixture(scope="session", autouse=True)
def patient_stores():
    """A pause of a busy machine must not pass for an outage. `make faults` keeps the default."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(STORE_TIMEOUT, "" if os.environ.get("FAULTS") == "full" else "10000")
        yield


@pytest.fixture
def default_timeouts(monkeypatch):
    """For a test that waits for one, or that checks which settings were given."""
    monkeypatch.delenv(STORE_TIMEOUT)


@pytest.fixture(scope="session")
def shop_files(tmp_path_factory):
    return shop.write_files(tmp_path_factory.mktemp("shop"))


@pytest.fixture(scope="session")
def trained(tmp_path_factory, shop_files):
    """The shop's registry, which tests only read, and what `train` printed.

    It is trained once for all of pytest's processes. TRAINED_HOME keeps it from run to run.
    """
    run = tmp_path_factory.getbasetemp()
    home = (run.parent if "PYTEST_XDIST_WORKER" in os.environ else run) / "trained"
    home = Path(os.environ.get("TRAINED_HOME", home))
    with FileLock(f"{home}.lock"):
        if not (printed := home / "printed.json").exists():
            result = nextpick_json("train", *shop_files, "--home", home, "--steps", STEPS)
            printed.write_text(json.dumps(result))
    return home / "models", json.loads(printed.read_text())


@pytest.fixture
def home(tmp_path, trained):
    """A home of the test's own, with the shop's version live."""
    shutil.copytree(trained[0], tmp_path / "home" / "models")
    return tmp_path / "home"


@pytest.fixture
def redis_server(tmp_path):
    with RedisServer(tmp_path) as server:
        yield server


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """One that does not fail over when the machine pauses."""
    with Cluster(tmp_path_factory.mktemp("cluster")) as running:
        for node in running.nodes:
            node.client.config_set("cluster-node-timeout", 60_000)
        yield running


@pytest.fixture(scope="session")
def storage(tmp_path_factory):
    storage = Storage(tmp_path_factory.mktemp("storage"))
    with pytest.MonkeyPatch.context() as patch:
        for name, value in storage.variables.items():
            patch.setenv(name, value)
        try:
            storage.come()
            yield storage
        finally:
            storage.close()


@pytest.fixture
def cluster_url(cluster):
    for node in cluster.primaries():
        node.client.flushall()
    return cluster.url


@pytest.fixture(params=["sqlite", "redis", pytest.param("cluster", marks=pytest.mark.slow)])
def any_store_url(request, tmp_path):
    """For the contracts. Other tests make do with `store_url`."""
    return _url_of(request, tmp_path)


@pytest.fixture(params=["sqlite", "redis"])
def store_url(request, tmp_path):
    return _url_of(request, tmp_path)


def _url_of(request, tmp_path):
    if request.param == "cluster":
        return request.getfixturevalue("cluster_url")
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/store.sqlite"
    return request.getfixturevalue("redis_server").url
