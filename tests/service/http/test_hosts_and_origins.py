"""What a web page can make a browser ask of a service that has no keys."""

import asyncio
import json
import socket

import httpx
import pytest

from nextpick.errors import InputError
from nextpick.settings_loader import load_settings
from nextpick_service.app import create_app
from tests.support.processes import Service

SHOP = "https://shop.example"
OTHER_ORIGIN = "https://other.example"
KEY = "admin-key-0123456789"
EVENT = {"user": "forged", "item": "a1-1"}


@pytest.fixture(scope="module")
def service(trained, tmp_path_factory):
    flags = "--registry", trained[0], "--home", tmp_path_factory.mktemp("home"), "--allow-no-keys"
    variables = {
        "NEXTPICK_ALLOWED_HOSTS": "Recs.Example., my_service,",
        "NEXTPICK_CORS_ORIGINS": f"{SHOP},*",
    }
    with Service(*flags, **variables) as running:
        yield running


def operations(service):
    paths = service.http.get("/openapi.json").json()["paths"]
    return [(method.upper(), route) for route in paths for method in paths[route]]


def ask_app(settings, method, route, headers):
    """Ask a worker's application in this process. It has no model, so it gives no lists."""

    async def app(scope, receive, send):
        await create_app(load_settings(**settings))(scope | {"state": {}}, receive, send)

    async def ask():
        transport = httpx.ASGITransport(app)
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            return await client.request(method, route, headers=headers)

    return asyncio.run(ask())


def status_of(service, head):
    with socket.create_connection(("127.0.0.1", service.port), 30) as connection:
        connection.sendall(head + b"\r\n\r\n")
        return int(connection.recv(10_000).split()[1])


def test_no_route_answers_to_another_name(service):
    pages = ("/recommend?user=u1", "/console", "/console/static/main.js", "/docs", "/nowhere")
    others = [("DELETE", "/users?user=u1"), ("OPTIONS", "/events")]
    headers = {"Host": "other.example", "Origin": SHOP, "Access-Control-Request-Method": "POST"}
    for method, route in [*(("GET", page) for page in pages), *operations(service), *others]:
        response = service.http.request(method, route, headers=headers)
        assert response.status_code == 403, route
        assert "allowed_hosts" in response.json()["detail"]
    assert service.recommend(user="u1")["personalized"]


@pytest.mark.parametrize(
    "host",
    [
        *("localhost", "LocalHost.:8000", "127.0.0.1", "192.0.2.7:80", "[::1]", "[2001:DB8::1]:80"),
        *("[::ffff:127.0.0.1]", "recs.example", "RECS.example.:443", "my_service:8000"),
    ],
)
def test_addresses_localhost_and_listed_names_are_answered(service, host):
    assert service.http.get("/recommend", headers={"Host": host}).status_code == 200


@pytest.mark.parametrize(
    "host",
    [
        *("localhost.other.example", "127.0.0.1.other.example", "www.recs.example", "localhost.."),
        *("localhost:80@other.example", "localhost, other.example", "[other.example]", "[::1", ""),
        *("<script>alert(1)</script>", b"localhost\xff", "a" * 400),
    ],
)
def test_names_that_only_resemble_them_are_refused_and_not_quoted(service, host):
    response = service.http.get("/recommend", headers={"Host": host})
    assert (response.status_code, response.headers["Content-Type"]) == (403, "application/json")
    assert "<" not in response.text


@pytest.mark.parametrize(
    ("head", "status"),
    [
        (b"GET /readyz HTTP/1.0", 200),
        (b"GET /readyz HTTP/1.0\r\nHost: other.example", 403),
        (b"GET /readyz HTTP/1.1", 400),
        (b"GET /readyz HTTP/1.1\r\nHost: localhost\r\nHost: other.example", 400),
        (b"GET /readyz HTTP/1.1\r\nHost: other.example\r\nHost: localhost", 400),
    ],
)
def test_a_request_needs_one_host_unless_it_is_of_http_1_0(service, head, status):
    assert status_of(service, head) == status


