"""After `train` or `index`, no file holds an erased user, and every version still serves."""

import pytest

from nextpick import InputError, load
from nextpick.registry.registry import Registry
from nextpick.runtime.users import erase_user, merge_users, put_users, read_user
from nextpick.schemas.records import UserEdit
from tests.lasting.specimen import SPECIMENS
from tests.lasting.test_specimens import unpacked
from tests.support import shop
from tests.support.load import Load
from tests.support.processes import Service, nextpick_json, wait_until
from tests.support.traces import files_with

USER, VISITOR, ADDRESS = "erased-account", "erased-visitor", "17 Erased Lane"


@pytest.fixture
def export(tmp_path):
    """Files outside the home. The account and its visitor share an attribute that no other has."""
    rows = [*shop.events(), *((user, "a1-1", shop.START) for user in (USER, VISITOR))]
    events, _, items, _, users = shop.write_files(tmp_path, rows)
    shop.write_csv(users, ["user", "segment"], [*shop.users(), (USER, ADDRESS), (VISITOR, ADDRESS)])
    return events, {"items": items, "users": users, "home": tmp_path / "home"}


@pytest.fixture
def erased_site(export, quick_train, open_site):
    """Two versions and the archive have the account, and its visitor under their own ID."""
    events, settings = export
    quick_train(events, **settings)
    site = open_site(home=settings["home"], registry=str(settings["home"] / "models"))
    site.send(*({"user": user, "item": "a2-2", "type": "view"} for user in (USER, VISITOR, "u1")))
    put_users(site.runtime, [UserEdit(id=USER, attributes={"segment": ADDRESS})])
    quick_train(events, **settings)
    merge_users(site.runtime, VISITOR, USER)
    site.store.merge_or_erase_user(USER, None)  # As by a worker that cannot write the registry.
    assert len(files_with(settings["home"], USER, VISITOR, ADDRESS)) > 6
    return site


@pytest.mark.parametrize("outcome", ["live", "refused", "failed", "empty"])
def test_after_train_no_file_holds_an_erased_user_and_rollback_works(
    export, erased_site, quick_train, outcome
):
    events, settings = export
    registry = erased_site.runtime.registry
    before = registry.version_names()
    if outcome == "live":
        assert quick_train(events, **settings)["promoted"]
    elif outcome == "refused":
        shop.write_csv(events, ["user", "item", "timestamp"], shop.events()[::10])
        assert quick_train(events, force=False, **settings)["gate"]["verdict"] == "refused"
    elif outcome == "empty":
        shop.write_csv(events, ["user", "item", "timestamp"], [])
        with pytest.raises(InputError, match="no usable events"):
            quick_train(events, **settings)
    else:
        with pytest.raises(InputError, match="no_such_attribute"):
            quick_train(events, scenarios={"s": {"filter": {"no_such_attribute": 1}}}, **settings)
    assert files_with(settings["home"], USER, VISITOR, ADDRESS) == []
    assert registry.version_names()[:2] == before
    assert registry.rollback() in before
    erased_site.runtime.reload_if_changed()
    assert erased_site.recommend(user="u1").model == registry.live_version()
    assert erased_site.recommend(user="u1").personalized
    assert read_user(erased_site.runtime, USER) is None
    assert quick_train(home=settings["home"])["data"]["events"] == len(shop.events()) + 1


def test_a_history_begun_after_an_erasure_is_kept(export, erased_site, quick_train):
    home = export[1]["home"]
    erased_site.send({"user": USER, "item": "a3-3"})
    quick_train(home=home)
    erase_user(erased_site.runtime, "u1")
    quick_train(home=home, promote=False)
    erased_site.runtime.reload_if_changed()
    snapshot = erased_site.runtime.state.version.data
    items = snapshot.events.items[snapshot.events.user_slice(snapshot.users.ids.row(USER))]
    assert snapshot.items.ids.ids(items) == ["a3-3"]
    assert snapshot.users.ids.row("u1") < 0


def test_an_item_that_only_an_erased_user_had_goes_too_and_is_never_listed(
    export, quick_train, open_site
):
    events, settings = export
    home = settings["home"]
    quick_train(events, **settings)
    site = open_site(home=home, registry=str(home / "models"))
    site.send({"user": USER, "item": "private-item"})
    quick_train(events, **settings)
    erase_user(site.runtime, USER)
    quick_train(events, **settings)
    assert files_with(home, USER, "private-item") == []
    site.runtime.registry.rollback()
    site.runtime.reload_if_changed()
    assert set(site.ids(k=200)) == {item for item, *_ in shop.items()}


def another_user_s_request():
    return b"GET /recommend?user=u250 HTTP/1.1\r\nHost: localhost\r\n\r\n"


def test_index_scrubs_under_a_running_service_and_changes_nobody_else_s_list(home):
    registry = Registry(str(home / "models"))
    first = registry.live_version()
    queries = [
        {"user": user} | paths
        for user in ("u0", "u198", "u200", "u299", "new3")
        for paths in ({}, {"paths": "mf"}, {"paths": "two_tower"})
    ]
    with (
        # Reads that pile up while the machine pauses must not be shed.
        Service("--home", home, NEXTPICK_MAX_WAIT_MS="60000") as service,
        Load(service, 20, another_user_s_request) as reads,
    ):
        before = [service.ids(**query) for query in queries]
        service.ids(user="u199")
        wait_until(lambda: "request_id" in service.http.get("/impressions?user=u199").text)
        service.http.post("/events", json={"user": "u199", "item": "a1-1", "time": shop.START})
        service.http.delete("/users", params={"user": "u199"}).raise_for_status()
        second = nextpick_json("index", "--home", home)["version"]
        assert files_with(home, "u199") == []
        wait_until(lambda: service.recommend()["model"] == second)
        assert [service.ids(**query) for query in queries] == before
        assert registry.rollback() == first
        wait_until(lambda: service.recommend()["model"] == first)
        assert [service.ids(**query) for query in queries] == before
        assert not service.logged("error")
    assert {(each.status, *each.answer["degraded"]) for each in reads.outcomes} == {(200,)}


def test_a_released_version_is_scrubbed_and_keeps_its_lists(tmp_path, quick_train, open_site):
    home = unpacked(SPECIMENS / "1.tar.xz", tmp_path)
    registry = Registry(str(home / "models"))
    released = registry.live_version()
    with load(home) as model:
        before = [model.recommend(f"u{n}-4").items for n in range(280, 299)]
    site = open_site(registry=registry.url)
    for user in ("early", "u299-3"):
        erase_user(site.runtime, user)
    quick_train(home=home)
    # The word is in the manifest too, as part of "stopped_early".
    manifest = f"versions/{released}/manifest.json"
    assert files_with(home / "models", "early", "u299-3") == [manifest]
    assert registry.rollback() == released
    assert registry.manifest(released).format == 1
    with load(home) as model:
        after = [model.recommend(f"u{n}-4").items for n in range(280, 299)]
    assert [[item.id for item in each] for each in after] == [
        [item.id for item in each] for each in before
    ]
