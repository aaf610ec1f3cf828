"""Lists of a shop that sells each product in four sizes. Its version has no learned paths."""

from collections import Counter
from contextlib import ExitStack

import numpy as np
import pytest
from pydantic import ValidationError

from nextpick.analytics.trials import _find_new_rows
from nextpick.data.events import DAY, to_iso
from nextpick.errors import ParameterError
from nextpick.recommender.exploration import TrialItems
from nextpick.recommender.recommender import Recommender
from nextpick.runtime.items import delete_item
from nextpick.schemas.requests import ExplainQuery, Query, RankQuery, SimilarQuery
from nextpick.util.batching import run_one
from tests.support import shop, sizes
from tests.support.commands import invoke
from tests.support.sizes import PRODUCTS, product_of, products_in
from tests.support.views import Site, ids_in

ALL = {"k": 500}


@pytest.fixture
def open_shop(tmp_path, quick_train):
    """Trains a version when it is first called, and opens a worker on it."""
    home = tmp_path / "home"

    def open_(item_rows=None, **settings):
        if not home.exists():
            events, items = sizes.write_files(tmp_path, item_rows)
            quick_train(events, items=items, home=home, **settings)
        return Site(stack, home=home, **settings)

    with ExitStack() as stack:
        yield open_


def shown_of(site, product, **query):
    return [item for item in site.ids(**ALL | query) if product_of(item) == product]


def act(site, *steps):
    """Send the events of the user "me", each as "type item", a second apart."""
    for step in steps:
        site.now += 1_000_000
        type_, item = step.split()
        site.send({"user": "me", "item": item, "type": type_})


def test_each_product_is_listed_once_through_all_pages_and_rules(open_shop):
    scenario = {
        "pins": [{"item": "a1-1/S", "position": 2}, {"item": "a1-1/L", "position": 3}],
        "quotas": {"popular": 0.2},
        "new_share": 0.1,
        "fallbacks": [["a2-2/L", "a2-2/S", "a1-1/M", "a3-3"]],
    }
    site = open_shop(scenarios={"s": scenario})
    for query in ({}, {"scenario": "s"}):
        listed, cursor = [], None
        while cursor or not listed:
            answer = site.recommend(k=25, cursor=cursor, **query)
            listed += ids_in(answer)
            cursor = answer.next_cursor
        assert sorted(products_in(listed)) == sorted(PRODUCTS)
    assert (listed[0], listed[1]) == ("a2-2/L", "a1-1/S")
    assert product_of(listed[2]) == "a3-3"

    site.patch({"id": "a1-1/S", "hidden": True})
    assert site.ids(scenario="s")[1] in ("a1-1/M", "a1-1/L")


def test_the_most_chosen_variant_that_may_be_shown_stands_for_the_product(open_shop):
    site = open_shop()
    users = Counter(item for _, item in {(user, item) for user, item, _ in sizes.events()})
    listed = site.ids(**ALL)
    for item in listed:
        assert users[item] == max(users[f"{product_of(item)}/{size}"] for size in sizes.SIZES)

    in_xl = site.ids(filter={"size": "XL"}, **ALL)
    assert in_xl == [f"{product}/XL" for product in products_in(listed)]

    best = product_of(listed[0])
    site.patch({"id": f"{best}/M", "hidden": True}, {"id": f"{best}/S", "hidden": True})
    delete_item(site.runtime, f"{best}/L")
    assert site.ids(k=1) == [f"{best}/XL"]
    site.patch({"id": f"{best}/XL", "hidden": True})
    assert shown_of(site, best) == []
    site.put({"id": f"{best}/XS", "parent_id": best})
    assert site.ids(k=1) == [f"{best}/XS"]


def test_one_variant_makes_the_product_seen_excluded_and_not_similar(open_shop):
    site = open_shop()
    act(site, "purchase a0-1/S")
    assert shown_of(site, "a0-1", user="me") == []
    for name in ("a0-1/XL", "a0-1"):
        assert shown_of(site, "a0-1", recent=[name]) == []
        assert shown_of(site, "a0-1", exclude=[name]) == []
        similar = ids_in(
            run_one(site.runtime.recommender.similar(SimilarQuery(item=[name], **ALL)))
        )
        assert sorted(products_in(similar)) == sorted(set(PRODUCTS) - {"a0-1"})
        assert shop.aisle_of(similar[0]) == 0


def test_a_user_gets_the_variant_that_they_kept(open_shop):
    site = open_shop()
    asked = {"user": "me", "seen": "allow"}
    act(site, "view a0-1/S", "view a0-1/XL")
    assert shown_of(site, "a0-1", **asked) == ["a0-1/XL"]
    act(site, "purchase a0-1/L", "purchase a0-1/S", "return a0-1/S", "view a0-1/M")
    (item,) = site.recommend(paths=["repeat"], explain=True, **asked).items
    assert (item.id, item.why.because, item.why.ranks) == ("a0-1/L", "a0-1/L", {"repeat": 1})


def test_a_dislike_covers_the_product_until_another_variant_is_bought(open_shop):
    site = open_shop()
    asked = {"user": "me", "seen": "allow"}
    act(site, "dislike a0-1/M", "view a0-1/S")
    assert shown_of(site, "a0-1", **asked) == []
    act(site, "purchase a0-1/L")
    assert shown_of(site, "a0-1", **asked) == ["a0-1/L"]
    assert shown_of(site, "a0-1", filter={"size": "M"}, **asked) == []