@pytest.mark.parametrize(
    ("settings", "status"),
    [
        ({}, 403),
        ({"allowed_hosts": "*"}, 200),
        ({"host": "other.example"}, 200),
        ({"keys": {"admin": KEY}}, 200),
        ({"keys": {"admin": KEY}, "allowed_hosts": "recs.example"}, 403),
    ],
)
def test_with_keys_names_are_checked_only_if_some_are_listed(settings, status):
    assert ask_app(settings, "GET", "/healthz", {"Host": "other.example"}).status_code == status
    assert ask_app(settings, "GET", "/healthz", {"Host": "192.0.2.7:8000"}).status_code == 200


@pytest.mark.parametrize("entry", ["https://recs.example", "recs.example:8000", "*.example"])
def test_an_allowed_host_is_a_bare_name(entry):
    with pytest.raises(InputError, match="allowed_hosts: a host is a name with no scheme or port"):
        load_settings(allowed_hosts=entry)


@pytest.mark.parametrize(
    "kind",
    [
        *(None, "text/plain", "text/plain; application/json"),
        *("application/x-www-form-urlencoded", "multipart/form-data; boundary=x"),
    ],
)
def test_no_route_takes_a_body_that_a_browser_sends_without_asking(service, kind):
    live = service.http.get("/models").json()["live"]
    bodies = {
        "/events": EVENT,
        "/users/merge": {"from": "u2", "into": "forged"},
        "/models/promote": {"version": live},
        "/models/rollback": {"from": live},
    }
    headers = {"Content-Type": kind} if kind else {}
    for route in [route for method, route in operations(service) if method == "POST"]:
        for body in (json.dumps(bodies.get(route, {})), ""):
            assert service.http.post(route, content=body, headers=headers).status_code == 422
    assert service.http.get("/users?user=forged").status_code == 404


@pytest.mark.parametrize(
    ("origin", "method", "route", "allowed"),
    [
        (OTHER_ORIGIN, "GET", "/recommend", True),
        (OTHER_ORIGIN, "POST", "/rank", True),
        (OTHER_ORIGIN, "POST", "/events", False),
        (OTHER_ORIGIN, "DELETE", "/users", False),
        (OTHER_ORIGIN, "GET", "/users", False),
        (SHOP, "POST", "/events", True),
    ],
)
def test_without_keys_a_star_opens_only_the_lists(service, origin, method, route, allowed):
    preflight_headers = {"Origin": origin, "Access-Control-Request-Method": method}
    preflight = service.http.options(route, headers=preflight_headers)
    assert ("Access-Control-Allow-Origin" in preflight.headers) == allowed
    sending = {"Origin": origin, "Sec-Fetch-Site": "cross-site"}
    assert (service.http.request(method, route, headers=sending).status_code != 403) == allowed


def test_with_keys_a_star_opens_every_route():
    settings = {"keys": {"admin": KEY}, "cors_origins": "*"}
    preflight_headers = {"Origin": OTHER_ORIGIN, "Access-Control-Request-Method": "POST"}
    response = ask_app(settings, "OPTIONS", "/events", preflight_headers)
    assert response.headers["Access-Control-Allow-Origin"] == "*"


@pytest.mark.parametrize(
    ("site", "destination", "route", "status"),
    [
        ("cross-site", "image", "/recommend", 403),
        ("same-site", "iframe", "/recommend", 403),
        ("cross-site", "document", "/docs", 200),
        ("same-origin", "empty", "/healthz", 200),
    ],
)
def test_another_site_may_link_to_the_service_but_not_call_it(site, destination, route, status):
    headers = {"Sec-Fetch-Site": site, "Sec-Fetch-Dest": destination}
    assert ask_app({}, "GET", route, headers).status_code == status
