"""The routes for items, users and further lists, mostly through the Python client."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nextpick
from tests.support.processes import Service, free_port, nextpick_json, wait_until

CONFIG = """
[events.types]
view = {}
[scenarios.home]
k = 4
caps = { aisle = 1 }
"""


@pytest.fixture(scope="module")
def locations(trained, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    (home / "config.toml").write_text(CONFIG)
    return {"home": home, "registry": str(trained[0]), "config": home / "config.toml"}


@pytest.fixture(scope="module")
def service(locations):
    with Service(
        *(part for name, location in locations.items() for part in (f"--{name}", location))
    ) as running:
        yield running


@pytest.fixture(scope="module")
def client(service):
    with nextpick.Client(service.url, timeout=60) as client:
        yield client


@pytest.fixture(scope="module")
def model(locations):
    with nextpick.load(**locations) as model:
        yield model


def test_the_client_and_a_loaded_model_give_the_same_answers(client, model, trained):
    options = {
        "user": "u1",
        "filter": {"aisle": {"$ne": "aisle0"}},
        "fields": ["title"],
        "explain": True,
    }
    for ask in (
        lambda recommender: recommender.recommend(scenario="home", **options).items,
        lambda recommender: recommender.similar(["a1-1", "a2-2"], k=3, **options).items,
        lambda recommender: recommender.rank(["a3-3", "a1-1", "a0-0"], **options).items,
        lambda recommender: [recommender.explain("a1-1", **options)],
    ):
        assert ask(client) == ask(model) != []
    assert model.version == trained[1]["version"]


def test_an_edit_reaches_another_process_by_itself(client, model):
    assert client.put_items([nextpick.ItemEdit(id="né/w ?", attributes={"price": 3})]) == 1
    wait_until(lambda: model.explain("né/w ?").stage != "unknown")
    assert [item.id for item in model.recommend(filter={"price": 3}).items] == ["né/w ?"]
    client.patch_items([{"id": "né/w ?", "hidden": True}])
    assert (client.get_item("né/w ?").hidden, client.get_item("né/w ?").attributes) == (
        True,
        {"price": 3},
    )
    wait_until(lambda: not model.recommend(filter={"price": 3}).items)
    client.delete_item("né/w ?")
    assert client.get_item("né/w ?") is None


def test_a_user_from_first_visit_to_erasure(client):
    client.send_events([nextpick.NewEvent(user="cookie", item="a1-1", type="view", id="e1")])
    client.put_users([{"id": "account", "attributes": {"segment": "segment1"}}])
    client.merge_users("cookie", into="account")
    user = client.get_user("account")
    assert (user.attributes, [(e.id, e.item) for e in user.events]) == (
        {"segment": "segment1"},
        [("e1", "a1-1")],
    )
    client.erase_user("account")
    assert [client.get_user(user_id) for user_id in ("cookie", "account")] == [None, None]


def test_errors_come_as_nextpick_s_own(client, model):
    for recommender in (client, model):
        with pytest.raises(nextpick.InputError, match="no scenario 'away'"):
            recommender.recommend(scenario="away")
        with pytest.raises(nextpick.InputError, match="k: "):
            recommender.recommend(k=0)
    with (
        nextpick.Client(f"http://127.0.0.1:{free_port()}") as nobody,
        pytest.raises(nextpick.ServiceError),
    ):
        nobody.recommend()


@pytest.mark.parametrize(
    ("route", "query", "field", "named"),
    [
        ("/recommend", {"filter": '{"colour": "red"}'}, "filter", "colour"),
        ("/recommend", {"filter": '{"aisle": {"$like": "a"}}'}, "filter", "$like"),
        ("/recommend", {"filter": '{"aisle": {"$lt": 3}}'}, "filter", "aisle"),
        ("/recommend", {"filter": "{aisle"}, "filter", "JSON"),
        ("/recommend", {"filter": "[" * 5000}, "filter", "JSON"),
        ("/recommend", {"fields": "colour"}, "fields", "colour"),
        ("/recommend", {"scenario": "away"}, "scenario", "away"),
        ("/recommend", {"cursor": "abc"}, "cursor", "damaged"),
        ("/similar", {"item": "a1-1", "fields": "colour"}, "fields", "colour"),
        ("/similar", {"k": 3}, "item", ""),
        ("/explain", {"user": "u1"}, "item", "required"),
        ("/items", {"item": "a1-1", "colour": "red"}, "colour", "not permitted"),
        ("/users", {}, "user", "required"),
    ],
)
def test_a_bad_parameter_is_named(service, route, query, field, named):
    response = service.http.get(route, params=query)
    [problem] = response.json()["detail"]
    assert (response.status_code, problem["loc"]) == (422, ["query", field])
    assert named in problem["msg"]


@pytest.mark.parametrize(
    ("bad_fields", "location"),
    [
        ({"hidden": "maybe"}, ["hidden"]),
        ({"available_from": "soon"}, ["available_from"]),
        ({"price": 3}, ["price"]),
        ({"attributes": {"aisle": 1.5}}, ["attributes", "aisle"]),
        ({"attributes": {"size": {"eu": 40}}}, ["attributes"]),
        ({"attributes": {"hidden": True}}, ["attributes"]),
        ({"attributes": {"code": 10**30}}, ["attributes"]),
    ],
)
def test_one_bad_item_refuses_the_batch_by_position(service, bad_fields, location):
    response = service.http.put("/items", json=[{"id": "good"}, {"id": "bad", **bad_fields}])
    assert (response.status_code, response.json()["detail"][0]["loc"]) == (
        422,
        ["body", 1, *location],
    )
    assert service.http.get("/items", params={"item": "good"}).status_code == 404


def test_an_event_type_that_the_config_rules_out_is_named(service):
    response = service.http.post("/events", json=[{"user": "u", "item": "i", "type": "click"}])
    [problem] = response.json()["detail"]
    assert (response.status_code, problem["loc"], "'click'" in problem["msg"]) == (
        422,
        ["body", 0, "type"],
        True,
    )


NAMES = st.sampled_from(["aisle", "title", "segment", "x", "y", "$in", "$lt", "$or", "$exists", ""])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=2),
    max_leaves=5,
)


@settings(max_examples=200)
@given(st.dictionaries(NAMES, VALUES, max_size=2), st.sampled_from(["fuzzed", "a0-0"]))
def test_no_attribute_or_filter_causes_a_500(service, document, id_):
    def send(method, route, body):
        headers = {"Content-Type": "application/json"}
        return service.http.request(method, route, content=json.dumps(body), headers=headers)

    entry = [{"id": id_, "attributes": document}]
    responses = [
        *(
            send(*route, entry)
            for route in (("PUT", "/items"), ("PATCH", "/items"), ("PUT", "/users"))
        ),
        send(
            "POST",
            "/recommend",
            {"filter": document, "user": id_, "recent": [id_], "explain": True},
        ),
        send("POST", "/rank", {"filter": document, "items": [id_], "fields": list(document)}),
        service.http.get("/similar", params={"item": id_, "filter": json.dumps(document)}),
    ]
    assert {response.status_code for response in responses} <= {200, 422}
    assert service.recommend(user=id_, recent=id_, scenario="home")["degraded"] == []
    assert "Traceback" not in service.output()


def test_every_route_takes_a_context_and_none_reaches_the_metrics(client, service):
    context = {"Country": "Atlantis", "floor": 7}
    client.send_events({"user": "traveller", "item": "a0-0", "context": context})
    (event,) = client.get_user("traveller").events
    assert event.context == {"country": "atlantis", "floor": "7"}

    page = client.recommend("u1", context=context)
    next_page = client.recommend("u1", context=context, cursor=page.next_cursor)
    assert len({item.id for item in page.items + next_page.items}) == 20
    assert client.similar("a0-0", context=context).items
    assert client.rank(["a0-0"], context=context).items
    assert client.explain(page.items[0].id, user="u1", context=context).rank == 1
    for route in ("/recommend?", "/similar?item=a0-0&", "/explain?item=a0-0&"):
        assert service.http.get(f"{route}context=country:Atlantis&context=a:b").status_code == 200
        refusal = service.http.get(f"{route}context=Atlantis&context=a:b")
        assert refusal.status_code == 422
        assert "NAME:VALUE" in refusal.text
    assert "atlantis" not in service.http.get("/metrics").text.lower()


def test_the_command_takes_a_context_and_an_age_limit(locations):
    flags = [part for name, location in locations.items() for part in (f"--{name}", location)]
    flags += ["--user", "u1", "--context", "country:DE", "--context", "device:phone"]
    assert nextpick_json("recommend", *flags)["items"]
    assert not nextpick_json("recommend", *flags, "--max-age-days", "1e-9")["items"]
