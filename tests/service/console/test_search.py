import random

import pytest

from nextpick.data.ids import IdMap
from nextpick_service.console import title_index
from nextpick_service.console.search import find_items
from tests.support import shop
from tests.support.views import serving_state_of

TITLES = {
    "father": "The Godfather",
    "sister": "Her Sister",
    "her": "Her (2013)",
    "1196": "Spider-Man 2",
    "SKU-9": "Ocean's Eleven",
    "curly": "Baby\N{RIGHT SINGLE QUOTATION MARK}s Day",
    "matrix": "Matrix, The (1999)",
    "reloaded": "The Matrix Reloaded",
    "cafe": "Café\nRouge",
    "marks": "?!",
    "year": "1196",
}
BUSIEST_FIRST = ["father", "reloaded", "sister", "year"]


def state_with(titles, busiest_first):
    events = [
        (f"u{user}", item)
        for place, item in enumerate(busiest_first)
        for user in range(len(busiest_first) - place)
    ]
    table = shop.table(list(titles.items()), title="text")
    return serving_state_of(shop.dataset_of(events, item_file=table))


@pytest.fixture(scope="module")
def state():
    return state_with(TITLES, BUSIEST_FIRST)


@pytest.mark.parametrize(
    ("text", "items"),
    [
        ("Her ", ["her", "sister", "father"]),
        ("her (2013)", ["her"]),
        ("spiderman", ["1196"]),
        ("man spid", ["1196"]),
        ("ocean\N{RIGHT SINGLE QUOTATION MARK}s", ["SKU-9"]),
        ("oceans", ["SKU-9"]),
        ("baby's", ["curly"]),
        ("#1196", ["1196", "year"]),
        ("#sku-9", ["SKU-9"]),
        ("the matrix", ["matrix", "reloaded"]),
        ("ROUGE cafe", ["cafe"]),
        ("?!", ["marks"]),
        ("#", []),
    ],
)
def test_closer_matches_come_first(state, text, items):
    assert find_items(state, text, 9) == (items, False)


def test_it_says_when_there_are_more(state):
    assert find_items(state, "her", 2) == (["her", "sister"], True)
    assert not find_items(state, "her", 3).has_more
    assert find_items(state, "", 2) == (BUSIEST_FIRST[:2], True)


def test_without_titles_ids_are_searched():
    state = serving_state_of(shop.dataset_of([("u", "SKU-1")]))
    assert find_items(state, "sku", 9).items == ["SKU-1"]


def test_every_title_finds_its_item_first_even_past_the_limit(monkeypatch):
    monkeypatch.setattr(title_index, "MAX_TITLES_CHECKED", 5)
    monkeypatch.setattr(title_index, "TITLES_PER_BLOCK", 16)
    generator = random.Random(0)
    words = ["It", "Room", "Her", "Up", "Élan"]
    titles = {" ".join(generator.choices(words, k=generator.randint(1, 3))) for _ in range(200)}
    by_item = {f"i{number}": title for number, title in enumerate(sorted(titles))}
    state = state_with(by_item, ["i7", "i3"])
    for item, title in by_item.items():
        assert find_items(state, title.upper(), 1).items == [item]
    assert find_items(state, "oo", 50).has_more


def test_rare_words_are_found_anywhere_and_common_ones_up_to_the_limit(monkeypatch):
    monkeypatch.setattr(title_index, "MAX_TITLES_CHECKED", 50)
    index = title_index.TitleIndex(IdMap.from_ids(f"thing {n} of many" for n in range(10_000)))
    matches, is_complete = index.with_words("thing 9876", whole=True)
    assert (matches.nonzero()[0].tolist(), is_complete) == ([9876], True)
    matches, is_complete = index.with_words("thing", whole=False)
    assert (matches.sum(), is_complete) == (50, False)
