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
"""A logit that acts as minus infinity, without leaving the range in which `exp` is quick."""

UNKNOWN_INPUT_RATE = 0.02
"""The share of history items that training replaces by UNK, as serving does with newer items."""


class NextItemNetwork(Network[SequenceBatch]):
    """A network that predicts the next item at every position of a history.

    A subclass gives the hidden states and the item vectors, and gets the loss and the queries.
    """

    @abstractmethod
    def hidden_states(self, windows: HistoryWindows, inputs: Tensor) -> Tensor:
        """Return [windows, length, dimensions]: the query vector after each position.

        `inputs` has the same shape, and holds the vectors of the windows' items.
        """

    def loss(self, batch: SequenceBatch) -> Tensor:
        """Return the sampled softmax loss, averaged over the positions by their events' weights."""
        windows = batch.windows
        is_dropped = (torch.rand(windows.items.shape) < UNKNOWN_INPUT_RATE).numpy()
        history = np.where(is_dropped & (windows.items != PAD), UNKNOWN, windows.items)
        inputs, targets, negatives = self.embed_items(history, batch.targets, batch.negatives)

        real_positions = self.to_tensor(np.flatnonzero(windows.is_real))
        all_states = self.hidden_states(windows, inputs).flatten(0, 1)
        states = all_states.index_select(0, real_positions)

        log_q = self.to_tensor(batch.log_q)
        ignored = self.to_tensor(batch.ignored_negatives)
        position_losses = sampled_softmax(states, targets, negatives, log_q, ignored)
        weights = batch.weights / batch.weights.sum() * np.float32(batch.process_weight)
        return position_losses @ self.to_tensor(weights)

    def query_vectors(self, windows: HistoryWindows) -> Tensor:
        (inputs,) = self.embed_items(windows.items)
        states = self.hidden_states(windows, inputs)
        last_positions = windows.is_real.sum(axis=1) - 1
        every_window = np.arange(len(last_positions))
        return states[self.to_tensor(every_window), self.to_tensor(last_positions)]


def sampled_softmax(
    states: Tensor, targets: Tensor, negatives: Tensor, log_q: Tensor, ignored: Tensor
) -> Tensor:
    """Return [positions]: the cross-entropy of each position's target against shared negatives.

    `states` and `targets` are [positions, dimensions], and `negatives` is [negatives, dimensions].
    `log_q` is [negatives], and is subtracted from their logits to correct for how they were
    sampled. `ignored` is [positions, negatives], and true for those to leave out.
    """
    loss: Tensor = _SampledSoftmax.apply(states, targets, negatives, log_q, ignored)  # type: ignore[no-untyped-call]
    return loss


class _SampledSoftmax(torch.autograd.Function):
    """The loss with a hand-written gradient.

    It works in place on one [positions, negatives] matrix, where autograd would make five.
    """

    @staticmethod
    def forward(
        ctx: Any, states: Tensor, targets: Tensor, negatives: Tensor, log_q: Tensor, ignored: Tensor
    ) -> Tensor:
        target_logits = (states * targets).sum(dim=1, keepdim=True)
        negative_logits = torch.addmm(-log_q, states, negatives.T)
        negative_logits.masked_fill_(ignored, -torch.inf)

        # Subtracting each position's greatest logit keeps `exp` from overflowing.
        max_logits = torch.maximum(negative_logits.amax(dim=1, keepdim=True), target_logits)
        negative_exps = negative_logits.sub_(max_logits).clamp_(min=MIN_LOGIT).exp_()
        target_exps = (target_logits - max_logits).exp()
        totals = negative_exps.sum(dim=1, keepdim=True) + target_exps

        ctx.save_for_backward(states, targets, negatives, negative_exps, target_exps, totals)
        return (totals.log() + max_logits - target_logits)[:, 0]

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        states, targets, negatives, negative_exps, target_exps, totals = ctx.saved_tensors
        # A logit's gradient is its softmax probability, less 1 for the target's.
        scale = gradients[0][:, None] / totals
        target_logit_grad = (target_exps - totals) * scale

        states_grad = negative_exps @ negatives * scale + target_logit_grad * targets
        targets_grad = target_logit_grad * states
        negatives_grad = negative_exps.T @ (states * scale)
        return states_grad, targets_grad, negatives_grad, None, None
