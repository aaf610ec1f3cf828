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

ITEMS_PER_TOPIC = 500
CATEGORIES = 100
WORDS = 5000
POPULARITY_EXPONENT = 0.8
SUCCESSORS_PER_ITEM = 3

EVENTS_PER_USER = 20
ACTIVITY_SPREAD = 1.0
FAVOURITE_TOPICS_PER_USER = 2

# The chances that a user's next item is a successor of the last one, is from the same topic, or is
# from one of their favourite topics. Otherwise it is any item.
SUCCESSOR_CHANCE = 0.25
SAME_TOPIC_CHANCE = 0.45
FAVOURITE_TOPIC_CHANCE = 0.2

START_SECONDS = 1_735_689_600
"""The start of 2025, in epoch seconds."""
PERIOD_SECONDS = 180 * 86_400
NEW_VISIT_CHANCE = 0.15
SECONDS_BETWEEN_CLICKS = 40

EVENTS_QUERY = """
    SELECT 'u' || users AS user, 'i' || items AS item, times AS time
    FROM events ORDER BY times, users, items
"""
ITEMS_QUERY = """
    SELECT 'i' || items AS item, 'c' || categories AS category, 'b' || brands AS brand,
        prices AS price, 'a' || adjectives || ' n' || nouns || ' s' || sizes AS title
    FROM items
"""


@dataclass(frozen=True)
class Shop:
    """The items' popularity and successors. Each run of ITEMS_PER_TOPIC items is one topic."""

    cumulative_popularity: Array
    """[items + 1], starting at 0."""
    successors: Array
    """[SUCCESSORS_PER_ITEM, items]: the items that usually follow each item."""

    @classmethod
    def generate(cls, item_count: int, rng: np.random.Generator) -> "Shop":
        """Give the items random popularity ranks, and successors from their own topic."""
        popularity = (rng.permutation(item_count) + 10.0) ** -POPULARITY_EXPONENT
        cumulative_popularity = np.append(0, np.cumsum(popularity))
        unlinked = cls(cumulative_popularity, successors=np.empty(0))
        topics = np.arange(item_count) // ITEMS_PER_TOPIC
        successors = [unlinked.draw_from_topics(topics, rng) for _ in range(SUCCESSORS_PER_ITEM)]
        return cls(cumulative_popularity, np.array(successors))

    def draw_from_topics(self, topics: Array, rng: np.random.Generator) -> Array:
        """Draw one item from each of the topics, by popularity."""
        low = self.cumulative_popularity.take(ITEMS_PER_TOPIC * topics, mode="clip")
        high = self.cumulative_popularity.take(ITEMS_PER_TOPIC * (topics + 1), mode="clip")
        return self._items_at(rng.uniform(low, high))

    def draw_any(self, count: int, rng: np.random.Generator) -> Array:
        """Draw items from the whole shop, by popularity."""
        return self._items_at(rng.random(count) * self.cumulative_popularity[-1])

    def _items_at(self, points: Array) -> Array:
        return self.cumulative_popularity.searchsorted(points, side="right") - 1


def write_shop(folder: Path, event_count: int, item_count: int, seed: int = 0) -> None:
    """Generate a shop, and write its events.csv and items.csv."""
    rng = np.random.default_rng(seed)
    folder.mkdir(parents=True, exist_ok=True)
    shop = Shop.generate(item_count, rng)
    with duckdb.connect() as database:
        database.register("events", make_events(shop, event_count, rng))
        database.register("items", make_items(item_count, rng))
        database.execute(f"COPY ({EVENTS_QUERY}) TO ?", [str(folder / "events.csv")])
        database.execute(f"COPY ({ITEMS_QUERY}) TO ?", [str(folder / "items.csv")])


