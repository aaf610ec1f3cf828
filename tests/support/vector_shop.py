"""The shop, with a noisy vector around the aisle's centre as each item's only attribute."""

import numpy as np

from tests.support import shop

LENGTH = 48
CENTRES = 5 + np.random.default_rng(1).normal(size=(shop.AISLES, LENGTH))


def items(*more_ids):
    rng, ids = np.random.default_rng(2), [item for item, *_ in shop.items()] + list(more_ids)
    return [(id_, CENTRES[shop.aisle_of(id_)] + rng.normal(0, 0.3, LENGTH)) for id_ in ids]


def dataset():
    return shop.dataset_of(shop.events(), item_file=shop.table(items(), look="vector"))


def write_items(path, rows):
    return shop.write_csv(path, ["item", "look"], [(id_, each.tolist()) for id_, each in rows])
