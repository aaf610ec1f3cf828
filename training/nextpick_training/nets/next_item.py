"""What SASRec and the two-tower model share: a state at each position, and a softmax over items."""

from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from nextpick.data.ids import UNKNOWN
from nextpick_training.learning.sequences import PAD, SequenceBatch, Windows
from nextpick_training.nets.base import Network

UNKNOWN_INPUT_RATE = 0.02
"""The share of history items hidden in training, as items newer than the model will be."""

IGNORED_LOGIT = -1e4


def sampled_softmax(
    states: Tensor, targets: Tensor, negatives: Tensor, log_q: Tensor, ignored: Tensor
) -> Tensor:
    """Cross-entropy in which each negative stands for 1/Q items like it (the logQ correction)."""
    positive = (states * targets).sum(dim=1, keepdim=True)
    others = torch.addmm(-log_q, states, negatives.T).masked_fill_(ignored, IGNORED_LOGIT)
    return -functional.log_softmax(torch.cat((positive, others), dim=1), dim=1)[:, 0].mean()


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
        return sampled_softmax(states, targets, negatives, log_q, ignored)

    def queries(self, windows: Windows) -> Tensor:
        states = self.states(windows, *self.vectors_of(windows.items))
        last = windows.real.sum(axis=1) - 1
        return states[self.tensor(np.arange(len(last))), self.tensor(last)]
