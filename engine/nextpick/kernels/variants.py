"""The kernel that turns a bitmap of items into one of products."""

import numpy as np

from nextpick.data.arrays import Array, Ints, Rows
from nextpick.kernels import compiled


@compiled
def allow_representatives(
    bitmap: Array, ungrouped: Array, variants: Rows, offsets: Ints, representatives: Rows
) -> Array:
    """Return a bitmap in which a product's representative stands for all its allowed variants.

    Product `p` has the rows `variants[offsets[p]:offsets[p + 1]]`, and is represented by the row
    `representatives[p]`. `ungrouped` is the bitmap of all other items, whose bits are kept.
    """
    allowed = bitmap.copy()
    for index in range(len(allowed)):
        allowed[index] &= ungrouped[index]
    for product, representative in enumerate(representatives):
        for position in range(offsets[product], offsets[product + 1]):
            row = variants[np.uint32(position)]
            if (bitmap[np.uint32(row >> 3)] >> (row & 7)) & 1:
                allowed[np.uint32(representative >> 3)] |= 1 << (representative & 7)
                break
    return allowed
