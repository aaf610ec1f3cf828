from dataclasses import replace

import numpy as np
import pytest

from nextpick_training.models import alike, compared, together
from tests.support import shop
from tests.support.jobs import counted_scores, counted_signals, fit_context_for

DAY = 86_400


def orders_of(*orders):
    """From (number of buyers, items with one-letter IDs, day)."""
    return [
        (f"u{index}-{buyer}", item, shop.START + day * DAY)
        for index, (buyers, items, day) in enumerate(orders)
        for buyer in range(buyers)
        for item in items
    ]


def test_what_goes_with_the_whole_basket_beats_what_goes_with_one_item_of_it(tmp_path):
    data = shop.dataset_of(orders_of((6, "ax", 0), (6, "bx", 0), (14, "ay", 0), (14, "bc", 0)))
    scores = counted_scores("together", data, tmp_path, recent=["a", "b"])
    assert scores["x"] > max(scores["y"], scores["c"])
    signals = counted_signals("together", data, tmp_path, ["x", "y"], recent=["a", "b"])
    assert signals["weakest"][0] > signals["weakest"][1] == 0
    assert signals["strongest"][0] < signals["strongest"][1]


def test_newer_and_smaller_orders_count_for_more(tmp_path):
    data = shop.dataset_of(orders_of((8, "ax", 0), (8, "ay", 90), (8, "azcdefgh", 90)))
    scores = counted_scores("together", data, tmp_path, recent=["a"])
    assert scores["y"] > max(scores["x"], scores["z"])
    assert "a" not in scores


def test_one_buyer_cannot_make_a_pair_common(tmp_path):
    repeats = [("bot", item, shop.START + 3600 * hour) for hour in range(100) for item in "ay"]
    data = shop.dataset_of(orders_of((4, "ax", 4)) + repeats)
    scores = counted_scores("together", data, tmp_path, recent=["a"])
    assert scores["x"] > scores["y"]


def test_tuning_finds_that_pairs_soon_go_out_of_date(tmp_path):
    """Many bought `a` with `x` until a few days ago, and since then fewer buy it with `y`."""
    data = shop.dataset_of(orders_of((400, "ax", 0), (50, "ay", 6), (50, "ay", 7)))
    options = together.fit(fit_context_for("together", data, tmp_path))["options"]
    assert options["half_life_days"] < 5


@pytest.mark.parametrize(
    ("name", "module", "rows"),
    [
        ("together", together, shop.events()),
        ("compared", compared, orders_of((20, "ab", 0))),
        ("alike", alike, shop.events()),
    ],
)
def test_a_path_with_nothing_to_learn_from_is_left_out(tmp_path, name, module, rows):
    context = fit_context_for(name, shop.dataset_of(rows), tmp_path)
    module.fit(context)
    module.fit(replace(context, is_new_event=np.ones(len(rows), bool)))
    assert not context.folder.exists()


def test_a_new_item_s_neighbours_share_what_customers_keep_to(tmp_path):
    """A price band is rarer than an aisle, so `content` takes it for the more telling."""
    rng = np.random.default_rng(0)
    rows = [(item, aisle, float(rng.random())) for item, aisle, _ in shop.items()]
    item_file = shop.table(rows, aisle="category", price="number")
    data = shop.dataset_of(shop.events(), item_file=item_file)

    def share_in_aisle(name):
        best = list(counted_scores(name, data, tmp_path, recent=["a2-new"]))[:20]
        return np.mean([shop.aisle_of(item) == 2 for item in best])

    assert share_in_aisle("content") < 0.7
    assert share_in_aisle("alike") == 1
