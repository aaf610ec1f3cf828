import httpx
import pytest

from nextpick.config.settings import ConsoleSettings
from nextpick_service.console import api, static_files
from nextpick_service.console.cards import allowed_picture_url
from tests.service.console.site import PAGES_KEY, PICTURES

SECURITY_HEADERS = ("Content-Security-Policy", "X-Content-Type-Options", "Referrer-Policy")


def test_the_files_are_open_and_all_data_is_the_admin_s(console):
    page = console.http.get("/console")
    assert page.status_code == 200
    for headers, status in (({}, 401), ({"Authorization": f"Bearer {PAGES_KEY}"}, 403)):
        other = httpx.Client(base_url=console.url, headers=headers, timeout=60, trust_env=False)
        with other:
            refused = other.get("/console")
            assert (refused.status_code, refused.text) == (401, page.text)
            for name in SECURITY_HEADERS:
                assert refused.headers[name] == page.headers[name]
            assert other.get("/console/").next_request.url == f"{console.url}/console"
            script = other.get("/console/static/main.js")
            assert script.headers["Content-Type"].startswith("text/javascript")
            tag = script.headers["ETag"]
            again = other.get("/console/static/main.js", headers={"If-None-Match": tag})
            assert again.status_code == 304
            for name in (*SECURITY_HEADERS, "Cache-Control"):
                assert script.headers[name] == again.headers[name] == page.headers[name]
            for name in ("../api.py", "../api/site", "../../models"):
                assert other.get(f"/console/static/{name.replace('/', '%2F')}").status_code == 404
            for route in api.router.routes:
                assert other.request(*route.methods, route.path).status_code == status
    assert "/console" not in console.http.get("/openapi.json").text


@pytest.mark.parametrize(
    ("settings", "sources"),
    [
        ({}, "'self'"),
        ({"picture": "photo"}, "'self' https:"),
        ({"picture": "photo", "picture_origins": [PICTURES]}, f"'self' {PICTURES}"),
    ],
)
def test_the_policy_allows_only_the_pictures_of_the_config(settings, sources):
    policy = (
        static_files.console_page_response(ConsoleSettings(**settings))
        .headers["Content-Security-Policy"]
        .split("; ")
    )
    assert {f"img-src {sources}", "default-src 'none'", "script-src 'self'"} <= set(policy)


@pytest.mark.parametrize(
    ("url", "origins", "shown"),
    [
        ("https://a.invalid/1.png", (), True),
        ("http://a.invalid/1.png", (), False),
        ("http://A.invalid:80/1.png", ("http://a.invalid",), True),
        ("https://a.invalid@b.invalid/1.png", ("https://a.invalid",), False),
        ("javascript://a.invalid/%0Aalert(1)", ("*",), False),
        ("/recommend", ("*",), False),
        ("https://[", (), False),
    ],
)
def test_a_picture_that_the_policy_would_block_is_left_out(url, origins, shown):
    assert allowed_picture_url(url, origins) == (url if shown else None)


@pytest.mark.parametrize(("item", "learned"), [("a1-1", True), ("a1-new", False), ("late", False)])
def test_eges_weights_add_up_and_a_new_item_s_id_has_none(console, item, learned):
    weights = console.http.get("/console/api/item", params={"item": item}).json()["weights"]
    shares = {weight["attribute"]: weight["share"] for weight in weights}
    assert sum(shares.values()) == pytest.approx(1)
    assert (shares[None] > 0, shares["aisle"] > 0) == (learned, True)
