from collections import Counter

import numpy as np

from nextpick.config.rules import Scenario
from nextpick.recommender.candidates import ScoredItem
from nextpick.recommender.diversity import spread_items
from tests.support import shop
from tests.support.views import ids_in, serving_state_of

RECENT = ["a0-1", "a0-2"]


def spread(kind, values, strength, already_placed=()):
    """The order of items 0, 1, 2 and so on, which have these values and are ranked in order."""
    item_file = shop.table([(str(row), value) for row, value in enumerate(values)], look=kind)
    state = serving_state_of(shop.dataset_of([("u", "0")], item_file=item_file))
    rows = list(already_placed)
    items = [ScoredItem(row, 1.0, (), dict) for row in range(len(values)) if row not in rows]
    for item in spread_items(state, Scenario(diversity=strength, diversity_by="look"), items, rows):
        rows.append(item.row)
    return rows


def test_full_strength_takes_the_categories_in_turn_and_a_slight_one_keeps_the_order():
    assert spread("category", list("aaabbc"), 1.0) == [0, 3, 5, 1, 4, 2]
    assert spread("category", list("aaabbc"), 0.01) == [0, 1, 2, 3, 4, 5]
    assert spread("category", list("aab"), 1.0, already_placed=[1]) == [1, 2, 0]
    assert spread("category", [None, None, "a"], 1.0) == [0, 1, 2]


def test_lists_and_vectors_are_alike_by_degrees():
    assert spread("list", [["a", "b"], ["a", "b"], ["a", "c"], ["d"]], 1.0) == [0, 3, 2, 1]
    vectors = list(np.array([[1, 0], [9, 0], [1, 1], [0, 1]], np.float32))
    assert spread("vector", vectors, 1.0) == [0, 3, 1, 2]


def test_a_stronger_setting_spreads_a_page_further_and_keeps_its_best_item(open_site):
    scenarios = {
        "plain": {},
        "some": {"diversity": 0.3, "diversity_by": "aisle"},
        "most": {"diversity": 0.9, "diversity_by": "aisle"},
        "meaning": {"diversity": 0.9},
    }
    site = open_site(scenarios=scenarios)
    pages = {name: site.recommend(scenario=name, recent=RECENT, explain=True) for name in scenarios}
    own = {name: Counter(map(shop.aisle_of, ids_in(page)))[0] for name, page in pages.items()}
    assert own["plain"] > own["some"] > own["most"]
    assert own["plain"] > 2 * own["meaning"]
    assert {ids_in(page)[0] for page in pages.values()} == {"a0-3"}
    most = pages["most"].items
    assert (len(most), most[0].why.rules, most[1].why.rules) == (10, [], ["diversity"])
    assert sorted((item.score for item in most), reverse=True) == [item.score for item in most]


def test_a_version_without_learned_vectors_compares_attributes(
    open_site, quick_train, shop_files, tmp_path
):
    quick_train(shop_files[0], items=shop_files[2], home=tmp_path / "new")
    scenarios = {"best_sellers": {"diversity": 1, "k": shop.AISLES}}
    site = open_site(home=tmp_path / "new", registry=None, scenarios=scenarios)
    assert "eges" not in site.runtime.state.version.paths
    assert set(map(shop.aisle_of, site.ids(scenario="best_sellers"))) == set(range(shop.AISLES))
