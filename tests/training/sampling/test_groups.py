import numpy as np

from nextpick.config.rules import SiteRules
from nextpick.data.events import NO_KEY, NO_ORDER, NO_TYPE
from nextpick_training.sampling.groups import MAX_VISIT_LINES, MIN_GROUPS, GroupedLog
from nextpick_training.sampling.similar_cases import sample_similar_cases
from tests.support import shop

TYPES = ("view", "purchase")
DAY = 86_400


def data_of(*events, users=MIN_GROUPS):
    """Give each user the same events: (item, seconds), with an optional type and order."""
    rows, types, orders = [], [], []
    for user in range(users):
        for item, seconds, *details in events:
            kind, order = [*details, None, None][:2]
            rows.append((f"u{user}", item, shop.START + seconds))
            types.append(NO_TYPE if kind is None else TYPES.index(kind))
            orders.append(NO_ORDER if order is None else order)
    extras = {"types": np.array(types, np.int32), "orders": np.array(orders, np.int32)}
    return shop.dataset_of(rows, extras=extras, type_names=TYPES)


def groups_of(data, relation):
    """The distinct groups, each as its items' one-letter IDs."""
    groups = GroupedLog(data.events, SiteRules()).for_relation(relation)
    lists = np.split(groups.items, groups.offsets[1:-1])
    return {"".join(data.items.ids.ids(items)) for items in lists if len(items)}


def test_an_id_joins_an_order_s_lines_whatever_their_times():
    data = data_of(("a", 0, None, 1), ("b", 0, None, 2), ("c", DAY, None, 1), ("c", DAY, None, 1))
    assert groups_of(data, "together") == {"ac", "b"}


def test_events_without_an_id_make_an_order_by_their_time_beside_those_with_one():
    exported = [("a", 0, None, 1), ("b", 0, None, 1)]
    live = [("c", DAY, "purchase"), ("d", DAY, "purchase"), ("e", DAY, "view")]
    assert groups_of(data_of(*exported, *live), "together") == {"ab", "cd"}


def test_ids_that_no_two_events_share_are_not_those_of_orders():
    data = data_of(("a", 0, "purchase", 1), ("b", 0, "purchase", 2), ("c", 5, "view", 3))
    assert groups_of(data, "together") == {"ab"}


def test_untyped_events_at_one_time_are_sales_and_leave_no_views():
    data = data_of(("a", 0), ("b", 0), ("c", DAY), ("d", DAY))
    assert groups_of(data, "together") == groups_of(data, None) == {"ab", "cd"}
    assert groups_of(data, "alike") == set()


def test_beside_a_purchase_type_untyped_events_at_one_time_are_views():
    data = data_of(("a", 0), ("b", 0), ("c", DAY, "purchase"), ("d", DAY, "purchase"))
    assert groups_of(data, "together") == {"cd"}
    assert groups_of(data, "alike") == {"ab"}


def test_live_purchases_leave_an_export_of_untyped_order_lines_as_sales():
    data = data_of(("a", 0), ("b", 0), ("c", DAY, "purchase"), ("d", DAY, "purchase"))
    extras = data.events.extras
    extras["prints"] = np.where(extras["types"] == NO_TYPE, NO_KEY, 1)
    assert groups_of(data, "together") == {"ab", "cd"}


def test_without_orders_every_relation_learns_from_visits():
    data = data_of(("a", 0), ("b", 60), ("c", DAY), ("d", DAY + 60))
    for relation in (None, "together", "alike"):
        assert groups_of(data, relation) == {"ab", "cd"}


def test_items_that_were_bought_together_were_not_compared():
    views = [(item, seconds, "view") for seconds, item in enumerate("abcd")]
    data = data_of(*views, ("a", 9, "purchase"), ("b", 9, "purchase"))
    assert groups_of(data, "together") == {"ab"}
    assert groups_of(data, "alike") == {"cd"}
    assert groups_of(data, None) == {"abcd"}


def test_a_history_of_one_item_a_day_is_one_visit_and_a_long_one_is_cut():
    data = data_of(*((f"i{day}", day * DAY) for day in range(MAX_VISIT_LINES + 3)), users=1)
    groups = GroupedLog(data.events, SiteRules()).for_relation(None)
    assert groups.sizes.tolist() == [MAX_VISIT_LINES, 3]


def test_only_held_out_lines_are_targets_and_the_others_cannot_be_listed():
    data = data_of(("a", 0), ("b", 1), ("c", 2), ("d", 3), users=40)
    groups = GroupedLog(data.events, SiteRules()).for_relation(None)
    is_last = data.events.positions == 3
    cases = sample_similar_cases(groups, is_last, seed=0, max_cases=100)
    assert len(cases) == 100
    assert {len(case.given) for case in cases} == {1, 2, 3}
    for case in cases:
        assert data.items.ids.ids(case.targets) == ["d"]
        assert sorted(data.items.ids.ids(case.excluded)) == ["a", "b", "c"]
        assert set(case.given) <= set(case.excluded)
    assert sample_similar_cases(groups, is_last & (data.events.users < 5), 0, 100) == []
