"""What the training loop needs from a source of examples."""

from collections.abc import Iterator
from typing import Protocol, TypeVar

import numpy as np

from nextpick.data.arrays import Ints

Batch_co = TypeVar("Batch_co", covariant=True)


class Sampler(Protocol[Batch_co]):
    items: Ints
    """The items that the examples teach something about."""
    users: Ints
    steps_per_epoch: float

    def batches(self, rng: np.random.Generator) -> Iterator[Batch_co]:
        """Without end."""
