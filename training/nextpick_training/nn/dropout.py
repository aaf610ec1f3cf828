"""A quick form of dropout, and a default for its rate."""

import numpy as np
import torch
from torch import Tensor, nn

SPARSE_EVENTS_PER_ITEM = 15
SPARSE_DATA_RATE = 0.5
DENSE_EVENTS_PER_ITEM = 250
DENSE_DATA_RATE = 0.1

MIN_POOL_SIZE = 2**20


def choose_dropout_rate(event_count: int, item_count: int) -> float:
    """Return a dropout rate that falls with the logarithm of the number of events per item.

    The fewer events an item has, the sooner a network overfits them.
    """
    density = np.log(event_count / item_count)
    known_densities = np.log([SPARSE_EVENTS_PER_ITEM, DENSE_EVENTS_PER_ITEM])
    return float(np.interp(density, known_densities, [SPARSE_DATA_RATE, DENSE_DATA_RATE]))


class PooledDropout(nn.Module):
    """Dropout that takes each mask from a random offset in one long mask, the pool, drawn once.

    `nn.Dropout` draws a random number for each value, which on a CPU is much of a step's time.
    """

    def __init__(self, rate: float) -> None:
        super().__init__()
        self._rate = rate
        self._pool = torch.empty(0)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self._rate:
            return x
        size = x.numel()
        # The pool must be well longer than the input, or the masks would hardly vary.
        if len(self._pool) < 2 * size or self._pool.device != x.device:
            pool_size = max(4 * size, MIN_POOL_SIZE)
            is_kept = torch.rand(pool_size, device=x.device) >= self._rate
            self._pool = is_kept / (1 - self._rate)
        start = int(torch.randint(len(self._pool) - size, size=()))
        mask = self._pool[start : start + size].view(x.shape)
        return x * mask
