"""The made-up shop, with each of its items sold in four sizes.

Most users take M, and nobody has taken XL. A product's ID is not an item.
"""

import numpy as np

from tests.support import shop

SIZES = ("S", "M", "L", "XL")
PRODUCTS = [item for item, _, _ in shop.items()]


def product_of(item):
    return item.split("/")[0]


def products_in(items):
    return [product_of(item) for item in items]


def events():
    rng = np.random.default_rng(0)
    return [
        (user, f"{product}/{rng.choice(SIZES, p=[0.15, 0.7, 0.15, 0])}", time)
        for user, product, time in shop.events()
    ]


def items():
    return [
        (f"{product}/{size}", product, aisle, size)
        for product, aisle, _ in shop.items()
        for size in SIZES
    ]


def write_items(path, rows=None):
    return shop.write_csv(path, ["item", "parent_id", "aisle", "size"], rows or items())


def write_files(folder, item_rows=None):
    """Return the events file and the items file."""
    return (
        shop.write_csv(folder / "events.csv", ["user", "item", "timestamp"], events()),
        write_items(folder / "items.csv", item_rows),
    )
