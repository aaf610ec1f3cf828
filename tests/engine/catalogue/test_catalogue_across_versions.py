import pytest

from nextpick.errors import InputError
from nextpick.runtime.items import delete_item
from nextpick.schemas.requests import ExplainQuery, RankQuery
from nextpick.util.batching import run_one
from tests.support import shop

HEADER = ["item", "price", "brand", "hidden"]


@pytest.fixture
def publish(tmp_path, quick_train):
    def publish(*rows, **options):
        items = shop.write_csv(tmp_path / "items.csv", HEADER, rows) if rows else None
        return quick_train(home=tmp_path, items=items, **options)

    return publish


@pytest.fixture
def site(publish, open_site):
    publish(("a", 10, "x", ""), ("b", 20, "x", ""), ("c", 30, "y", "true"), ("d", 40, "y", ""))
    return open_site(registry=None)


def catalogue(site):
    site.runtime.reload_if_changed()
    found = site.recommend(k=500, fields=["price"])
    return {item.id: item.attributes["price"] for item in found.items}


def test_a_site_with_no_history_serves_from_content_and_trending(site):
    assert catalogue(site) == {"a": 10, "b": 20, "d": 40}
    site.send({"user": "u", "item": "a"}, {"user": "v", "item": "d"}, {"user": "w", "item": "d"})
    first = site.recommend(user="u").items[0]
    assert (first.id, first.paths[0]) == ("b", "content")
    assert site.ids()[0] == "d"
    assert site.ids(user="u", paths=["sasrec"]) == []


def test_an_edit_wins_until_a_later_file_changes_that_field(site, publish):
    site.patch(*({"id": item, "attributes": {"price": 1}} for item in "ab"))
    publish(("a", 10, "z", ""), ("b", 25, "x", ""))
    assert catalogue(site) == {"a": 1, "b": 25}
    assert site.item("a").attributes["brand"] == "z"
    publish(("a", 10, "z", ""), ("b", 20, "x", ""))
    publish()
    assert catalogue(site) == {"a": 1, "b": 20}
    site.patch({"id": "b", "attributes": {"price": 2}})
    assert catalogue(site) == {"a": 1, "b": 2}


def test_hiding_and_deletion_outlast_any_file_and_a_made_item_needs_none(site, publish):
    site.patch({"id": "a", "hidden": True})
    delete_item(site.runtime, "b")
    site.put({"id": "made", "attributes": {"price": 7}})
    publish(("a", 10, "x", "false"), ("b", 21, "x", "false"), ("c", 30, "y", "false"))
    assert catalogue(site) == {"c": 30, "made": 7}
    assert site.runtime.state.version.data.items.ids.row("made") >= 0


def test_a_rollback_changes_the_models_and_never_the_catalogue(site, publish):
    first = site.recommend().model
    publish(("a", 11, "x", ""), ("c", 30, "y", ""), ("d", 40, "y", "true"), ("e", 50, "x", ""))
    newer = catalogue(site)
    site.runtime.registry.rollback()
    site.runtime.registry.prune(keep=1)
    assert catalogue(site) == newer == {"a": 11, "c": 30, "e": 50}
    assert site.recommend().model == first
    assert site.ids(recent=["a"], paths=["content"], k=1) == ["e"]
    assert site.ids(filter={"price": {"$gt": 40}}) == ["e"]
    publish()
    assert catalogue(site) == newer


def test_a_version_that_is_not_promoted_leaves_the_catalogue(site, publish):
    before = catalogue(site)
    name = publish(("z", 1, "x", ""), promote=False)["version"]
    assert catalogue(site) == before
    site.runtime.registry.promote(name)
    assert catalogue(site) == {"z": 1}


def test_an_item_with_events_keeps_its_row_when_the_file_drops_it(site, publish):
    site.send({"user": "u", "item": "c"}, {"user": "u", "item": "d"})
    publish(("a", 10, "x", ""))
    assert catalogue(site) == {"a": 10, "d": 40}
    assert site.stage("c") == "hidden"


