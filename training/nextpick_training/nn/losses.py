"""The sampled softmax loss, and the base of the networks that predict the next item with it."""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nextpick.data.ids import UNKNOWN
from nextpick_training.nn.base import Network
from nextpick_training.sampling.sequences import PAD, HistoryWindows, SequenceBatch

MIN_LOGIT = -60.0
"""As good as minus infinity, without leaving the range in which `exp` is quick."""

UNKNOWN_INPUT_RATE = 0.02
"""The share of history items hidden in training, as items newer than the model will be."""


class _SampledSoftmax(torch.autograd.Function):
    """Works on one positions-by-negatives matrix in place, where autograd would make five."""

    @staticmethod
    def forward(
        ctx: Any, states: Tensor, targets: Tensor, negatives: Tensor, log_q: Tensor, ignored: Tensor
    ) -> Tensor:
        positive = (states * targets).sum(dim=1, keepdim=True)
        others = torch.addmm(-log_q, states, negatives.T).masked_fill_(ignored, -torch.inf)
        top = torch.maximum(others.amax(dim=1, keepdim=True), positive)
        others.sub_(top).clamp_(min=MIN_LOGIT).exp_()
        own = (positive - top).exp()
        total = others.sum(dim=1, keepdim=True) + own
        ctx.save_for_backward(states, targets, negatives, others, own, total)
        return (total.log() + top - positive)[:, 0]

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        states, targets, negatives, others, own, total = ctx.saved_tensors
        scale = gradients[0][:, None] / total
        missed = (own - total) * scale
        to_states = others @ negatives * scale + missed * targets
        return to_states, missed * states, others.T @ (states * scale), None, None


def sampled_softmax(
    states: Tensor, targets: Tensor, negatives: Tensor, log_q: Tensor, ignored: Tensor
) -> Tensor:
    """The loss at each position."""
    loss: Tensor = _SampledSoftmax.apply(states, targets, negatives, log_q, ignored)  # type: ignore[no-untyped-call]
    return loss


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
