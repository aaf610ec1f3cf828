"""POST /page and POST /audience, and the same calls of the client and of a loaded model."""

from contextlib import ExitStack

import pytest

import nextpick
from nextpick.schemas.page import MAX_PAGE_ROWS
from tests.support.processes import Service, wait_until
from tests.support.views import ids_in

pytestmark = pytest.mark.slow

ROWS = [{"scenario": "home"}, {"item": "a2-5", "k": 4}, {"paths": ["popular"], "track": False}]


@pytest.fixture(scope="module")
def site_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    (folder / "config.toml").write_text("scenarios.home = { k = 3 }")
    return folder


@pytest.fixture(scope="module")
def service(trained, site_folder):
    flags = "--registry", trained[0], "--home", site_folder, "--config", site_folder / "config.toml"
    with Service(*flags) as running:
        yield running


@pytest.fixture(scope="module")
def callers(service, trained, site_folder):
    """A client, and a model that is loaded from the same files."""
    config = site_folder / "config.toml"
    with ExitStack() as stack:
        model = nextpick.load(site_folder, config=config, registry=str(trained[0]))
        client = nextpick.Client(service.url, timeout=60)
        yield stack.enter_context(client), stack.enter_context(model)


def test_each_row_is_an_impression_of_its_own(service):
    def logged():
        impressions = service.http.get("/impressions?user=u8").json()["impressions"]
        return {each["request_id"]: each for each in impressions}

    answers_before = service.metric("nextpick_answers_total")
    page = service.http.post("/page", json={"user": "u8", "rows": ROWS}).json()
    assert list(page) == ["rows"]
    assert [row.keys() for row in page["rows"]] == [service.recommend(track=False).keys()] * 3
    assert service.metric("nextpick_answers_total") == answers_before + 3 + 1
    assert service.metric("nextpick_requests_total", route="/page", status="200")

    home, similar, _ = page["rows"]
    click = {"user": "u8", "item": similar["items"][1]["id"], "request_id": similar["request_id"]}
    service.http.post("/events", json=click)
    wait_until(lambda: service.http.get("/results").json()["total"]["clicks"])
    assert {
        request_id: (impression["scenario"], [item["clicked"] for item in impression["items"]])
        for request_id, impression in logged().items()
    } == {
        home["request_id"]: ("home", [False] * 3),
        similar["request_id"]: ("/similar", [False, True, False, False]),
    }


@pytest.mark.parametrize(
    ("row", "location"),
    [
        ({"k": 0}, ["k"]),
        ({"colour": "red"}, ["colour"]),
        ({"relation": "alike"}, ["relation"]),
        ({"item": "a1-1", "relation": "near"}, ["relation"]),
        ({"item": "a1-1", "recent": ["a1-2"]}, ["recent"]),
        ({"item": []}, ["item"]),
        ({"item": None}, ["item", 0]),
        ({"user": "somebody else"}, ["user"]),
        ({"scenario": "none"}, ["scenario"]),
        ({"variant": "none"}, ["variant"]),
        ({"item": "a1-1", "filter": {"colour": "red"}}, ["filter"]),
        ({"cursor": "damaged"}, ["cursor"]),
        ("home", []),
        (dict.fromkeys(map(str, range(1000)), 0), []),
    ],
)
def test_an_error_names_its_row(service, callers, row, location):
    response = service.http.post("/page", json={"user": "u1", "rows": [{}, row]})
    assert response.status_code == 422
    assert [each["loc"] for each in response.json()["detail"]] == [["body", "rows", 1, *location]]
    for caller in callers:
        with pytest.raises(nextpick.InputError, match=".".join(map(str, ["rows", 1, *location]))):
            caller.page([{}, row], user="u1")


@pytest.mark.parametrize(("count", "status"), [(0, 422), (MAX_PAGE_ROWS, 200), (21, 422)])
def test_the_number_of_rows_is_limited(service, count, status):
    assert service.http.post("/page", json={"rows": [{"k": 1}] * count}).status_code == status


def test_both_kinds_of_row_are_documented(service):
    schemas = service.http.get("/openapi.json").json()["components"]["schemas"]
    choices = schemas["PageQuery"]["properties"]["rows"]["items"]["anyOf"]
    personal, similar = (schemas[choice["$ref"].rpartition("/")[2]] for choice in choices)
    assert similar["properties"].keys() ^ personal["properties"].keys() == {
        "item",
        "relation",
        "recent",
    }
    assert {"string", "array"} <= {each["type"] for each in similar["properties"]["item"]["anyOf"]}


@pytest.mark.filterwarnings("error")
def test_the_client_and_a_loaded_model_give_the_same_page(callers):
    rows = [
        *ROWS,
        {"item": ["a3-1", "a3-2"], "relation": "together", "fields": ["title"], "explain": True},
        {"recent": [], "filter": {"aisle": "aisle5"}},
    ]
    remote, local = (
        caller.page(rows, recent=["a1-1", "a1-2"], context={"country": "DE"}).rows
        for caller in callers
    )
    assert [row.items for row in remote] == [row.items for row in local]
    assert (ids_in(remote[0])[0], remote[-1].personalized) == ("a1-3", False)


def test_a_relation_reaches_the_query(callers):
    for caller in callers:
        assert len(caller.similar("a1-1", relation="alike").items) == 10
        with pytest.raises(nextpick.InputError, match="relation"):
            caller.similar("a1-1", relation="near")


def test_the_client_and_a_loaded_model_give_the_same_audience(callers):
    among = [f"u{number}" for number in range(20, 80)]
    remote, local = (caller.audience("a4-7", k=5, users=among) for caller in callers)
    assert remote == local
    assert len(remote.users) == 5
    assert {member.user for member in remote.users} <= set(among)
    for caller in callers:
        assert caller.audience("a4-7", users=[]).users == []
        with pytest.raises(nextpick.InputError, match="'nothing' cannot be recommended"):
            caller.audience("nothing")
