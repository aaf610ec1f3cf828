"""What SASRec and the two-tower model share: a state at each position, and a softmax over items."""

from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor

from nextpick.data.ids import UNKNOWN
from nextpick_training.learning.sequences import PAD, HistoryWindows, SequenceBatch
from nextpick_training.nets.base import Network
from nextpick_training.nets.softmax import sampled_softmax

UNKNOWN_INPUT_RATE = 0.02
"""The share of history items hidden in training, as items newer than the model will be."""


class NextItemNetwork(Network[SequenceBatch]):
    @abstractmethod
    def hidden_states(self, windows: HistoryWindows, inputs: Tensor) -> Tensor:
        """[windows, length, dimensions], from the vectors of the windows' items."""

    def loss(self, batch: SequenceBatch) -> Tensor:
        windows = batch.windows
        hidden = (torch.rand(windows.items.shape) < UNKNOWN_INPUT_RATE).numpy()
        history = np.where(hidden & (windows.items != PAD), UNKNOWN, windows.items)
        inputs, targets, negatives = self.embed_items(history, batch.targets, batch.negatives)
        real = self.to_tensor(np.flatnonzero(windows.is_real))
        states = self.hidden_states(windows, inputs).flatten(0, 1).index_select(0, real)
        log_q, ignored = self.to_tensor(batch.log_q), self.to_tensor(batch.ignored_negatives)
        shares = self.to_tensor(
            batch.weights / batch.weights.sum() * np.float32(batch.process_weight)
        )
        return sampled_softmax(states, targets, negatives, log_q, ignored) @ shares

    def query_vectors(self, windows: HistoryWindows) -> Tensor:
        states = self.hidden_states(windows, *self.embed_items(windows.items))
        last = windows.is_real.sum(axis=1) - 1
        return states[self.to_tensor(np.arange(len(last))), self.to_tensor(last)]
