import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nextpick_service.http.body import MAX_BODY_BYTES
from tests.support import shop
from tests.support.processes import Service

pytestmark = pytest.mark.slow

JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def service(trained, tmp_path_factory):
    with Service("--registry", trained[0], "--home", tmp_path_factory.mktemp("home")) as running:
        yield running


def test_an_answer_has_the_contract_s_shape(service, trained):
    answer = service.recommend(user="u1")
    items = answer.pop("items")
    request_id = answer.pop("request_id")
    assert answer.pop("next_cursor")
    assert answer == {
        "model": trained[1]["version"],
        "user": "u1",
        "personalized": True,
        "degraded": [],
    }
    assert [set(item) for item in items] == [{"id", "score", "paths"}] * 10
    assert request_id != service.recommend(user="u1")["request_id"]


def test_get_and_post_agree(service):
    query = {"user": "u2", "k": 7, "recent": ["a4-1", "a4-2"], "exclude": ["a4-3"], "seen": "allow"}
    query["paths"] = ["ibcf", "sasrec"]
    assert (
        service.http.post("/recommend", json=query).json()["items"]
        == service.recommend(**query)["items"]
    )


def test_recent_items_last_for_one_request(service):
    assert service.ids(user="visitor", recent=["a3-1", "a3-2"])[0] == "a3-3"
    assert not service.recommend(user="visitor")["personalized"]


def test_a_json_integer_is_its_decimal_text(service):
    service.http.post("/events", json={"user": 7, "item": "a1-1"})
    for number in (7, 10**30):
        assert service.http.post("/recommend", json={"user": number}).json()["user"] == str(number)
    assert [service.recommend(user=user)["personalized"] for user in ("7", "007")] == [True, False]


def test_a_user_s_repeated_id_is_a_duplicate(service):
    batch = [{"user": user, "item": "a1-1", "id": "same"} for user in ("d1", "d1", "d2")]
    receipts = [service.http.post("/events", json=body).json() for body in (batch, batch, [])]
    assert [(receipt["accepted"], receipt["duplicates"]) for receipt in receipts] == [
        (2, 1),
        (0, 3),
        (0, 0),
    ]


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("2024-01-05T10:00:00+02:00", "2024-01-05T09:00:00"),
        (1704445200_000, 1704445201),
        (1704445200.25, "1704445200.5"),
        ("2019-06-15", "20190616"),
        ("2019-06-16T12:29:59Z", 20190616123000),
    ],
)
def test_events_are_ordered_by_time_however_it_is_written(service, earlier, later):
    user = f"timed {earlier}"
    batch = [
        {"user": user, "item": "a5-11", "time": later},
        {"user": user, "item": "a5-1", "time": earlier},
    ]
    assert service.http.post("/events", json=batch).json()["accepted"] == 2
    assert service.ids(user=user, paths="sasrec")[0] == "a5-12"


@pytest.mark.parametrize(
    ("query", "field"),
    [
        ("k=0", "k"),
        ("k=501", "k"),
        ("k=ten", "k"),
        ("user=", "user"),
        ("user=" + "x" * 513, "user"),
        ("seen=maybe", "seen"),
        ("paths=magic", "paths"),
        ("usr=1", "usr"),
    ],
)
def test_a_bad_parameter_is_named(service, query, field):
    response = service.http.get(f"/recommend?{query}")
    assert (response.status_code, response.json()["detail"][0]["loc"]) == (422, ["query", field])


@pytest.mark.parametrize(
    "bad_fields",
    [
        {"item": None},
        {"user": True},
        {"user": 1.5},
        {"time": "yesterday"},
        {"time": "0001-01-01T00:00:00+14:00"},
        {"time": 1e300},
        {"time": "2150-01-01"},
        {"time": 20191399},
        {"value": "NaN"},
        {"dwell": -1},
        {"colour": "red"},
    ],
)
def test_one_bad_event_refuses_the_batch_by_position(service, bad_fields):
    good = {"user": "refused", "item": "a1-1"}
    response = service.http.post("/events", json=[good, good | bad_fields])
    assert (response.status_code, response.json()["detail"][0]["loc"]) == (
        422,
        ["body", 1, *bad_fields],
    )
    assert not service.recommend(user="refused")["personalized"]


@pytest.mark.parametrize("route", ["/events", "/recommend"])
@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"\xff", b'{"user": "\\ud800"}', b'{"k": NaN}', b"[" * 100_000, b"9" * 9999],
    ids=["empty", "cut", "not UTF-8", "surrogate", "NaN", "deep", "long number"],
)
def test_an_unreadable_body_is_a_422(service, route, body):
    assert service.http.post(route, content=body, headers=JSON).status_code == 422


def test_a_post_says_where_its_fields_belong(service):
    as_form = service.http.post("/events", data={"user": "u", "item": "i"})
    assert "Content-Type: application/json" in as_form.json()["detail"][0]["msg"]
    in_query = service.http.post("/recommend?user=u1", json={})
    assert (in_query.status_code, in_query.json()["detail"][0]["loc"]) == (422, ["query", "user"])


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_past_the_limit_is_a_413(service, chunked):
    body = b" " * (MAX_BODY_BYTES + 1)
    response = service.http.post("/events", content=iter([body]) if chunked else body, headers=JSON)
    assert response.status_code == 413


FIELDS = ["user", "item", "k", "recent", "exclude", "seen", "paths", "type", "time", "value", "id"]
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.just("a1-1")
OBJECTS = st.dictionaries(
    st.sampled_from(FIELDS), SCALARS | st.lists(SCALARS, max_size=3), max_size=2
)


@settings(max_examples=200)
@given(OBJECTS)
def test_no_request_causes_a_500(service, fields):
    event = json.dumps({"user": "fuzzed", "item": "a1-1"} | fields)
    responses = [
        service.http.get("/recommend", params=fields),
        service.http.post("/recommend", content=json.dumps(fields), headers=JSON),
        service.http.post("/events", content=event, headers=JSON),
    ]
    assert {response.status_code for response in responses} <= {200, 422}
    assert service.recommend(user="fuzzed")["degraded"] == []


def test_probes_and_docs_answer(service, trained):
    assert service.http.get("/healthz").json() == {"status": "ok"}
    assert service.http.get("/readyz").json()["model"] == trained[1]["version"]
    assert "openapi.json" in service.http.get("/docs").text
    documented = service.http.get("/openapi.json").json()["paths"]["/recommend"]["get"][
        "parameters"
    ]
    names = "user k recent exclude seen paths filter fields cursor scenario explain track variant"
    assert {parameter["name"] for parameter in documented} == {
        *names.split(),
        "max_age_days",
        "context",
    }


def test_the_longest_list_is_the_whole_catalogue(home):
    with Service("--home", home) as service:
        assert sorted(service.ids(k=500)) == sorted(item for item, *_ in shop.items())
