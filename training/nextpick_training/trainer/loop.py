"""The training loop of every network: AdamW, a running average of weights, and early stopping."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from nextpick.errors import NextpickError
from nextpick_training.common.budget import Budget
from nextpick_training.nn.base import Network
from nextpick_training.trainer.adamw import AdamW
from nextpick_training.trainer.ddp import broadcast_from_leader, make_distributed_loss

WARM_UP_STEPS = 30
"""The learning rate rises over these steps, which are taken even if the deadline has passed."""

WEIGHT_DECAY = 0.05
SPARSE_RATE_MULTIPLIER = 10.0
"""Adagrad's learning rate over Adam's. Adam's momentum would move a rare row about as far."""

AVERAGE_EVERY = 4
"""The number of steps between updates of the running average."""

PATIENCE_CHECKS = 4
PATIENCE_SHARE = 0.25
"""Training stops when the score has not improved for this share of all the steps so far, and for
at least PATIENCE_CHECKS checks."""


@dataclass(frozen=True)
class TrainingSchedule:
    """How fast and for how long to train, and how often to validate."""

    learning_rate: float
    budget: Budget
    check_every: int
    """The number of steps between validation checks."""
    averaged_share: float = 0.1
    """The running average of the weights reaches back over about this share of the steps so far.

    It gives what a decaying learning rate would, without knowing when training will stop.
    """


@dataclass
class TrainingResult:
    """How far training has come, and how it scored on validation."""

    steps: int = 0
    best_step: int = 0
    best_score: float = -math.inf
    stopped_early: bool = False
    curve: list[tuple[int, float, float]] = field(default_factory=list)
    """The step, the loss and the validation score at each check."""

    def record_check(self, loss: float, score: float) -> None:
        """Record a validation check at the current step. Only a higher score renews patience."""
        self.curve.append((self.steps, round(loss, 4), round(score, 5)))
        if score > self.best_score:
            self.best_step = self.steps
            self.best_score = score


def optimise(
    net: Network[Any],
    batches: Iterator[Any],
    schedule: TrainingSchedule,
    validate: Callable[[Network[Any]], float] | None,
    report: Callable[[TrainingResult], None],
) -> TrainingResult:
    """Train `net` until the budget is spent or the score from `validate` stops improving.

    `net` is left in evaluation mode with the averaged weights that validated best, or with the last
    average if there is no validation. `report` is called after every step.
    """
    budget = schedule.budget
    sparse_tables = [module.weight for module in net.modules() if getattr(module, "sparse", False)]
    optimisers = _Optimisers(net, sparse_tables)
    # Adagrad's steps shrink by themselves, so a large table needs no average and is not copied.
    shared_tables = {id(table): table for table in sparse_tables}
    average = copy.deepcopy(net, memo=shared_tables).eval()
    # Until a check replaces it with a copy, this follows the average as it changes.
    best_weights = average.state_dict()
    compute_loss = make_distributed_loss(net.train())

    result = TrainingResult()
    check_seconds = 0.0
    finished = False
    while not finished:
        result.steps += 1
        learning_rate = schedule.learning_rate * min(result.steps / WARM_UP_STEPS, 1)
        loss = optimisers.take_step(compute_loss(next(batches)), learning_rate)

        # Stop while there is still time for a last check.
        out_of_time = result.steps >= WARM_UP_STEPS and budget.seconds_left <= check_seconds
        finished = out_of_time or result.steps == budget.steps

        if finished or result.steps % AVERAGE_EVERY == 0:
            averaged_steps = schedule.averaged_share * result.steps
            _update_average(average, net, share=AVERAGE_EVERY / averaged_steps)

        if validate is not None and (finished or result.steps % schedule.check_every == 0):
            check_started = time.monotonic()
            score = validate(average)
            result.record_check(loss.item(), score)
            if score == result.best_score:  # On a tie, the newer weights are taken.
                best_weights = copy.deepcopy(average.state_dict())
            check_seconds = time.monotonic() - check_started
            result.stopped_early = _is_out_of_patience(result, schedule)
            finished = finished or result.stopped_early

        finished = broadcast_from_leader(finished)
        report(result)

    if not all(weights.isfinite().all() for weights in best_weights.values()):
        raise NextpickError("Training diverged. Try another --seed.")
    net.load_state_dict(best_weights)
    net.eval()
    return result


class _Optimisers:
    """AdamW for a network's dense parameters, and Adagrad for any sparse tables."""

    def __init__(self, net: Network[Any], sparse_tables: list[Any]) -> None:
        sparse_ids = {id(table) for table in sparse_tables}
        dense = [parameter for parameter in net.parameters() if id(parameter) not in sparse_ids]
        matrices = [parameter for parameter in dense if parameter.dim() > 1]
        biases_and_gains = [parameter for parameter in dense if parameter.dim() <= 1]
        self._adams = [AdamW(matrices, WEIGHT_DECAY), AdamW(biases_and_gains, weight_decay=0.0)]
        self._adagrad = torch.optim.Adagrad(sparse_tables) if sparse_tables else None

    def take_step(self, loss: torch.Tensor, learning_rate: float) -> torch.Tensor:
        """Update the weights from the loss's gradients, and return the loss without its graph."""
        torch.autograd.backward(loss)
        for adam in self._adams:
            adam.step(learning_rate)
        if self._adagrad is not None:
            self._adagrad.param_groups[0]["lr"] = learning_rate * SPARSE_RATE_MULTIPLIER
            with torch.sparse.check_sparse_tensor_invariants(enable=False):  # type: ignore[no-untyped-call]
                self._adagrad.step()
            self._adagrad.zero_grad()
        return loss.detach()


@torch.no_grad()
def _update_average(average: Network[Any], net: Network[Any], share: float) -> None:
    """Move the averaged weights this share of the way to the current ones."""
    for averaged, current in zip(average.parameters(), net.parameters(), strict=True):
        if averaged is not current:
            averaged.lerp_(current, min(share, 1.0))


def _is_out_of_patience(result: TrainingResult, schedule: TrainingSchedule) -> bool:
    patience = max(PATIENCE_CHECKS * schedule.check_every, PATIENCE_SHARE * result.steps)
    return result.steps - result.best_step >= patience
