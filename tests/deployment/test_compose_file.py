from urllib.parse import urlsplit

import pytest

from nextpick.config.settings import Settings
from tests.deployment.definitions import instructions, read_compose, variables


@pytest.fixture(scope="module")
def services():
    return read_compose()["services"]


def test_only_the_api_is_published_and_only_on_loopback(services):
    published = [
        (name, port["host_ip"], port["published"], port["target"])
        for name, service in services.items()
        for port in service.get("ports", [])
    ]
    assert published == [("service", "127.0.0.1", "8000", 8000)]


def test_the_published_port_leads_to_where_the_service_listens():
    service = read_compose(NEXTPICK_PORT="9000")["services"]["service"]
    [port] = service["ports"]
    assert port["published"] == "9000"
    assert variables(service)["NEXTPICK_PORT"] == str(port["target"])
    assert variables(service)["NEXTPICK_HOST"] == "0.0.0.0"


def test_models_and_events_live_in_named_volumes(services):
    mounts = {
        name: [(mount["type"], mount["source"], mount["target"]) for mount in service["volumes"]]
        for name, service in services.items()
    }
    assert mounts == {
        "redis": [("volume", "events", "/data")],
        "trainer": [("volume", "models", variables(services["trainer"])["NEXTPICK_HOME"])],
        "retrainer": [("volume", "models", variables(services["retrainer"])["NEXTPICK_HOME"])],
        "service": [("volume", "models", variables(services["service"])["NEXTPICK_HOME"])],
    }


def test_no_service_runs_as_root(services):
    for service in services.values():
        user = service.get("user") or ["root", *instructions(service, "USER")][-1]
        assert user.partition(":")[0] not in ("root", "0")
        assert service["cap_drop"] == ["ALL"]


def test_the_trainers_and_the_service_use_the_redis_service(services):
    for name in ("trainer", "retrainer", "service"):
        assert urlsplit(variables(services[name])["NEXTPICK_STORE"]).hostname == "redis"


def test_only_the_trainer_image_installs_torch_and_takes_the_cpu_build(services):
    serving = " ".join(instructions(services["service"], "RUN"))
    assert "pip install" in serving
    assert "torch" not in serving
    assert "[train" not in serving

    training = " ".join(instructions(services["trainer"], "RUN"))
    assert training.index("/whl/cpu torch") < training.index("[train")


def test_the_images_install_the_locked_versions(services):
    for name in ("trainer", "service"):
        installs = [line for line in instructions(services[name], "RUN") if "pip install" in line]
        assert installs
        assert all("-c /opt/constraints.txt" in line for line in installs)


@pytest.mark.parametrize(
    ("given", "hosts"),
    [
        ({}, ("service",)),
        ({"NEXTPICK_ALLOWED_HOSTS": "a.example,b"}, ("service", "a.example", "b")),
        ({"NEXTPICK_KEYS__EVENTS": "k" * 16}, ("service", "*")),
        ({"NEXTPICK_KEYS__ADMIN": "k" * 16, "NEXTPICK_ALLOWED_HOSTS": "b"}, ("service", "b")),
    ],
)
def test_the_service_answers_to_its_own_name_and_to_those_given(given, hosts):
    listed = variables(read_compose(**given)["services"]["service"])["NEXTPICK_ALLOWED_HOSTS"]
    assert Settings(allowed_hosts=listed).allowed_hosts == hosts