def test_rank_returns_every_variant_in_the_order_of_the_products(open_shop):
    site = open_shop()
    first, second, third = products_in(site.ids(k=3))
    act(site, f"dislike {first}/S")
    given = [f"{first}/L", f"{third}/XL", f"{second}/XL", "odd", f"{third}/S", f"{second}/M"]
    query = RankQuery(user="me", items=given, exclude=[f"{third}/S"])
    ranked = run_one(site.runtime.recommender.rank(query)).items
    wanted = [f"{second}/M", f"{second}/XL", f"{third}/XL", f"{first}/L", "odd"]
    assert [item.id for item in ranked] == wanted
    assert ranked[0].score == ranked[1].score


def test_explain_names_the_variant_that_stands_for_an_item(open_shop):
    site = open_shop()
    (shown,) = site.ids(k=1)
    other = f"{product_of(shown)}/XL"

    def explain(item, **query):
        answer = run_one(site.runtime.recommender.explain(ExplainQuery(item=item, **query)))
        return answer.stage, answer.shown_instead

    assert explain(shown) == ("listed", None)
    assert explain(other) == ("other_variant", shown)
    assert explain(shown, filter={"size": "XL"}) == ("filter", other)
    assert explain(other, recent=[shown]) == ("seen", None)


def test_live_counts_are_shared_and_a_person_counts_once(open_shop):
    site = open_shop()
    site.send(*({"user": "browser", "item": f"a0-1/{size}"} for size in sizes.SIZES))
    site.send({"user": "other", "item": "a0-1/XL"})
    site.send(*({"user": size, "item": f"a2-2/{size}"} for size in ("S", "L", "XL")))
    for worker in (site, open_shop()):
        for path in ("trending", "rising"):
            assert products_in(worker.ids(paths=[path])) == ["a2-2", "a0-1"]


def test_a_new_size_is_not_a_new_item_and_a_new_product_gets_one_trial(open_shop):
    site = open_shop(impressions={"explore_share": 1})
    site.put(
        {"id": "a0-1/XS", "parent_id": "a0-1"},
        {"id": "hat/S", "parent_id": "hat"},
        {"id": "hat/M", "parent_id": "hat"},
        {"id": "a0-2/XS", "parent_id": "a0-2", "published": to_iso(site.now)},
    )
    state = site.runtime.state
    new_products = [product for product in PRODUCTS if product.endswith("new")]
    untried = state.catalogue.ids.ids(_find_new_rows(state, [], site.now))
    assert sorted(products_in(untried)) == sorted([*new_products, "hat"])
    assert sorted(site.ids(max_age_days=1)) == ["a0-2/XS", "hat/S"]

    trials = TrialItems(["hat/M"], np.array([1]), np.ones(1), site.now + DAY)
    recommender = Recommender(state, clock=lambda: site.now, trials=trials)
    for query, wanted in (({"k": 10}, ["hat/M"]), (ALL, ["hat/S"])):
        listed = ids_in(run_one(recommender.recommend(Query(user="stranger", **query))))
        assert [item for item in listed if product_of(item) == "hat"] == wanted


def test_numeric_parents_can_be_filtered_shown_and_edited(open_shop):
    rows = [(item, 100 + PRODUCTS.index(parent), *rest) for item, parent, *rest in sizes.items()]
    site = open_shop(rows)
    site.put({"id": "extra", "parent_id": "100", "attributes": {"size": "XS"}})
    (item,) = site.recommend(filter={"parent_id": 100}, fields=["parent_id"]).items
    assert (product_of(item.id), item.attributes) == ("a0-0", {"parent_id": 100})
    assert site.stage("extra", **ALL) == "other_variant"
    site.patch({"id": "extra", "parent_id": None})
    assert site.item("extra").attributes == {"size": "XS"}
    assert site.stage("extra", **ALL) == "listed"
    with pytest.raises(ParameterError, match="takes a number"):
        site.patch({"id": "extra", "parent_id": "shirt"})
    with pytest.raises(ValidationError, match="differs"):
        site.patch({"id": "extra", "parent_id": 100, "attributes": {"parent_id": 101}})


def test_index_regroups_a_newer_items_file_and_keeps_what_was_learned(open_shop, tmp_path):
    before = products_in(open_shop().ids(k=20))
    renamed = [(item, f"new {parent}", *rest) for item, parent, *rest in sizes.items()]
    added = [(f"{product}/XS", f"new {product}", "aisle0", "XS") for product in PRODUCTS]
    file = sizes.write_items(tmp_path / "newer.csv", added + renamed)
    invoke("index", "--items", file, "--home", tmp_path / "home")
    in_xs = [f"{product}/XS" for product in before]
    assert open_shop().ids(k=20, filter={"size": "XS"}) == in_xs

    invoke("models", "rollback", "--home", tmp_path / "home")
    assert open_shop().ids(k=20, filter={"size": "XS"}) == in_xs


def test_a_version_that_learned_parent_id_as_an_attribute_keeps_it_so(open_shop, tmp_path):
    before = open_shop(catalogue={"variants": False}).ids(recent=["a0-1/M"], **ALL)
    assert product_of(before[0]) == "a0-1"
    invoke("index", "--home", tmp_path / "home")
    assert open_shop(catalogue={"variants": True}).ids(recent=["a0-1/M"], **ALL) == before
