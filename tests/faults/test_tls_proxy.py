"""Behind a TLS proxy, the service sees plain HTTP. No redirect may pass that on to the caller."""

import httpx
import pytest

from nextpick_service.app import build_route_table
from nextpick_service.public.app import PUBLIC_PATHS
from tests.support.processes import Service

OUTSIDE = "https://shop.example/recs"
"""Where callers would reach the service. Redirects are resolved against it, and never followed."""
KEYS = {name: f"{name}-key-0123456789" for name in ("admin", "events", "public")}


@pytest.fixture(scope="module")
def service(trained, tmp_path_factory):
    variables = {f"NEXTPICK_KEYS__{name.upper()}": key for name, key in KEYS.items()}
    flags = "--registry", trained[0], "--home", tmp_path_factory.mktemp("home")
    with Service(*flags, NEXTPICK_CORS_ORIGINS="https://shop.example", **variables) as running:
        yield running


def bearer(name):
    return {"Authorization": f"Bearer {KEYS[name]}"}


@pytest.mark.parametrize("key", ["admin", "public"])
def test_no_redirect_leaves_the_scheme_the_host_or_the_prefix(service, key):
    routes = {path for path in build_route_table().permissions if path != "other"} | PUBLIC_PATHS
    redirects = {}
    for route in routes:
        for path in {route.rstrip("/") + slashes for slashes in ("", "/", "//")}:
            for method in ("GET", "POST"):
                response = service.http.request(method, f"{path}?a=%2F+b", headers=bearer(key))
                if response.is_redirect:
                    target = httpx.URL(OUTSIDE + path).join(response.headers["Location"])
                    redirects[path] = str(target)
    assert all(target.startswith(f"{OUTSIDE}/") for target in redirects.values())
    for route in ("/events", "/users/merge", "/shown", "/console", "/docs"):
        assert redirects[f"{route}/"] == f"{OUTSIDE}{route}?a=%2F+b"


def test_an_event_that_follows_the_redirect_is_stored(service):
    event = {"user": "me", "item": "a1-1"}
    sent = service.http.post(
        "/events/", json=event, headers=bearer("events"), follow_redirects=True
    )
    assert sent.json() == {"accepted": 1, "duplicates": 0}
