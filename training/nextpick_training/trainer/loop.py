"""The one training loop: AdamW, a running average of the weights, and early stopping."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.optim import Optimizer

from nextpick.errors import NextpickError
from nextpick_training.common.budget import Budget
from nextpick_training.nn.base import Network
from nextpick_training.trainer.ddp import broadcast_from_leader, make_distributed_loss

WARM_UP_STEPS = 30
WEIGHT_DECAY = 0.05
SPARSE_RATE_MULTIPLIER = 10.0
"""Adagrad's rate over Adam's, whose momentum would carry a rare row about as far."""

AVERAGE_EVERY = 4
PATIENCE_CHECKS, PATIENCE_SHARE = 4, 0.25


@dataclass(frozen=True)
class TrainingSchedule:
    learning_rate: float
    budget: Budget
    check_every: int
    averaged_share: float = 0.1
    """The average reaches back over about this share of the steps so far.

    It gives what a decaying learning rate would, without knowing when training will stop.
    """


@dataclass
class TrainingResult:
    steps: int = 0
    best_step: int = 0
    best_score: float = -math.inf
    stopped_early: bool = False
    curve: list[tuple[int, float, float]] = field(default_factory=list)
    """The step, the loss and the validation score at each check."""


def optimise(
    net: Network[Any],
    batches: Iterator[Any],
    schedule: TrainingSchedule,
    validate: Callable[[Network[Any]], float] | None,
    report: Callable[[TrainingResult], None],
) -> TrainingResult:
    """Leave `net` with the averaged weights that validated best, or the last without validation."""
    tables = [each.weight for each in net.modules() if getattr(each, "sparse", False)]
    optimisers, outcome = _optimisers(net, tables), TrainingResult()
    # Adagrad's steps shrink by themselves, so a large table needs no average, nor a copy for one.
    average = copy.deepcopy(net, {id(table): table for table in tables}).eval()
    best = average.state_dict()
    budget, check_seconds, finished = schedule.budget, 0.0, False
    loss_of = make_distributed_loss(net.train())
    while not finished:
        outcome.steps += 1
        rate = schedule.learning_rate * min(outcome.steps / WARM_UP_STEPS, 1)
        loss = _step(loss_of(next(batches)), optimisers, rate)
        out_of_time = outcome.steps >= WARM_UP_STEPS and budget.seconds_left <= check_seconds
        finished = out_of_time or outcome.steps == budget.steps
        if finished or outcome.steps % AVERAGE_EVERY == 0:
            _blend(average, net, AVERAGE_EVERY / (schedule.averaged_share * outcome.steps))
        if validate and (finished or outcome.steps % schedule.check_every == 0):
            started = time.monotonic()
            if _improved(outcome, loss.item(), validate(average)):
                best = copy.deepcopy(average.state_dict())
            check_seconds = time.monotonic() - started
            patience = max(PATIENCE_CHECKS * schedule.check_every, PATIENCE_SHARE * outcome.steps)
            outcome.stopped_early = outcome.steps - outcome.best_step >= patience
            finished |= outcome.stopped_early
        finished = broadcast_from_leader(finished)
        report(outcome)
    if not all(weights.isfinite().all() for weights in best.values()):
        raise NextpickError("Training diverged. Try another --seed.")
    net.load_state_dict(best)
    net.eval()
    return outcome


def _optimisers(net: Network[Any], tables: list[Any]) -> dict[Optimizer, float]:
    """Each with its multiple of the learning rate."""
    dense = [each for each in net.parameters() if not any(each is table for table in tables)]
    groups: list[dict[str, Any]] = [
        {"params": [each for each in dense if each.dim() > 1]},
        {"params": [each for each in dense if each.dim() <= 1], "weight_decay": 0.0},
    ]
    adam = torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=WEIGHT_DECAY, fused=True)
    optimisers: dict[Optimizer, float] = {adam: 1.0}
    if tables:
        optimisers[torch.optim.Adagrad(tables)] = SPARSE_RATE_MULTIPLIER
    return optimisers


def _step(loss: torch.Tensor, optimisers: dict[Optimizer, float], rate: float) -> torch.Tensor:
    torch.autograd.backward(loss)
    with torch.sparse.check_sparse_tensor_invariants(enable=False):  # type: ignore[no-untyped-call]
        for optimiser, multiple in optimisers.items():
            for group in optimiser.param_groups:
                group["lr"] = rate * multiple
            optimiser.step()
            optimiser.zero_grad()
    return loss.detach()


@torch.no_grad()
def _blend(average: Network[Any], net: Network[Any], share: float) -> None:
    for kept, current in zip(average.parameters(), net.parameters(), strict=True):
        if kept is not current:
            kept.lerp_(current, min(share, 1.0))


def _improved(outcome: TrainingResult, loss: float, score: float) -> bool:
    """Record a check. An equal score takes the newer weights, but does not renew patience."""
    outcome.curve.append((outcome.steps, round(loss, 4), round(score, 5)))
    if score > outcome.best_score:
        outcome.best_step, outcome.best_score = outcome.steps, score
    return score == outcome.best_score
