import subprocess
import sys
from contextlib import closing

import httpx
import pytest
import redis

from nextpick.config.settings import Settings
from nextpick.storage.factory import open_store
from tests.deployment.definitions import read_compose, variables
from tests.deployment.stack import Stack
from tests.support.processes import Service, environment, wait_until
from tests.support.programs import require_program

INSTALL_REDIS = "sudo apt-get install redis-server (macOS: brew install redis)"


@pytest.fixture(scope="module")
def services():
    require_program("redis-server", INSTALL_REDIS)
    require_program("redis-cli", INSTALL_REDIS)
    return read_compose(NEXTPICK_STEPS="20")["services"]


@pytest.fixture(scope="module")
def stack(services, tmp_path_factory):
    stack = Stack(services, tmp_path_factory.mktemp("compose"))
    try:
        stack.up("service")
        stack.await_health("service")
        yield stack
    finally:
        stack.down()


@pytest.fixture
def api(stack):
    url = f"http://127.0.0.1:{stack.http_port}"
    with httpx.Client(base_url=url, timeout=30, trust_env=False) as client:
        yield client


def recommend(api, user):
    return api.get("/recommend", params={"user": user}).raise_for_status().json()


def items(answer):
    return [item["id"] for item in answer["items"]]


def items_in_redis(stack, user):
    with closing(open_store(Settings(store=f"redis://127.0.0.1:{stack.redis_port}/0"))) as store:
        return [event.item for event in store.read_user(user).events]


@pytest.mark.parametrize("name", ["redis", "service"])
def test_a_health_check_fails_while_its_service_is_down(services, tmp_path, name):
    assert not Stack(services, tmp_path).is_healthy(name)


def test_a_demo_user_gets_a_personal_answer(api):
    answer = recommend(api, "42")
    assert answer["personalized"]
    assert len(answer["items"]) == 10
    assert items(answer) != items(recommend(api, "stranger"))


@pytest.mark.parametrize(("host", "status"), [("service:8000", 200), ("other.example", 403)])
def test_other_containers_can_call_the_service_by_its_name(api, host, status):
    assert api.get("/recommend", headers={"Host": host}).status_code == status


def test_a_posted_event_reaches_redis_and_changes_the_next_answer(stack, api):
    before = recommend(api, "newcomer")
    watched = items(before)[0]
    api.post("/events", json={"user": "newcomer", "item": watched}).raise_for_status()

    after = recommend(api, "newcomer")
    assert items_in_redis(stack, "newcomer") == [watched]
    assert (before["personalized"], after["personalized"]) == (False, True)
    assert watched not in items(after)


def test_kernels_can_be_cached_outside_the_installed_code(services, tmp_path):
    assert variables(services["service"])["NUMBA_CACHE_DIR"].startswith("/tmp/")
    use = "from nextpick.catalogue.mask import ItemMask, np; ItemMask.all_except(8, np.int32([1]))"
    subprocess.check_call([sys.executable, "-c", use], env=environment(NUMBA_CACHE_DIR=tmp_path))
    assert list(tmp_path.rglob("*.nbc"))


def test_the_demo_shows_titles_then_serves_what_it_printed(stack, tmp_path):
    assert "Training on 100,004 events" in stack.log("trainer")
    registry = stack.folder / "models" / "models"
    with Service("--home", tmp_path, "--registry", registry, command="demo") as service:
        printed = service.output()
        assert f"curl '{service.url}/recommend?user=42'" in printed
        assert f"in the console: {service.url}/console\n" in printed
        assert service.http.get("/console").status_code == 200
        shown = printed.split("nextpick recommends:\n")[1].splitlines()
        assert "title" in shown[0]
        assert [line.split()[0] for line in shown[1:11]] == service.ids(user=42)


def test_events_and_the_model_outlast_a_crash_of_everything(stack, api):
    model = recommend(api, "42")["model"]
    api.post("/events", json={"user": "regular", "item": "1"}).raise_for_status()
    with redis.Redis("127.0.0.1", stack.redis_port) as client:
        assert client.info("persistence")["aof_enabled"]

    stack.down()
    stack.up("service")
    stack.await_health("service")

    assert items_in_redis(stack, "regular") == ["1"]
    assert recommend(api, "42")["model"] == model


def test_the_retrainer_learns_live_events_and_the_service_picks_the_version_up(stack, api):
    model = recommend(api, "42")["model"]
    api.post("/events", json={"user": "42", "item": "brand new"}).raise_for_status()
    stack.up("retrainer")
    wait_until(lambda: recommend(api, "42")["model"] != model)
    assert "Archived" in stack.log("retrainer")
