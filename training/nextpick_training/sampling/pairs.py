"""User-item pairs: each one touched, and up to as many untouched, drawn anew each epoch."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from nextpick.data.arrays import Floats, Ints
from nextpick.data.events import EventLog
from nextpick.kernels import compiled
from nextpick_training.sampling.counts import latest_user_item_events

MAX_BATCH_PAIRS, MIN_STEPS_PER_EPOCH = 16_384, 20


@dataclass(frozen=True)
class PairBatch:
    users: Ints
    items: Ints
    labels: Floats
    weights: Floats


@compiled
def sample_negatives(offsets: Ints, touched: Ints, items: int, counts: Ints, seed: int) -> Ints:
    """For each user in turn, `counts[user]` different items that they have not touched."""
    np.random.seed(seed)  # noqa: NPY002 (numba's own generator)
    drawn, taken_by = np.empty(counts.sum(), np.int64), np.full(items, -1)
    size = 0
    for user in range(len(counts)):
        for edge in range(offsets[user], offsets[user + 1]):
            taken_by[touched[edge]] = user
        end = size + counts[user]
        while size < end:
            item = np.random.randint(items)  # noqa: NPY002
            if taken_by[item] != user:
                taken_by[item], drawn[size] = user, item
                size += 1
    return drawn


class PairSampler:
    def __init__(self, log: EventLog) -> None:
        events, weights = latest_user_item_events(log)
        self.items, columns = np.unique(log.items[events].astype(np.int64), return_inverse=True)
        touched = sparse.csr_matrix((weights / weights.mean(), (log.users[events], columns)))
        self._weights = np.append(touched.data, np.float32(1))
        self._offsets, self._touched = (
            a.astype(np.int64) for a in (touched.indptr, touched.indices)
        )
        positives = np.diff(self._offsets)
        self._negatives = np.minimum(positives, len(self.items) - positives)
        self.users, everyone = np.flatnonzero(positives), np.arange(len(positives))
        self._owners = np.concatenate([everyone.repeat(n) for n in (positives, self._negatives)])
        self.steps_per_epoch = float(
            min(max(len(self._owners) // MAX_BATCH_PAIRS, MIN_STEPS_PER_EPOCH), len(self._owners))
        )

    def batches(self, rng: np.random.Generator) -> Iterator[PairBatch]:
        while True:
            seed = int(rng.integers(2**31))
            drawn = sample_negatives(
                self._offsets, self._touched, len(self.items), self._negatives, seed
            )
            items = self.items[np.concatenate((self._touched, drawn))]
            for part in np.array_split(rng.permutation(len(items)), int(self.steps_per_epoch)):
                touched = (part < len(self._touched)).astype(np.float32)
                weights = self._weights.take(part, mode="clip")
                yield PairBatch(self._owners[part], items[part], touched, weights)
