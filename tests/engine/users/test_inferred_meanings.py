"""With no `[events]` section, events mean what their types and values say."""

import pytest

from nextpick import load
from nextpick.data.events import DAY, to_iso
from tests.support import shop
from tests.support.commands import invoke, invoke_json

pytestmark = pytest.mark.slow

LIKED = "a0-1"
OTHER = "a3-7"


@pytest.mark.parametrize(
    "details",
    [
        {"type": "refund"},
        {"type": "Order Cancelled"},
        {"type": "dislike"},
        {"type": "thumbsDown"},
        {"type": "rating", "value": 1},
        {"type": "remove_from_cart"},
        {"value": -1},
    ],
    ids=str,
)
def test_a_live_event_that_is_no_like_takes_back_the_one_before_it(site, details):
    site.send({"user": "me", "item": LIKED}, {"user": "me", "item": OTHER})
    site.send({"user": "me", "item": OTHER} | details)
    site.send({"user": "twin", "item": LIKED})
    assert site.ids(user="me", paths=["sasrec"]) == site.ids(user="twin", paths=["sasrec"])


@pytest.mark.parametrize(
    "details",
    [
        {"type": "return_visit"},
        {"type": "rating", "value": 3},
        {"type": "purchase", "value": 1},
        {"value": 1},
    ],
    ids=str,
)
def test_any_other_event_is_a_like(site, details):
    site.send({"user": "me", "item": OTHER} | details)
    assert site.ids(user="me", paths=["ibcf"]) == site.ids(recent=[OTHER], paths=["ibcf"])


def test_a_dislike_holds_until_a_like(site):
    site.send({"user": "me", "item": OTHER, "type": "dislike", "time": to_iso(site.now - DAY)})
    assert site.stage(OTHER, user="me", seen="allow") == "disliked"
    site.send({"user": "me", "item": OTHER, "type": "like"})
    assert site.stage(OTHER, user="me", seen="allow", k=500) == "listed"


def test_an_item_that_was_only_listed_is_neither_liked_nor_seen(site):
    site.send({"user": "me", "item": OTHER, "type": "impression"})
    assert site.ids(user="me", k=500) == site.ids(k=500)


@pytest.mark.parametrize(
    "events", [{"infer": False}, {"types": {"refund": {"means": "interest"}}}], ids=str
)
def test_the_config_overrides_a_usual_meaning(open_site, events):
    site = open_site(events=events)
    site.send({"user": "me", "item": OTHER, "type": "refund"})
    assert site.ids(user="me", paths=["ibcf"]) == site.ids(recent=[OTHER], paths=["ibcf"])


def export(folder, column, cells):
    rows = [("u", item, shop.START + n, cell) for n, (item, cell) in enumerate(cells)]
    return shop.write_csv(folder / "events.csv", ["user", "item", "time", column], rows)


@pytest.mark.parametrize(
    ("column", "cells", "positives"),
    [
        ("Quantity", [("a", 2), ("a", -2), ("b", 3), ("b", -1), ("c", 1)], 2),
        ("event", [("a", "view"), ("a", "order_completed"), ("a", "order_refunded")], 1),
        ("rating", [("a", 1), ("b", 2), ("c", 3), ("d", 5)], 2),
        ("rating", [("a", 4), ("b", 5), ("c", 10)], 2),
        ("rating", [("a", 0), ("b", 0), ("c", 2), ("d", 9)], 3),
        ("rating", [("a", 0), ("b", 1)], 1),
        ("rating", [("a", -8), ("b", 1), ("c", 9)], 2),
        ("rating", [("a", 1), ("b", 1)], 2),
        ("value", [("a", 1), ("b", 5)], 2),
    ],
)
def test_a_file_is_read_by_its_usual_meanings(tmp_path, quick_train, column, cells, positives):
    file = export(tmp_path, column, cells)
    assert quick_train(file, home=tmp_path)["data"]["events"] == positives
    assert quick_train(home=tmp_path)["data"]["events"] == positives
    assert quick_train(file, home=tmp_path, events={"infer": False})["data"]["events"] == len(cells)


