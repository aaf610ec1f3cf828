"""A made-up shop in which what goes together differs from what is alike.

An item is one kind of thing in one pattern. A visitor compares several items of one kind, and then
buys one of them with other kinds of the same pattern. Prices mean nothing.
"""

import numpy as np

from tests.support import shop

KINDS = ("pot", "cup", "plate", "jug", "bowl")
PATTERNS = 12
HEADER = ("user", "item", "timestamp", "event_type", "order_id")


def kind_of(item):
    return item.split("-")[0]


def pattern_of(item):
    return item.split("-")[1]


def items():
    rng = np.random.default_rng(0)
    ids = [f"{kind}-{pattern}" for kind in KINDS for pattern in range(PATTERNS)]
    return [(item, kind_of(item), float(rng.integers(10)) + 0.5) for item in ids]


def events(visits=900):
    """Rows under HEADER. An order's lines come seconds apart, so only its ID joins them."""
    rng = np.random.default_rng(1)
    rows = []
    for visit in range(visits):
        user = f"u{visit}"
        start = shop.START + 3600 * visit
        kinds = rng.choice(KINDS, 3, replace=False)
        patterns = rng.choice(PATTERNS, 4, replace=False)
        for step, pattern in enumerate(patterns):
            rows.append((user, f"{kinds[0]}-{pattern}", start + step, "view", ""))
        for step, kind in enumerate(kinds, start=10):
            rows.append((user, f"{kind}-{patterns[0]}", start + step, "purchase", f"o{visit}"))
    return rows


def write_files(folder, visits=900):
    """The arguments that name the shop's files."""
    return [
        shop.write_csv(folder / "events.csv", HEADER, events(visits)),
        "--items",
        shop.write_csv(folder / "items.csv", ["item", "kind", "price"], items()),
    ]
