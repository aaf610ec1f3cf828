import numpy as np
import pytest

from nextpick.data.events import DAY, HOUR, to_iso
from nextpick.errors import ParameterError, StoreUnavailableError
from nextpick.runtime.items import delete_item
from nextpick.runtime.runtime import open_runtime
from nextpick.runtime.users import erase_user
from nextpick.schemas.requests import SimilarQuery
from nextpick.util.batching import run_one
from tests.support import shop
from tests.support.views import ids_in

NEW = {"id": "fresh", "attributes": {"aisle": "aisle2", "title": "Product number 70"}}


def test_put_replaces_patch_merges_and_null_removes(site):
    site.patch({"id": "a0-0", "hidden": True, "attributes": {"price": 5, "tags": ["x", 7]}})
    site.patch({"id": "a0-0", "available_from": "2024-01-05", "attributes": {"title": None}})
    assert site.item("a0-0").model_dump() == {
        "id": "a0-0",
        "hidden": True,
        "available_from": "2024-01-05T00:00:00Z",
        "available_until": None,
        "published": None,
        "attributes": {"aisle": "aisle0", "price": 5, "tags": ["x", "7"]},
    }
    site.put({"id": "a0-0", "attributes": {"price": 6.5}})
    item = site.item("a0-0")
    assert (item.hidden, item.available_from, item.attributes) == (False, None, {"price": 6.5})


def test_only_put_brings_a_deleted_item_back(site):
    delete_item(site.runtime, "a0-0")
    site.patch({"id": "a0-0", "attributes": {"price": 5}})
    site.send({"user": "u", "item": "a0-0"})
    assert (site.item("a0-0"), site.stage("a0-0")) == (None, "deleted")
    site.put({"id": "a0-0"})
    assert "a0-0" in site.ids(k=500)


def test_a_value_of_another_kind_refuses_its_whole_batch(site):
    batch = [{"id": "x", "attributes": {"price": 1}}, {"id": "y", "attributes": {"price": "low"}}]
    with pytest.raises(ParameterError, match="'price' takes a number") as refusal:
        site.put(*batch)
    assert (refusal.value.location, site.item("x")) == ((1, "attributes", "price"), None)


def test_a_window_opens_and_closes_with_no_further_edit(site):
    window = {
        "available_from": to_iso(site.now + HOUR),
        "available_until": to_iso(site.now + 2 * HOUR),
    }
    site.patch({"id": "a0-0", **window})
    shown = []
    for _ in range(3):
        shown.append("a0-0" in site.ids(k=500))
        site.now += HOUR
    assert shown == [False, True, False]


@pytest.mark.parametrize("path", ["content", "eges", "two_tower"])
def test_a_new_item_is_found_at_once_by_its_attributes_on_any_worker(open_site, path):
    writer = open_site()
    other = open_site()
    writer.put(NEW)
    other.runtime.sync()
    for site in (writer, other, open_site()):
        assert "fresh" in site.ids(recent=["a2-0", "a2-1"], paths=[path], k=shop.AISLE_LENGTH + 10)
        assert "fresh" not in site.ids(recent=["a4-0", "a4-1"], paths=[path], k=5)


def test_a_new_item_is_embedded_as_the_index_would_embed_it(site):
    site.put({"id": "twin", "attributes": site.item("a2-new").attributes})
    state = site.runtime.state
    rows = state.catalogue.ids.rows(["a2-new", "twin"])
    for name, array in {
        "content": "tf_idf",
        **dict.fromkeys(("eges", "two_tower", "sasrec"), "vectors"),
    }.items():
        indexed, overlaid = state.version.paths[name].take_rows(array, rows)
        assert overlaid == pytest.approx(indexed, abs=1e-5)


def test_a_new_item_in_a_history_leads_to_its_aisle(site):
    site.put(NEW)
    site.send({"user": "reader", "item": "fresh"})
    similar = run_one(site.runtime.recommender.similar(SimilarQuery(item=["fresh"], k=5)))
    assert {shop.aisle_of(item) for item in [*ids_in(similar), *site.ids(user="reader", k=3)]} == {
        2
    }
    assert "fresh" not in site.ids(user="reader", k=500)


def test_the_overlay_keeps_the_latest_and_the_rest_can_still_be_listed(open_site, caplog):
    site = open_site(overlay_limit=2)
    for n in range(3):
        site.put(NEW | {"id": f"fresh{n}"})
    found = site.ids(recent=["a2-0"], paths=["content"], k=500)
    assert sorted(item for item in found if "fresh" in item) == ["fresh1", "fresh2"]
    assert "fresh0" in site.ids(recent=["fresh1"], k=500)
    assert "nextpick index" in caplog.text


