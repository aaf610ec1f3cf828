import json
from types import SimpleNamespace

import pytest

import nextpick
from nextpick.cli.address import check_address
from nextpick.config.settings import Settings
from nextpick.errors import InputError, StoreUnavailableError
from nextpick.settings_loader import load_settings
from nextpick.storage.factory import open_store
from tests.support.commands import invoke_json
from tests.support.processes import RedisServer, Service, free_port, wait_until

KEYS = {
    permission: f"{permission}-key-0123456789"
    for permission in ("recommend", "events", "metrics", "admin")
}
PASSWORD = "hunter2hunter2"
SHOP = "https://shop.example.com"
PUBLIC_PATHS = {"/healthz", "/readyz", "/nextpick.js"}
LIST_ROUTES = ("/recommend", "/similar", "/page", "/rank", "/explain")
REQUIRED_PERMISSIONS = dict.fromkeys(LIST_ROUTES, "recommend")
REQUIRED_PERMISSIONS |= {"/events": "events", "/metrics": "metrics"}


@pytest.fixture(scope="module")
def service(trained, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    variables = {f"NEXTPICK_KEYS__{permission.upper()}": key for permission, key in KEYS.items()}
    variables["NEXTPICK_KEYS__ADMIN"] += ", a-second-admin-key"
    with RedisServer(home, "--requirepass", PASSWORD) as redis:
        store = redis.url.replace("//", f"//:{PASSWORD}@")
        flags = "--registry", trained[0], "--home", home, "--store", store
        with Service(*flags, NEXTPICK_CORS_ORIGINS=f"{SHOP}/", **variables) as running:
            yield running
            redis.kill()
            wait_until(lambda: running.http.get("/recommend?user=u", headers=auth_header("admin")))
            wait_until(lambda: "Cannot use the Redis store" in running.output())
            assert not any(secret in running.output() for secret in (PASSWORD, "0123456789"))


def auth_header(permission):
    return {"Authorization": f"Bearer {KEYS[permission]}"}


def test_every_route_takes_only_its_own_key_or_the_admin_s(service):
    document = service.http.get("/openapi.json").json()
    for route, operations in [*document["paths"].items(), ("/nowhere", {"get": {}})]:
        for method in operations:
            statuses = {
                permission: service.http.request(
                    method, route, headers=auth_header(permission)
                ).status_code
                for permission in KEYS
            }
            allowed = (
                set(KEYS)
                if route in PUBLIC_PATHS
                else {"admin", REQUIRED_PERMISSIONS.get(route, "admin")}
            )
            assert {
                permission for permission, status in statuses.items() if status != 403
            } == allowed
            assert (service.http.request(method, route).status_code == 401) == (
                route not in PUBLIC_PATHS
            )
    assert document["paths"]["/events"]["post"]["security"] == [{"key": []}]


@pytest.mark.parametrize(
    ("header", "status"),
    [
        ("bearer  a-second-admin-key", 200),
        (f"Bearer {KEYS['admin'][:-1]}", 401),
        (f"Bearer {KEYS['admin']}0", 401),
        (f"Basic {KEYS['admin']}", 401),
        (KEYS["admin"], 401),
        (b"Bearer \xff\xfe", 401),
    ],
)
def test_a_key_must_be_complete_and_sent_as_a_bearer_token(service, header, status):
    assert service.http.get("/recommend", headers={"Authorization": header}).status_code == status


def test_a_key_in_the_url_opens_nothing(service):
    response = service.http.get("/recommend", params={"key": KEYS["admin"]})
    assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer")


def test_only_listed_origins_may_call_from_a_browser(service):
    preflight_headers = {"Access-Control-Request-Method": "POST"}
    preflight_headers["Access-Control-Request-Headers"] = "authorization,content-type"
    for origin, allowed in ((SHOP, SHOP), ("https://other.example.com", None)):
        responses = [
            service.http.options("/events", headers={"Origin": origin, **preflight_headers}),
            service.http.get("/recommend", headers={"Origin": origin, **auth_header("recommend")}),
        ]
        assert [r.headers.get("Access-Control-Allow-Origin") for r in responses] == [allowed] * 2


def test_the_client_and_the_load_test_carry_a_key(service, tmp_path, monkeypatch):
    with nextpick.Client(service.url, key=KEYS["recommend"], timeout=60) as client:
        assert client.recommend("u1").personalized
        with pytest.raises(InputError, match=r"keys\.events"):
            client.send_events([{"user": "u", "item": "i"}])
    monkeypatch.setattr("nextpick_service.loadtest.runner.TIMEOUT_SECONDS", 120)
    flags = "--home", tmp_path, "--seconds", 0.3, "--writes", 0.5
    assert invoke_json("loadtest", service.url, *flags, NEXTPICK_KEY=KEYS["admin"])["errors"] == 0


@pytest.mark.parametrize("host", ["0.0.0.0", "", "::", "0"])
def test_an_address_beyond_loopback_is_refused_without_keys(host):
    with pytest.raises(InputError, match="--allow-no-keys"):
        check_address(Settings(host=host, port=free_port()))


@pytest.mark.parametrize("settings", [{"allow_no_keys": True}, {"keys": {"admin": KEYS["admin"]}}])
def test_keys_or_the_flag_allow_any_address(monkeypatch, settings):
    bound = []

    def create_server(address, **_):
        bound.append(address)
        return SimpleNamespace(close=lambda: None)

    monkeypatch.setattr("socket.create_server", create_server)
    check_address(Settings(host="0.0.0.0", port=80, **settings))
    assert bound == [("0.0.0.0", 80)]


def test_no_message_quotes_a_key_or_a_password(tmp_path):
    config = tmp_path / "config.toml"
    config.write_text("[keys]\nadmin = ['shortsecret']")
    with pytest.raises(InputError, match=r"keys\.admin\.0: a key is 16") as refusal:
        load_settings(config)
    assert "shortsecret" not in f"{refusal.value} {refusal.value.__cause__}"
    # The first digits could pass for a port, but never for one that `free_port` gives.
    for password in ("987/654", "987#654", "987?654", "987654"):
        with pytest.raises((InputError, StoreUnavailableError)) as refusal:
            open_store(Settings(store=f"redis://127.0.0.1:{password}@127.0.0.1:{free_port()}"))
        assert ":987" not in str(refusal.value)


def test_a_version_holds_no_key(home):
    invoke_json("index", "--home", home, NEXTPICK_KEYS__ADMIN=KEYS["admin"])
    for path in home.rglob("*.json"):
        assert KEYS["admin"] not in json.dumps(json.loads(path.read_bytes()))
