"""What a page can and cannot do with the public key, over HTTP and with two workers."""

import base64
import json
import secrets
import time

import jwt
import pytest

import nextpick
from nextpick.data.visitors import VISITOR_PREFIX
from tests.support.processes import RedisServer, Service, wait_until

pytestmark = pytest.mark.slow

SHOP = "https://shop.example.com"
PUBLIC_KEY = "public-key-0123456789"
ADMIN_KEY = "admin-key-0123456789"
SIGNING_KEY = "signing-key-" + "0123456789" * 6
OLD_SIGNING_KEY = "old-" + SIGNING_KEY
ADMIN = {"Authorization": f"Bearer {ADMIN_KEY}"}
CONFIG = f"""
cors_origins = ["{SHOP}", "*"]
logged_requests_per_second = 1000
keys.public = ["{PUBLIC_KEY}"]
keys.admin = ["{ADMIN_KEY}"]
keys.signing = ["{SIGNING_KEY}", "{OLD_SIGNING_KEY}"]

[public]
fields = ["title", "picture"]
visitors_per_address = 3

[events.types]
view = {{}}
purchase = {{}}
refund = {{}}

[scenarios]
home = {{ public = true, k = 3, fields = ["aisle"] }}
counted = {{ public = true, k = 3 }}
recently_viewed.public = true
buy_again.public = true
staff = {{ k = 3 }}

[experiments.worth]
scenarios = ["counted"]
variants = {{ control = {{ paths = ["popular"] }}, personal = {{}} }}
"""