def test_live_ratings_are_read_on_the_scale_of_the_file(tmp_path, quick_train, open_site):
    quick_train(export(tmp_path, "rating", [("a", 2), ("b", 9), ("c", 10)]), home=tmp_path)
    site = open_site(registry=None)
    site.send(
        {"user": "me", "item": "a", "value": 4},
        {"user": "me", "item": "b", "value": 5},
        {"user": "me", "item": "c", "value": 1, "type": "purchase"},
    )
    assert set(site.ids(user="me", seen="allow")) == {"b", "c"}


def test_a_log_whose_ratings_are_all_ones_is_of_likes(tmp_path, quick_train):
    rows = [(f"u{number}", "a", "rating", 1) for number in range(50)]
    file = shop.write_csv(tmp_path / "events.csv", ["user", "item", "event", "value"], rows)
    assert quick_train(file, home=tmp_path)["data"]["events"] == 50


def test_load_reads_the_config_that_the_commands_read(home, monkeypatch):
    (home / "site.toml").write_text("scenarios.short = { k = 2 }")
    monkeypatch.setenv("NEXTPICK_CONFIG", str(home / "site.toml"))
    with load(home) as model:
        assert len(model.recommend(scenario="short").items) == 2


def ratings(item, *values):
    return [
        {"user": f"{item}{n}", "item": item, "type": "rating", "value": value}
        for n, value in enumerate(values)
    ]


def disliked(site, *values):
    """Return those of these ratings that count as a dislike."""
    site.runtime.reload_if_changed()
    site.send(*(event | {"item": "a"} for event in ratings("probe", *values)))
    stages = [site.stage("a", user=f"probe{n}", seen="allow") for n in range(len(values))]
    return [value for value, stage in zip(values, stages, strict=True) if stage == "disliked"]


@pytest.mark.parametrize("first", [[3], [100]], ids=str)
def test_the_first_live_ratings_do_not_fix_the_scale(tmp_path, quick_train, open_site, first):
    quick_train(export(tmp_path, "event", [("a", "view")]), home=tmp_path)
    site = open_site(registry=None)
    site.send(*ratings("b", *first))
    quick_train(home=tmp_path)
    site.send(*ratings("c", *[5, 4, 5, 3] * 5))
    quick_train(home=tmp_path)
    assert disliked(site, 1, 2, 3, 5) == [1, 2]


def test_one_of_a_few_users_does_not_stretch_the_scale(tmp_path, quick_train, open_site):
    quick_train(export(tmp_path, "event", [("a", "view")]), home=tmp_path)
    site = open_site(registry=None)
    site.send(*ratings("b", 5, 4, 2, 5, 100))
    quick_train(home=tmp_path)
    assert disliked(site, 1, 2, 3, 5) == [1, 2]


def test_live_values_that_are_no_ratings_leave_the_scale_alone(tmp_path, quick_train, open_site):
    file = export(tmp_path, "rating", [("a", 2), ("b", 9), ("c", 10)])
    quick_train(file, home=tmp_path)
    site = open_site(registry=None)
    site.send(*(event | {"type": "add_to_cart"} for event in ratings("b", 299, 450, 1)))
    quick_train(file, home=tmp_path)
    assert quick_train(home=tmp_path)["data"]["events"] == 5
    assert disliked(site, 4, 5) == [4]


def test_inspect_shows_each_meaning(tmp_path):
    cells = [("view", ""), ("Order Refunded", ""), ("rate", 1), ("rate", 5), ("unlike", "")]
    rows = [("u", "a", *cell) for cell in cells]
    file = shop.write_csv(tmp_path / "events.csv", ["user", "item", "event", "value"], rows)
    assert invoke_json("inspect", file)["meanings"] == {
        "types": {
            "view": "interest",
            "Order Refunded": "return",
            "rate": "rating",
            "unlike": "removal",
        },
        "values": "A rating of the type rate under 2.5 is a dislike. A negative value is a return.",
        "events": {"positive": 2, "dislike": 1, "return": 1, "removal": 1},
    }
    lines = invoke("inspect", file).stdout.splitlines()
    assert any("Order Refunded" in line and line.endswith("return") for line in lines)
