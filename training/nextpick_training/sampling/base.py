"""What the training loop needs from a source of examples."""

from collections.abc import Iterator
from typing import Protocol, TypeVar

import numpy as np

from nextpick.data.arrays import Ints

Batch_co = TypeVar("Batch_co", covariant=True)


class Sampler(Protocol[Batch_co]):
    """An endless source of training batches for one network."""

    items: Ints
    """The rows of the items that occur in the examples, whose embeddings will be trained."""
    users: Ints
    """The rows of the users that occur in the examples."""
    steps_per_epoch: float
    """About how many batches make one pass over the data."""

    def batches(self, rng: np.random.Generator) -> Iterator[Batch_co]:
        """Yield batches without end, taking all randomness from `rng`."""
