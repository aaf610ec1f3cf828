"""Sampled softmax: each negative stands for 1/Q items like it (the logQ correction)."""

from typing import Any

import torch
from torch import Tensor

MIN_LOGIT = -60.0
"""As good as minus infinity, without leaving the range in which `exp` is quick."""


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