def make_events(shop: Shop, event_count: int, rng: np.random.Generator) -> dict[str, Array]:
    """Return the events' columns, user by user. All users' histories grow a step at a time."""
    user_count = max(event_count // EVENTS_PER_USER, 1)
    activity = rng.lognormal(0, ACTIVITY_SPREAD, user_count)
    history_lengths = rng.multinomial(event_count, activity / activity.sum())
    first_events = lengths_to_offsets(history_lengths)[:-1]
    users = np.repeat(np.arange(user_count), history_lengths)

    favourite_items = shop.draw_any(FAVOURITE_TOPICS_PER_USER * user_count, rng)
    favourite_topics = favourite_items.reshape(-1, user_count) // ITEMS_PER_TOPIC

    items = np.empty(event_count, np.int64)
    active_users = np.arange(user_count)
    last_items = shop.draw_from_topics(favourite_topics[0], rng)
    for step in range(history_lengths.max()):
        continues = history_lengths[active_users] > step
        active_users = active_users[continues]
        last_items = _draw_next_items(
            shop, last_items[continues], favourite_topics[:, active_users], rng
        )
        items[first_events[active_users] + step] = last_items
    return {"users": users, "items": items, "times": _draw_times(users, first_events, rng)}


def make_items(item_count: int, rng: np.random.Generator) -> dict[str, Array]:
    """Return the items' columns. Categories, brands, prices and nouns depend on the topic."""
    topics = np.arange(item_count) // ITEMS_PER_TOPIC
    typical_prices = 5 + topics % 37 * 3
    return {
        "items": np.arange(item_count),
        "categories": topics % CATEGORIES,
        "brands": 2 * topics + rng.integers(6, size=item_count),
        "prices": (rng.lognormal(0, 0.4, item_count) * typical_prices).round(2),
        "nouns": (7 * topics + rng.integers(10, size=item_count)) % WORDS,
        "adjectives": rng.zipf(1.5, item_count) % WORDS,
        "sizes": rng.integers(200, size=item_count),
    }


def _draw_next_items(
    shop: Shop, last_items: Array, favourite_topics: Array, rng: np.random.Generator
) -> Array:
    """Draw each user's next item. `favourite_topics` is [FAVOURITE_TOPICS_PER_USER, users]."""
    count = len(last_items)
    chance = rng.random(count)
    follows_successor = chance < SUCCESSOR_CHANCE
    stays_in_topic = chance < SUCCESSOR_CHANCE + SAME_TOPIC_CHANCE
    picks_by_topic = chance < SUCCESSOR_CHANCE + SAME_TOPIC_CHANCE + FAVOURITE_TOPIC_CHANCE

    which_favourite = rng.integers(FAVOURITE_TOPICS_PER_USER, size=count)
    favourite = favourite_topics[which_favourite, np.arange(count)]
    topics = np.where(stays_in_topic, last_items // ITEMS_PER_TOPIC, favourite)

    successors = shop.successors[rng.integers(SUCCESSORS_PER_ITEM, size=count), last_items]
    from_topics = shop.draw_from_topics(topics, rng)
    from_anywhere = shop.draw_any(count, rng)
    return np.select([follows_successor, picks_by_topic], [successors, from_topics], from_anywhere)


def _draw_times(users: Array, first_events: Array, rng: np.random.Generator) -> Array:
    """Split each user's events into visits, and spread the visits over the whole period."""
    starts_visit = rng.random(len(users)) < NEW_VISIT_CHANCE
    starts_visit[first_events[first_events < len(users)]] = True
    visit_starts = np.flatnonzero(starts_visit)
    visit_of_event = np.cumsum(starts_visit) - 1

    visit_times = rng.integers(PERIOD_SECONDS, size=len(visit_starts))
    # Sort the times within each user's visits.
    visit_times = visit_times[np.lexsort((visit_times, users[visit_starts]))]
    position_in_visit = np.arange(len(users)) - visit_starts[visit_of_event]
    return START_SECONDS + visit_times[visit_of_event] + SECONDS_BETWEEN_CLICKS * position_in_visit


def main() -> None:
    """Run the command line that the module's docstring describes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--events", type=int, default=10_000_000)
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    write_shop(args.folder, args.events, args.items, args.seed)


if __name__ == "__main__":
    main()
