"""Write a seeded shop of any size: FOLDER/events.csv and FOLDER/items.csv.

    python benchmarks/generate.py FOLDER [--events 10000000] [--items 1000000] [--seed 0]

Items' popularity falls as a power of their rank, and users' activity is log-normal. Three things
are planted for a model to find: an item has a few usual successors, a user stays in a topic for a
while, and a topic has its own category, brands and words. A category holds 1% of the items.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np

from nextpick.data.arrays import Array, lengths_to_offsets

ITEMS_PER_TOPIC, CATEGORIES, WORDS = 500, 100, 5000
EVENTS_PER_USER, ACTIVITY_SPREAD = 20, 1.0
SKEW = 0.8
SUCCESSORS = 3
FOLLOWS, STAYS, RETURNS = 0.25, 0.45, 0.2
"""The chances of a successor, the same topic, and a favourite topic. Otherwise it is any item."""

START, DAYS, NEW_VISIT = 1_735_689_600, 180, 0.15


@dataclass(frozen=True)
class Shop:
    """Items lie topic by topic."""

    cumulative: Array
    successors: Array

    @classmethod
    def make(cls, items: int, rng: np.random.Generator) -> "Shop":
        cumulative = np.append(0, np.cumsum((rng.permutation(items) + 10.0) ** -SKEW))
        unlinked, topics = cls(cumulative, np.empty(0)), np.arange(items) // ITEMS_PER_TOPIC
        return cls(cumulative, np.array([unlinked.draw(topics, rng) for _ in range(SUCCESSORS)]))

    def draw(self, topics: Array, rng: np.random.Generator) -> Array:
        """An item from each topic, by popularity."""
        low, high = (
            self.cumulative.take(ITEMS_PER_TOPIC * t, mode="clip") for t in (topics, topics + 1)
        )
        return self.cumulative.searchsorted(rng.uniform(low, high), "right") - 1

    def draw_any(self, count: int, rng: np.random.Generator) -> Array:
        return self.cumulative.searchsorted(rng.random(count) * self.cumulative[-1], "right") - 1


def make_events(shop: Shop, events: int, rng: np.random.Generator) -> dict[str, Array]:
    activity = rng.lognormal(0, ACTIVITY_SPREAD, max(events // EVENTS_PER_USER, 1))
    lengths = rng.multinomial(events, activity / activity.sum())
    firsts, users = lengths_to_offsets(lengths)[:-1], np.repeat(np.arange(len(lengths)), lengths)
    favourites = shop.draw_any(2 * len(lengths), rng).reshape(2, -1) // ITEMS_PER_TOPIC
    items, active = np.empty(events, np.int64), np.arange(len(lengths))
    last = shop.draw(favourites[0], rng)
    for step in range(lengths.max()):
        going_on = lengths[active] > step
        active, last = active[going_on], last[going_on]
        chance, count = rng.random(len(active)), len(active)
        favourite = favourites[rng.integers(2, size=count), active]
        topics = np.where(chance < FOLLOWS + STAYS, last // ITEMS_PER_TOPIC, favourite)
        last = np.select(
            [chance < FOLLOWS, chance < FOLLOWS + STAYS + RETURNS],
            [shop.successors[rng.integers(SUCCESSORS, size=count), last], shop.draw(topics, rng)],
            shop.draw_any(count, rng),
        )
        items[firsts[active] + step] = last
    return {"users": users, "items": items, "times": _times(users, firsts, rng)}


def _times(users: Array, firsts: Array, rng: np.random.Generator) -> Array:
    """Visits are spread over the whole period, and a visit's clicks are 40 seconds apart."""
    begins = rng.random(len(users)) < NEW_VISIT
    begins[firsts[firsts < len(users)]] = True
    places, visits = np.flatnonzero(begins), np.cumsum(begins) - 1
    moments = rng.integers(DAYS * 86_400, size=len(places))
    moments = moments[np.lexsort((moments, users[places]))]
    return START + moments[visits] + 40 * (np.arange(len(users)) - places[visits])


def make_items(items: int, rng: np.random.Generator) -> dict[str, Array]:
    topics = np.arange(items) // ITEMS_PER_TOPIC
    return {
        "items": np.arange(items),
        "categories": topics % CATEGORIES,
        "brands": 2 * topics + rng.integers(6, size=items),
        "prices": (rng.lognormal(0, 0.4, items) * (5 + topics % 37 * 3)).round(2),
        "nouns": (7 * topics + rng.integers(10, size=items)) % WORDS,
        "adjectives": rng.zipf(1.5, items) % WORDS,
        "sizes": rng.integers(200, size=items),
    }


def write_shop(folder: Path, events: int, items: int, seed: int = 0) -> None:
    rng = np.random.default_rng(seed)
    folder.mkdir(parents=True, exist_ok=True)
    queries = {
        "events": "SELECT 'u' || users AS user, 'i' || items AS item, times AS time FROM events "
        "ORDER BY times, users, items",
        "items": "SELECT 'i' || items AS item, 'c' || categories AS category, "
        "'b' || brands AS brand, prices AS price, "
        "'a' || adjectives || ' n' || nouns || ' s' || sizes AS title FROM items",
    }
    with duckdb.connect() as database:
        database.register("events", make_events(Shop.make(items, rng), events, rng))
        database.register("items", make_items(items, rng))
        for name, query in queries.items():
            database.execute(f"COPY ({query}) TO ?", [str(folder / f"{name}.csv")])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--events", type=int, default=10_000_000)
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=0)
    write_shop(**vars(parser.parse_args()))
