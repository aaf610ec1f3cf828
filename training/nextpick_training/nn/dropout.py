"""Dropout that does not draw a random number for each value: on a CPU that is much of a step."""

import numpy as np
import torch
from torch import Tensor, nn


def choose_dropout_rate(events: int, items: int) -> float:
    """The fewer events an item has, the sooner a network learns them by heart."""
    return float(np.interp(np.log(events / items), np.log([15, 250]), [0.5, 0.1]))


class PooledDropout(nn.Module):
    """Each call takes its mask from a random place in one long mask, drawn once."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self._rate = rate
        self._pool = torch.empty(0)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self._rate:
            return x
        if len(self._pool) < 2 * x.numel() or self._pool.device != x.device:
            kept = torch.rand(max(4 * x.numel(), 2**20), device=x.device) >= self._rate
            self._pool = kept / (1 - self._rate)
        start = int(torch.randint(len(self._pool) - x.numel(), ()))
        return x * self._pool[start : start + x.numel()].view(x.shape)
