"""What SASRec and the two-tower model share: a state at each position, and a softmax over items."""

from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor

from nextpick.data.ids import UNKNOWN
from nextpick_training.learning.sequences import PAD, SequenceBatch, Windows
from nextpick_training.nets.base import Network
from nextpick_training.nets.softmax import sampled_softmax

UNKNOWN_INPUT_RATE = 0.02
"""The share of history items hidden in training, as items newer than the model will be."""


class NextItemNetwork(Network[SequenceBatch]):
    @abstractmethod
    def states(self, windows: Windows, inputs: Tensor) -> Tensor:
        """[windows, length, dimensions], from the vectors of the windows' items."""

    def loss(self, batch: SequenceBatch) -> Tensor:
        windows = batch.windows
        hidden = (torch.rand(windows.items.shape) < UNKNOWN_INPUT_RATE).numpy()
        history = np.where(hidden & (windows.items != PAD), UNKNOWN, windows.items)
        inputs, targets, negatives = self.vectors_of(history, batch.targets, batch.negatives)
        real = self.tensor(np.flatnonzero(windows.real))
        states = self.states(windows, inputs).flatten(0, 1).index_select(0, real)
        log_q, ignored = self.tensor(batch.log_q), self.tensor(batch.ignored)
        shares = self.tensor(batch.weights / batch.weights.sum() * np.float32(batch.size))
        return sampled_softmax(states, targets, negatives, log_q, ignored) @ shares

    def queries(self, windows: Windows) -> Tensor:
        states = self.states(windows, *self.vectors_of(windows.items))
        last = windows.real.sum(axis=1) - 1
        return states[self.tensor(np.arange(len(last))), self.tensor(last)]
