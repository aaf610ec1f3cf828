import pytest

from nextpick.data.events import DAY
from nextpick.errors import ParameterError
from nextpick.runtime.users import erase_user, merge_users, put_users, read_user
from nextpick.schemas.records import UserEdit
from tests.support import shop


def test_live_attributes_serve_as_those_from_a_file_do(site):
    put_users(site.runtime, [UserEdit(id="me", attributes={"segment": "segment4", "plan": "pro"})])
    assert site.ids(user="me") == site.ids(user="new4")
    assert site.recommend(user="me").personalized
    put_users(site.runtime, [UserEdit(id="new4", attributes={})])
    assert not site.recommend(user="new4").personalized
    with pytest.raises(ParameterError, match="'segment' takes one text"):
        put_users(site.runtime, [UserEdit(id="me", attributes={"segment": 1.5})])


def test_an_export_holds_files_and_live_events_oldest_first(site):
    event = {
        "item": "a1-1",
        "type": "buy",
        "time": "2001-01-01T00:00:00Z",
        "value": 2,
        "dwell": 3,
        "id": "e",
        "request_id": "r",
    }
    site.send(event | {"user": "u1"})
    record = read_user(site.runtime, "u1")
    assert (record.attributes, record.events[0].model_dump()) == ({"segment": "segment1"}, event)
    assert [event.item for event in record.events[1:]] == [
        i for u, i, _ in shop.events() if u == "u1"
    ]


def test_an_export_stays_whole_after_events_have_left_the_store(tmp_path, quick_train, open_site):
    items = shop.write_csv(tmp_path / "items.csv", ["item", "tag"], [("a", "x")])
    quick_train(home=tmp_path, items=items)
    site = open_site(registry=None)
    site.send(
        *({"user": u, "item": "a", "time": 5, "id": "e", "request_id": u, "dwell": 2} for u in "uv")
    )
    put_users(site.runtime, [UserEdit(id="u", attributes={"age": 30})])
    before = read_user(site.runtime, "u")
    # The worker still serves a version that lacks them.
    assert [quick_train(home=tmp_path, keep_versions=2)["trimmed"] for _ in range(2)] == [0, 0]
    site.runtime.reload_if_changed()
    assert quick_train(home=tmp_path, keep_versions=2)["trimmed"] == 2
    assert site.store.read_user("u").events == []
    assert read_user(site.runtime, "u") == before


def test_a_merged_visitor_s_history_serves_the_account(open_site):
    site = open_site()
    other = open_site()
    site.send({"user": "u2", "item": "a2-7"})
    before = site.ids(user="u2")
    merge_users(site.runtime, "u2", "account")
    other.runtime.sync()
    assert other.ids(user="account") == before
    assert (read_user(other.runtime, "u2"), other.recommend(user="u2").personalized) == (
        None,
        False,
    )


def test_an_erased_user_is_unknown_to_every_path_and_can_start_anew(open_site):
    site = open_site()
    other = open_site()
    erase_user(site.runtime, "u2")
    other.runtime.sync()
    assert other.ids(user="u2", k=500) == other.ids(user="stranger", k=500)
    other.send({"user": "u2", "item": "a4-1"})
    assert other.ids(user="u2") == other.ids(recent=["a4-1"])


def test_training_drops_an_erased_user_whom_the_export_still_has(
    tmp_path, shop_files, quick_train, open_site
):
    files = {"items": shop_files[2], "users": shop_files[4], "home": tmp_path}
    quick_train(shop_files[0], **files)
    site = open_site(registry=None)
    erase_user(site.runtime, "u2")
    quick_train(shop_files[0], **files)
    site.runtime.reload_if_changed()
    users = set(site.runtime.state.version.data.users.ids)
    assert users == {user for user, _ in shop.users()} - {"u2"}


def test_a_purchase_is_hidden_for_its_days_and_a_view_not_at_all(open_site):
    site = open_site(events={"types": {"view": {"seen_days": 0}, "buy": {"seen_days": 30}}})
    site.send(
        {"user": "me", "item": "a0-1", "type": "view"},
        {"user": "me", "item": "a0-2", "type": "buy"},
    )
    assert {"a0-1", "a0-2"} & set(site.ids(user="me", k=500)) == {"a0-1"}
    site.now += 31 * DAY
    assert "a0-2" in site.ids(user="me", k=500)
    with pytest.raises(ParameterError, match="no event type 'click'"):
        site.send({"user": "you", "item": "a0-1"}, {"user": "you", "item": "a0-1", "type": "click"})
    assert read_user(site.runtime, "you") is None


def test_a_visitor_s_attributes_go_only_to_an_account_that_has_none(open_site, store_url):
    site = open_site(store=store_url)
    put_users(site.runtime, [UserEdit(id="cookie", attributes={"device": "phone"})])
    merge_users(site.runtime, "cookie", "u5")
    merge_users(site.runtime, "u4", "account")
    assert read_user(site.runtime, "u5").attributes == {"segment": "segment5"}
    assert site.store.read_user("account").attributes == {"segment": "segment4"}


def test_an_export_with_ids_doubles_no_live_event(tmp_path, quick_train, open_site):
    def items_of(user):
        site.runtime.reload_if_changed()
        return [event.item for event in read_user(site.runtime, user).events]

    rows = [("u", "a", 1_700_000_001, "e1"), ("u", "b", 1_700_000_002, "e2")]
    export = shop.write_csv(tmp_path / "events.csv", ["user", "item", "time", "key"], rows)
    quick_train(export, home=tmp_path, id_col="key")
    site = open_site(registry=None)
    assert site.send({"user": "u", "item": "other", "id": "e1"}).duplicates == 1
    site.send({"user": "u", "item": "a", "time": rows[0][2]})
    site.send({"user": "cookie", "item": "b", "id": "e2"})
    assert items_of("u") == ["a", "b"]
    quick_train(export, home=tmp_path, id_col="key")
    merge_users(site.runtime, "cookie", "u")
    assert items_of("u") == ["a", "b"]
    for files in ([], [export]):
        assert quick_train(*files, home=tmp_path, id_col="key")["data"]["events"] == 2
        assert items_of("u") == ["a", "b"]
