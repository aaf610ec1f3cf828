import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from nextpick.data.events import SECOND
from nextpick.data.ids import UNKNOWN, stable_hash
from nextpick.storage.base import Event
from tests.support.shop import dataset_of
from tests.support.views import serving_state_of, user_history_of


def live(item, seconds, id="e", type=None):
    return Event("u", id, item, seconds * SECOND, type)


def history(data, events=(), recent=()):
    rows = user_history_of(serving_state_of(data), events, recent).context.items.tolist()
    return ["?" if row == UNKNOWN else data.items.ids.id(row) for row in rows]


def test_live_events_merge_by_time_and_recent_items_come_last():
    data = dataset_of([("u", "a", 10), ("u", "b", 30), ("v", "c", 1), ("v", "d", 1)])
    events = [live("c", 20), live("d", 30), live("unheard of", 40)]
    assert history(data, events, ["a"]) == ["a", "c", "b", "d", "?", "a"]


def test_rows_without_times_come_before_live_events():
    data = dataset_of([("u", "a"), ("v", "b")])
    assert history(data, [live("b", -5)]) == ["a", "b"]


def test_an_exported_row_matches_one_live_event_only():
    data = dataset_of([("u", "a", 10)])
    assert history(data, [live("a", 10, "1"), live("a", 10, "2"), live("a", 11, "3")]) == ["a"] * 3


def test_an_event_of_another_type_is_another_event():
    types = {"extras": {"types": np.array([0], np.int32)}, "type_names": ("view",)}
    data = dataset_of([("u", "a", 10)], **types)
    assert history(data, [live("a", 10, type="view")]) == ["a"]
    assert history(data, [live("a", 10, type="buy")]) == ["a", "a"]


def test_an_event_id_matches_whatever_the_time_and_nothing_else_does():
    data = dataset_of([("u", "a", 10)], extras={"keys": np.array([stable_hash("order-1")])})
    assert history(data, [live("a", 12, "order-1")]) == ["a"]
    assert history(data, [live("a", 10, "order-2")]) == ["a", "a"]


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 4)), max_size=12), st.data())
def test_each_event_counts_once_whichever_of_them_the_export_had(events, choices):
    exported = [event for event in events if choices.draw(st.booleans())]
    others = [("v", item, 0) for item in "abc"]
    data = dataset_of([*others, *(("u", *event) for event in exported)])
    sent = [live(item, seconds, str(n)) for n, (item, seconds) in enumerate(events)]
    sent.sort(key=lambda event: event.time)
    merged = user_history_of(serving_state_of(data), sent).context
    times = (merged.times // SECOND).tolist()
    assert times == sorted(times)
    assert sorted(zip(data.items.ids.ids(merged.items), times, strict=True)) == sorted(events)