def test_trending_lifts_an_item_as_events_arrive_and_lets_it_go(site):
    site.put(NEW)
    quiet = {user: site.ids(user=user, k=500) for user in ("u2", "stranger")}
    site.send({"user": "fan", "item": "fresh"})
    assert site.ids(paths=["trending"]) == ["fresh"]
    assert site.ids(user="stranger", k=500) == quiet["stranger"]
    site.send(*({"user": f"fan{n}", "item": "fresh"} for n in range(50)))
    assert "fresh" in site.ids(user="stranger", k=2)
    assert not site.recommend(user="stranger").personalized
    assert site.ids(user="u2", k=500).index("fresh") < quiet["u2"].index("fresh")
    site.now += 5 * DAY
    assert (site.ids(paths=["trending"]), site.ids(k=500)) == ([], quiet["stranger"])


def test_a_duplicate_an_old_event_and_a_dislike_do_not_trend(open_site):
    site = open_site(events={"types": {"boo": {"means": "dislike"}}})
    site.send(
        *[{"user": "u", "item": "a0-0", "id": "same"}] * 3, *[{"user": "u", "item": "a0-1"}] * 2
    )
    site.send(
        {"user": "u", "item": "a0-2", "time": "2020-01-01"},
        {"user": "u", "item": "a0-3", "type": "boo"},
    )
    assert site.ids(paths=["trending"]) == ["a0-1", "a0-0"]


def test_only_listed_keeps_out_an_item_known_by_events_alone(open_site):
    strict = open_site(catalogue={"only_listed": True})
    lax = open_site()
    for site in (strict, lax):
        site.send(*({"user": user, "item": "POST"} for user in "uvw"))
    assert (lax.ids(paths=["trending"]), strict.stage("POST")) == (["POST"], "unlisted")
    strict.put({"id": "POST"})
    assert strict.ids(paths=["trending"]) == ["POST"]


def test_a_narrow_filter_gives_its_few_items_in_a_personal_order(site):
    wanted = ["a1-20", "a3-20", "a5-20"]
    site.patch(*({"id": item, "attributes": {"sale": True}} for item in wanted))
    for item in wanted:
        recent = [shop.item_id(shop.aisle_of(item), position) for position in (17, 18)]
        answer = site.recommend(recent=recent, filter={"sale": True}, fields=["sale", "aisle"])
        assert (answer.items[0].id, sorted(ids_in(answer))) == (item, wanted)
        assert answer.items[0].attributes == {"sale": True, "aisle": f"aisle{shop.aisle_of(item)}"}


def test_a_restart_in_an_outage_brings_back_nothing_hidden_or_erased(
    open_site, redis_server, tmp_path
):
    site = open_site(store=redis_server.url)
    site.patch({"id": "a0-0", "hidden": True})
    erase_user(site.runtime, "u0")
    redis_server.kill()
    with open_runtime(site.settings) as site.runtime:
        answer = site.recommend(user="u0", k=500)
        assert (answer.personalized, answer.degraded) == (False, ["store_unavailable"])
        assert "a0-0" not in ids_in(answer)
    elsewhere = site.settings.model_copy(update={"home": tmp_path / "elsewhere"})
    with pytest.raises(StoreUnavailableError), open_runtime(elsewhere):
        pass


def test_an_attribute_keeps_its_name_and_kind_whatever_values_are_left(site, open_site):
    site.patch({"id": "a0-1", "attributes": {"warn": ["nuts", "milk"], "sale": True}})
    site.patch({"id": "a0-2", "attributes": {"warn": "milk"}})
    site.put({"id": "a0-1", "attributes": {"warn": ["nuts", "milk"]}})
    for worker in (site, open_site()):
        assert worker.ids(filter={"warn": {"$eq": "milk", "$ne": "nuts"}}) == ["a0-2"]
        assert worker.ids(filter={"sale": True}) == []


def test_a_declared_attribute_serves_a_scenario_before_any_item_has_it(open_site):
    site = open_site(
        catalogue={"attributes": {"in_stock": "boolean", "codes": "list"}},
        scenarios={"home": {"filter": {"in_stock": True}}},
    )
    assert site.ids(scenario="home") == []
    site.patch({"id": "a0-1", "attributes": {"in_stock": np.True_, "codes": "x"}})
    assert site.ids(scenario="home") == ["a0-1"]
    assert site.item("a0-1").attributes["codes"] == ["x"]


def test_a_window_that_runs_backwards_is_refused(site):
    with pytest.raises(ValueError, match="available_from is after"):
        site.put(
            {"id": "x", "available_from": "2025-01-02", "available_until": "2025-01-01T00:00Z"}
        )


def test_an_item_known_by_a_live_event_alone_is_nothing_to_go_on(open_site):
    site = open_site(events={"types": {"hover": {"weight": 0}}})
    site.send({"user": "me", "item": "ghost"}, {"user": "me", "item": "faint", "type": "hover"})
    assert site.item("ghost").attributes == {}
    assert site.item("faint") is None
    assert not site.recommend(user="me").personalized
    assert site.ids(user="me") == site.ids(user="stranger")
    assert not run_one(site.runtime.recommender.similar(SimilarQuery(item=["ghost"]))).personalized