@pytest.fixture(scope="module", params=["sqlite", "redis"])
def store(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    if request.param == "sqlite":
        yield f"sqlite:///{folder}/store.sqlite"
    else:
        with RedisServer(folder) as server:
            yield server.url


@pytest.fixture(scope="module")
def service(trained, store, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    (home / "config.toml").write_text(CONFIG)
    flags = "--registry", trained[0], "--home", home, "--config", home / "config.toml"
    with Service(*flags, "--store", store, "--workers", 2) as running:
        yield running
        for secret in ("0123456789", "eyJ", VISITOR_PREFIX, "Traceback"):
            assert secret not in running.output()


def new_visitor():
    return VISITOR_PREFIX + secrets.token_hex(16)


def new_address():
    return f"2001:db8:{secrets.token_hex(2)}:{secrets.token_hex(2)}::1"


def post(service, route, body, **headers):
    """Call as the script does, from a new address and on a new connection to either worker."""
    usual = {"Origin": SHOP, "Content-Type": "text/plain;charset=UTF-8", "Connection": "close"}
    usual["X-Forwarded-For"] = new_address()
    given = {name: value for name, value in (usual | headers).items() if value is not None}
    content = json.dumps(body)
    return service.http.post(route, params={"key": PUBLIC_KEY}, content=content, headers=given)


def get_row(service, caller, scenario):
    response = post(service, "/page", caller | {"rows": [{"scenario": scenario}]})
    assert response.status_code == 200, response.text
    return response.json()["rows"][0]


def viewed(service, caller):
    return [item["id"] for item in get_row(service, caller, "recently_viewed")["items"]]


def send(service, caller, *events):
    response = post(service, "/events", caller | {"events": events})
    assert response.status_code == 204, response.text


def admin_get(service, route, **parameters):
    return service.http.get(route, params=parameters, headers=ADMIN).json()


def stored_events(service, user):
    return admin_get(service, "/users", user=user).get("events", [])


def token_for(user, key=SIGNING_KEY):
    with nextpick.Client(signing_key=key) as client:
        return client.make_token(user)


def signed(claims, key=SIGNING_KEY, algorithm="HS256"):
    return jwt.encode(claims, key, algorithm)


def bad_tokens():
    later = int(time.time()) + 3600
    claims = {"sub": "u1", "exp": later}
    header, _, signature = token_for("u2").split(".")
    payload = base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip("=")
    return {
        "expired": signed(claims | {"exp": later - 7200}),
        "altered": f"{header}.{payload}.{signature}",
        "unsigned": signed(claims, key=None, algorithm="none"),
        "signature cut off": f"{header}.{payload}.",
        "another key": signed(claims, key=PUBLIC_KEY * 2),
        "another algorithm": signed(claims, algorithm="HS384"),
        "no expiry": signed({"sub": "u1"}),
        "long-lived": signed(claims | {"exp": later + 2 * 86_400}),
        "no user": signed({"exp": later}),
        "a visitor": signed(claims | {"sub": new_visitor()}),
        "empty": "",
        "no JWT": "ü.1",
    }


BODIES = {
    "/page": {"rows": [{"scenario": "recently_viewed"}]},
    "/events": {"events": [{"item": "a5-5", "type": "view"}]},
    "/shown": {"receipts": []},
}


def test_an_account_cannot_be_read_or_written_without_its_valid_token(service):
    before = stored_events(service, "u1")
    assert before
    for route, body in BODIES.items():
        for user in ("u1", 1, VISITOR_PREFIX + "1", new_visitor() + "\n"):
            assert post(service, route, body | {"user": user}).status_code == 403
        assert post(service, route, body | {"user": "u1", "token": token_for("u2")}).is_error
    for name, token in bad_tokens().items():
        for route, body in (BODIES | {"/users/merge": {"from": new_visitor()}}).items():
            response = post(service, route, body | {"token": token})
            assert (response.status_code, response.json()["code"]) == (401, "token_invalid"), name
            assert response.headers["Access-Control-Allow-Origin"] in (SHOP, "*")

    caller = {"user": new_visitor()}
    in_row = {"rows": [{"scenario": "recently_viewed", "user": "u1"}]}
    in_event = {"events": [{"item": "a5-5", "user": "u1"}]}
    assert post(service, "/page", caller | in_row).status_code == 422
    assert post(service, "/events", caller | in_event).status_code == 422
    assert post(service, "/events", BODIES["/events"]).status_code == 401
    assert post(service, "/users/merge", {"from": caller["user"]}).status_code == 401
    assert post(service, "/users/merge", {"from": caller["user"], "into": "u1"}).status_code == 422
    theft = {"from": "u1", "token": token_for("u2")}
    assert post(service, "/users/merge", theft).status_code == 403
    assert stored_events(service, "u1") == before
    for key in (SIGNING_KEY, OLD_SIGNING_KEY):
        assert viewed(service, {"token": token_for("u1", key)})[0] == before[-1]["item"]


def test_the_public_key_opens_no_other_route_and_a_signing_key_opens_none(service):
    for route, operations in service.http.get("/openapi.json").json()["paths"].items():
        for method in operations:
            if not operations[method]["security"]:
                continue
            for request in (
                {"params": {"key": ADMIN_KEY}},
                {"headers": {"Authorization": f"Bearer {SIGNING_KEY}"}},
            ):
                assert service.http.request(method, route, **request).status_code == 401
            if route not in ("/page", "/events", "/users/merge"):
                headers = {"Origin": SHOP, "Authorization": f"Bearer {PUBLIC_KEY}"}
                parameters = {"key": PUBLIC_KEY}
                response = service.http.request(method, route, params=parameters, headers=headers)
                assert response.status_code == 403, route


def test_a_private_attribute_cannot_be_learned(service):
    def ask(**row):
        return post(service, "/page", {"user": new_visitor(), "rows": [{"scenario": "home"} | row]})

    for row in (
        {},
        {"item": "a1-1", "relation": "alike"},
        {"item": ["a1-1", "a1-2"], "exclude": ["a1-3"]},
        {"filter": {"title": {"$ne": "x"}}},
    ):
        items = ask(**row).json()["rows"][0]["items"]
        assert [(set(item), set(item["attributes"])) for item in items] == 3 * [
            ({"id", "attributes"}, {"title"})
        ]
    # No item has a picture, so the query has no fields and the scenario's private one applies.
    assert ask(fields=["picture"]).json()["rows"][0]["items"][0]["attributes"] == {}

    def refusals(name):
        nested = {"$or": [{"title": "x"}, {"$and": [{name: {"$exists": True}}]}]}
        rows = ({"fields": [name]}, {"filter": {name: 1}}, {"filter": nested}, {"scenario": name})
        responses = [ask(**row) for row in rows]
        assert {response.status_code for response in responses} == {403}
        return [response.text.replace(name, "") for response in responses]

    assert refusals("aisle") == refusals("staff") == refusals("nothing") == refusals("trending")
    for row in (
        {"filter": {"picture": "x"}},
        {"explain": True},
        {"paths": ["content"]},
        {"variant": "control"},
        {"max_age_days": 3},
        {"cursor": "x"},
        {"seen": "allow"},
    ):
        response = ask(**row)
        assert (response.status_code, "aisle" in response.text) == (422, False)


def test_it_works_only_from_listed_origins_and_its_own(service):
    def status(**headers):
        return post(service, "/page", {"rows": [{"scenario": "home"}]}, **headers).status_code

    assert (status(), status(Origin=service.url)) == (200, 200)
    for origin in ("https://other.example.com", f"{SHOP}.example.org", "null", "*", None):
        assert status(Origin=origin) == 403
    assert status(Origin="http://rebound.example.com", Host="rebound.example.com") == 403


def test_only_the_public_key_may_send_plain_text(service):
    event = json.dumps({"user": "plain", "item": "a1-1"})
    headers = ADMIN | {"Content-Type": "text/plain", "Origin": SHOP}
    assert service.http.post("/events", content=event, headers=headers).status_code == 422
    assert not stored_events(service, "plain")


def test_events_create_no_item_set_no_time_and_cancel_nothing(service):
    caller = {"token": token_for("buyer")}
    order = {"item": "a1-1", "type": "purchase", "id": "order-1", "value": 900}
    for _ in range(2):
        send(service, caller, order, {"item": "made-up", "type": "view"})
    for change, status in (
        ({"time": "2020-01-01"}, 422),
        ({"id": "x" * 250}, 422),
        ({"type": "refund"}, 403),
    ):
        assert post(service, "/events", caller | {"events": [order | change]}).status_code == status
    assert post(service, "/events", caller | {"events": [order] * 51}).status_code == 422
    assert post(service, "/shown", caller | {"receipts": ["x" * 70_000]}).status_code == 413
    send(service, caller, order | {"id": "negative", "value": -900})

    real_order = order | {"user": "buyer", "value": 12}
    assert service.http.post("/events", json=real_order, headers=ADMIN).json()["accepted"] == 1
    events = stored_events(service, "buyer")
    assert [(event["item"], event["value"]) for event in events] == [
        ("a1-1", None),
        ("a1-1", None),
        ("a1-1", 12),
    ]


@pytest.mark.parametrize("senders", [("page", "backend"), ("backend", "page")])
def test_a_return_cancels_a_purchase_that_both_the_page_and_the_backend_sent(service, senders):
    user = "-".join(senders)
    caller = {"token": token_for(user)}

    def send_from(sender, event_type):
        event = {"item": "a4-4", "type": event_type}
        if sender == "page":
            send(service, caller, event)
        else:
            assert service.http.post(
                "/events", json=event | {"user": user}, headers=ADMIN
            ).is_success

    def bought():
        return [item["id"] for item in get_row(service, caller, "buy_again")["items"]]

    for sender in senders:
        send_from(sender, "purchase")
    assert bought() == ["a4-4"]
    send_from("backend", "refund")
    assert bought() == []
    send_from("page", "purchase")
    assert bought() == ["a4-4"]


def test_signing_in_moves_the_history_and_retires_the_visitor(service):
    visitor = {"user": new_visitor()}
    account = {"token": token_for("newcomer")}
    send(service, visitor, {"item": "a2-2", "type": "view"})
    assert viewed(service, visitor) == ["a2-2"]
    for _ in range(2):
        assert post(service, "/users/merge", account | {"from": visitor["user"]}).status_code == 204
    assert viewed(service, account) == ["a2-2"]

    def is_retired():
        answer = post(service, "/page", visitor | BODIES["/page"]).json()
        assert not any(row["items"] for row in answer.get("rows", ()))
        return answer.get("code") == "visitor_merged"

    wait_until(is_retired)
    merge = {"from": "newcomer", "into": new_visitor()}
    assert service.http.post("/users/merge", json=merge, headers=ADMIN).status_code == 422


def test_visitors_are_in_no_audience(service):
    visitor = new_visitor()
    send(service, {"user": visitor}, {"item": "a3-3", "type": "view"})
    service.http.post("/events", json={"user": "member", "item": "a3-3"}, headers=ADMIN)
    query = {"item": "a3-4", "users": [visitor, "member"]}
    answer = service.http.post("/audience", json=query, headers=ADMIN).text
    assert ("member" in answer, visitor in answer) == (True, False)


def test_a_row_counts_once_when_it_is_seen_and_only_the_backend_s_money_counts(service):
    def totals():
        variants = admin_get(service, "/experiments")["experiments"][0]["variants"]
        keys = ("lists", "clicks", "conversions", "value")
        return [sum(variant[key] for variant in variants) for key in keys]

    caller = {"user": new_visitor()}
    stranger = {"user": new_visitor()}
    unseen, seen, clicked = (get_row(service, caller, "counted") for _ in range(3))
    post(service, "/shown", stranger | {"receipts": [unseen["receipt"]]})
    post(service, "/shown", caller | {"receipts": ["x" + unseen["receipt"], "ü"]})
    for _ in range(4):
        shown = post(service, "/shown", caller | {"receipts": [seen["receipt"]] * 2})
        assert shown.status_code == 204
    first, second, _ = (item["id"] for item in clicked["items"])
    send(service, stranger, {"item": second, "request_id": seen["request_id"]})
    click = {"item": first, "request_id": clicked["request_id"], "receipt": clicked["receipt"]}
    send(service, caller, click | {"type": "click"}, click | {"type": "purchase", "value": 900})
    wait_until(lambda: totals()[0] >= 2)
    order = caller | {"item": first, "type": "purchase", "value": 12}
    service.http.post("/events", json=order, headers=ADMIN)

    wait_until(lambda: all(totals()))
    assert totals() == [2, 1, 1, 12]
    wait_until(lambda: admin_get(service, "/results")["total"]["value"])
    assert admin_get(service, "/results")["total"]["value"] == 12


def test_invented_visitors_of_one_network_are_soon_refused(service):
    responses = []
    for number in range(20):
        # The caller writes the first address itself, and changes the host within its network.
        forwarded = {"X-Forwarded-For": f"{new_address()}, 2001:db9:1:1::{number + 1}"}
        body = {"user": new_visitor()} | BODIES["/events"]
        responses.append(post(service, "/events", body, **forwarded))
    refused = [response for response in responses if response.status_code == 429]
    assert 20 - len(refused) in range(3, 2 * 3 + 1)
    assert int(refused[0].headers["Retry-After"]) > 0
    send(service, {"user": new_visitor()}, {"item": "a5-5"})


def test_a_page_of_an_unlisted_origin_cannot_write_to_a_keyless_service(home):
    with Service("--home", home, NEXTPICK_CORS_ORIGINS=SHOP) as keyless:
        visitor = new_visitor()
        event = {"item": "a1-1", "type": "view"}
        bodies = (event | {"user": visitor}, {"user": visitor, "events": [event]})
        for body in bodies:
            for site in ("cross-site", None):
                headers = {"Origin": "https://other.example.com", "Sec-Fetch-Site": site}
                assert post(keyless, "/events", body, **headers).status_code in (403, 422)
                plain = {name: value for name, value in headers.items() if value}
                plain["Content-Type"] = "text/plain"
                response = keyless.http.post("/events", content=json.dumps(body), headers=plain)
                assert response.status_code in (403, 422)
        assert keyless.http.get("/users", params={"user": visitor}).status_code == 404