def test_a_damaged_version_is_refused_and_the_old_one_serves(site, publish, caplog):
    before = site.recommend().model
    name = publish()["version"]
    (site.runtime.registry.verified_folder(name) / "rules.json").write_text("{}")
    site.runtime.reload_if_changed()
    assert "rules.json is missing or damaged" in caplog.text
    assert site.recommend().model == before


def test_the_rules_of_training_hold_unless_the_config_has_its_own(site, publish, open_site):
    publish(catalogue={"ignore": ["a"]})
    publish()
    assert "a" not in catalogue(site)
    assert "a" in catalogue(open_site(registry=None, catalogue={}))


def test_a_file_that_would_break_a_scenario_is_refused_before_training(site, tmp_path, quick_train):
    renamed = shop.write_csv(tmp_path / "new.csv", ["item", "maker"], [("a", "x")])
    with pytest.raises(InputError, match=r"scenarios\.home\.caps\.brand"):
        quick_train(home=tmp_path, items=renamed, scenarios={"home": {"caps": {"brand": 2}}})
    assert len(site.runtime.registry.version_names()) == 1


@pytest.mark.parametrize("with_events", [False, True])
def test_one_odd_cell_does_not_turn_numbers_into_text(site, tmp_path, quick_train, with_events):
    items = shop.write_csv(tmp_path / "new.csv", HEADER[:2], [("a", "10"), ("b", "soon")])
    events = [shop.write_csv(tmp_path / "e.csv", ["user", "item"], ["ua", "ub"])] * with_events
    with pytest.raises(InputError, match=r"'price' holds numbers.*'soon'"):
        quick_train(*events, home=tmp_path, items=items)
    declared = {"attributes": {"price": "category"}}
    quick_train(*events, home=tmp_path, items=items, catalogue=declared)
    assert catalogue(site) == {"a": "10", "b": "soon"}


def test_rank_puts_an_item_that_has_left_the_catalogue_last(site, publish):
    site.patch({"id": "b", "attributes": {"price": 1}}, {"id": "d", "hidden": True})
    publish(("a", 10, "x", ""))
    site.runtime.reload_if_changed()
    ranked = run_one(site.runtime.recommender.rank(RankQuery(items=["b", "d", "a"])))
    assert [item.id for item in ranked.items] == ["a", "b"]


def test_a_restock_shows_an_item_that_only_its_stock_hid(tmp_path, quick_train, open_site):
    def reason_for(item):
        return run_one(site.runtime.recommender.explain(ExplainQuery(item=item))).reason

    header = ["item", "price", "in_stock", "status", "hidden"]
    rows = [
        ("a", 1, "false", "active", ""),
        ("b", 2, "false", "draft", ""),
        ("c", 3, "false", "active", "true"),
        ("d", 4, "true", "active", ""),
    ]
    items = shop.write_csv(tmp_path / "items.csv", header, rows)
    quick_train(home=tmp_path, items=items)
    site = open_site(registry=None)
    assert set(catalogue(site)) == {"d"}
    assert "because 'in_stock' marks it" in reason_for("a")
    site.patch(*({"id": item, "attributes": {"in_stock": True}} for item in "abc"))
    assert "because 'status' marks it" in reason_for("b")
    assert reason_for("c") == "It is hidden."
    assert set(catalogue(site)) == {"a", "d"}
    quick_train(home=tmp_path, items=items)
    assert set(catalogue(site)) == {"a", "d"}
    site.patch({"id": "a", "attributes": {"in_stock": False}})
    assert set(catalogue(site)) == {"d"}


def test_a_site_that_shows_sold_out_items_keeps_them_in_later_runs(
    tmp_path, quick_train, open_site
):
    rows = [("a", 1, "false"), ("b", 2, "true")]
    items = shop.write_csv(tmp_path / "items.csv", ["item", "price", "in_stock"], rows)
    quick_train(home=tmp_path, items=items, catalogue={"infer_hidden": False})
    quick_train(home=tmp_path, items=items)
    assert open_site(registry=None).ids(filter={"in_stock": False}) == ["a"]
