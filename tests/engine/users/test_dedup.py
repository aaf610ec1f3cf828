"""An event that comes both live and in an export counts once, and stays gone once erased."""

import pytest

from nextpick.data.events import DAY, HOUR, SECOND, to_iso
from nextpick.runtime.users import erase_user, merge_users, read_user
from tests.support import shop

MINUTE = 60 * SECOND
OLD = ("other", "a", "2020-01-01")


@pytest.fixture
def train_on(tmp_path, quick_train):
    def train(*rows, columns=()):
        header = ["user", "item", "time", *columns]
        old = (*OLD, *[""] * len(columns))
        return quick_train(shop.write_csv(tmp_path / "e.csv", header, [old, *rows]), home=tmp_path)

    return train


@pytest.fixture
def site(train_on, open_site):
    train_on()
    site = open_site(registry=None)
    site.now = site.now // DAY * DAY - 12 * HOUR
    return site


def history_items(site, user):
    site.runtime.reload_if_changed()
    record = read_user(site.runtime, user)
    return [event.item for event in record.events] if record else []


@pytest.mark.parametrize(
    ("live", "exported", "events"),
    [
        ([0], [SECOND], 1),
        ([0], [-5 * MINUTE], 1),
        ([0], [5 * MINUTE + SECOND], 2),
        ([0, MINUTE], [SECOND], 2),
        ([0], [-MINUTE, SECOND], 2),
        ([0, 4 * MINUTE], [3 * MINUTE, 8 * MINUTE], 2),
    ],
)
def test_near_times_are_matched_one_to_one(site, train_on, capsys, live, exported, events):
    start = site.now
    for offset in live:
        site.now = start + offset
        site.send({"user": "me", "item": "a"})
    result = train_on(*(("me", "a", to_iso(start + offset)) for offset in exported))
    assert history_items(site, "me") == ["a"] * events
    assert result["data"]["events"] == 1 + events
    matched = len(live) + len(exported) - events
    assert result["matched"] == matched
    assert (f"Matched {matched} live" in capsys.readouterr().err) == bool(matched)


def test_an_export_of_dates_is_matched_within_the_day(site, train_on):
    site.send({"user": "me", "item": "a"}, {"user": "me", "item": "b"})
    today = to_iso(site.now)[:10]
    yesterday = to_iso(site.now - DAY)[:10]
    train_on(("me", "a", today), ("me", "b", yesterday))
    assert sorted(history_items(site, "me")) == ["a", "b", "b"]


@pytest.mark.parametrize(
    ("hours", "zone", "events"),
    [
        ([9] * 6, "", 1),
        ([-5, -5, -5, -4, -4, -4], "", 1),
        ([5.75] * 6, "", 1),
        ([9] * 6, "Z", 2),
        ([1, 2, 3, 4, 5, 6], "", 2),
    ],
    ids=["Tokyo", "summer time", "Nepal", "truly later", "no common offset"],
)
def test_an_export_in_local_time_is_matched_at_its_offset(site, train_on, hours, zone, events):
    users = [f"user{number}" for number in range(len(hours))]
    site.send(*({"user": user, "item": item} for user in users for item in "ab"))
    times = [to_iso(site.now + int(hour * HOUR) + SECOND).removesuffix("Z") for hour in hours]
    train_on(*((user, "a", time + zone) for user, time in zip(users, times, strict=True)))
    assert [sorted(history_items(site, user)) for user in users] == [["a"] * events + ["b"]] * len(
        users
    )


def test_midnight_in_an_export_of_times_is_only_a_time(site, train_on):
    site.send({"user": "me", "item": "a"})
    train_on(("me", "a", to_iso(site.now - 12 * HOUR)), ("you", "a", to_iso(site.now)))
    assert history_items(site, "me") == ["a", "a"]


@pytest.mark.parametrize(
    ("sent", "exported", "events"),
    [
        ({}, ("purchase", 1), 1),
        ({"type": "purchase"}, ("Order Completed", 1), 1),
        ({"type": "purchase"}, ("", ""), 1),
        ({}, ("rating", 1), 1),
        ({"type": "refund"}, ("", -1), 1),
        ({"type": "view"}, ("purchase", 1), 2),
        ({"type": "refund"}, ("", 1), 2),
        ({"value": -1}, ("", 1), 2),
    ],
    ids=str,
)
def test_only_events_that_can_be_one_are_matched(site, train_on, sent, exported, events):
    site.send({"user": "me", "item": "a"} | sent)
    train_on(("me", "a", to_iso(site.now + SECOND), *exported), columns=["event", "value"])
    assert len(history_items(site, "me")) == events


@pytest.mark.parametrize("merged", [False, True])
def test_an_event_dated_ahead_does_not_bring_an_erased_user_back(train_on, open_site, merged):
    train_on()
    site = open_site(registry=None)
    ahead = site.now + 3 * HOUR
    sender = "cookie" if merged else "me"
    site.send({"user": sender, "item": "a", "time": to_iso(ahead)})
    merge_users(site.runtime, sender, "me")
    erase_user(site.runtime, "me")
    train_on((sender, "a", to_iso(ahead + SECOND)), ("me", "later", to_iso(ahead + HOUR)))
    assert (history_items(site, "me"), history_items(site, "cookie")) == (["later"], [])


def test_a_last_event_that_the_export_dates_later_does_not_bring_a_user_back(train_on, open_site):
    train_on()
    site = open_site(registry=None)
    site.send({"user": "me", "item": "a"})
    erase_user(site.runtime, "me")
    train_on(("me", "a", to_iso(site.now + 2 * MINUTE)), ("me", "later", to_iso(site.now + HOUR)))
    assert history_items(site, "me") == ["later"]


def test_local_times_without_a_zone_do_not_bring_an_erased_user_back(train_on, open_site):
    train_on()
    site = open_site(registry=None)
    erase_user(site.runtime, "me")
    in_tokyo = to_iso(site.now + 8 * HOUR).removesuffix("Z")
    tomorrow = to_iso(site.now + DAY).removesuffix("Z")
    train_on(("me", "a", in_tokyo), ("me", "later", tomorrow))
    assert history_items(site, "me") == ["later"]
