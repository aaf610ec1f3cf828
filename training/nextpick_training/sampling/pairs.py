"""Batches of labelled user-item pairs, for matrix factorisation."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from nextpick.data.arrays import Floats, Ints
from nextpick.data.events import EventLog
from nextpick.kernels import compiled
from nextpick_training.sampling.counts import latest_user_item_events

MAX_BATCH_PAIRS = 16_384
MIN_STEPS_PER_EPOCH = 20


@dataclass(frozen=True)
class PairBatch:
    """User-item pairs, each labelled with whether the user interacted with the item."""

    users: Ints  # [pairs]
    items: Ints  # [pairs]
    labels: Floats  # [pairs]: 1 for a positive, 0 for a negative
    weights: Floats  # [pairs]


class PairSampler:
    """Samples every positive user-item pair once an epoch, with negatives that are drawn anew.

    Each user gets as many negatives as positives, or all their untouched items if those are fewer.
    """

    def __init__(self, log: EventLog) -> None:
        events, weights = latest_user_item_events(log)
        # A column is an index into `self.items`, so only items with events become negatives.
        self.items, columns = np.unique(log.items[events].astype(np.int64), return_inverse=True)
        positives = sparse.csr_matrix((weights / weights.mean(), (log.users[events], columns)))
        self._offsets = positives.indptr.astype(np.int64)
        self._positive_columns = positives.indices.astype(np.int64)
        # The extra last weight is that of every negative.
        self._weights = np.append(positives.data, np.float32(1))

        positive_counts = np.diff(self._offsets)
        self._negative_counts = np.minimum(positive_counts, len(self.items) - positive_counts)
        self.users = np.flatnonzero(positive_counts)
        # An epoch's pairs are numbered with all the positives first, and then all the negatives.
        all_users = np.arange(len(positive_counts))
        self._pair_users = np.concatenate(
            (all_users.repeat(positive_counts), all_users.repeat(self._negative_counts))
        )

        pair_count = len(self._pair_users)
        steps = max(pair_count // MAX_BATCH_PAIRS, MIN_STEPS_PER_EPOCH)
        self.steps_per_epoch = float(min(steps, pair_count))

    def batches(self, rng: np.random.Generator) -> Iterator[PairBatch]:
        """Yield shuffled batches without end."""
        while True:
            seed = int(rng.integers(2**31))
            negative_columns = sample_negatives(
                self._offsets, self._positive_columns, len(self.items), self._negative_counts, seed
            )
            pair_items = self.items[np.concatenate((self._positive_columns, negative_columns))]
            shuffled = rng.permutation(len(pair_items))
            for pairs in np.array_split(shuffled, int(self.steps_per_epoch)):
                is_positive = pairs < len(self._positive_columns)
                yield PairBatch(
                    users=self._pair_users[pairs],
                    items=pair_items[pairs],
                    labels=is_positive.astype(np.float32),
                    weights=self._weights.take(pairs, mode="clip"),
                )


@compiled
def sample_negatives(
    offsets: Ints, positives: Ints, item_count: int, counts: Ints, seed: int
) -> Ints:
    """Draw, for each user in turn, `counts[user]` different items that are not their positives.

    A user's positives are `positives[offsets[user]:offsets[user + 1]]`.
    """
    np.random.seed(seed)  # noqa: NPY002 (numba's own generator)
    negatives = np.empty(counts.sum(), np.int64)
    taken_by = np.full(item_count, -1)  # The latest user who had or drew each item.
    size = 0
    for user in range(len(counts)):
        for pair in range(offsets[user], offsets[user + 1]):
            taken_by[positives[pair]] = user
        end = size + counts[user]
        while size < end:
            item = np.random.randint(item_count)  # noqa: NPY002
            if taken_by[item] != user:
                taken_by[item] = user
                negatives[size] = item
                size += 1
    return negatives
