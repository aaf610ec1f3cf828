"""Fitting one network from start to export, or catching it up from its checkpoint."""

import math
import time
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch

from nextpick.errors import InputError
from nextpick_training.common.context import FitContext
from nextpick_training.common.progress import StepProgress
from nextpick_training.common.splits import MIN_VALIDATION_CASES
from nextpick_training.nn.base import Network
from nextpick_training.sampling.base import Sampler
from nextpick_training.trainer.ddp import process_group
from nextpick_training.trainer.export import export_network
from nextpick_training.trainer.loop import TrainingResult, TrainingSchedule, optimise
from nextpick_training.trainer.validation import NetworkValidator

MIN_STEPS_PER_CHECK, MAX_STEPS_PER_CHECK = 100, 600
STEPS_WITHOUT_VALIDATION = 300
CATCH_UP_SHARE, MIN_CATCH_UP_STEPS = 0.25, 40
"""Catching up has nothing to validate on, so it runs for a share of fitting's epochs."""


def fit_network(
    context: FitContext, net: Network[Any], sampler: Sampler[Any], rate: float, processes: int = 1
) -> dict[str, Any]:
    """With several `processes`, the sampler gives each its own part of a batch."""
    started = time.monotonic()
    validate = None
    if context.is_new_event is not None:
        schedule = _resume(context, net, sampler, rate)
    elif len(cases := context.validation.get(context.settings.seen, [])) >= MIN_VALIDATION_CASES:
        every = min(max(sampler.steps_per_epoch, MIN_STEPS_PER_CHECK), MAX_STEPS_PER_CHECK)
        schedule = TrainingSchedule(rate, context.budget, int(every))
        validate = NetworkValidator(
            context.data.events, cases, context.data.active_item_count, context.settings.seen
        )
    else:
        steps = max(STEPS_WITHOUT_VALIDATION, math.ceil(10 * sampler.steps_per_epoch))
        schedule = TrainingSchedule(rate, context.budget.with_step_limit(steps), steps)
    net.mark_trained(sampler.items, sampler.users)
    device = choose_device(context.settings.device)
    batches = sampler.batches(np.random.default_rng(context.settings.seed))
    task = net, sampler, schedule.learning_rate, context.settings.seed, device
    team = process_group(task) if processes > 1 else nullcontext()
    with team, StepProgress(context.name, schedule.budget) as progress:
        outcome = optimise(
            net.to(device),
            batches,
            schedule,
            validate,
            lambda o: progress.update(o.steps, o.best_score),
        )
    export_network(net, context)
    if context.is_new_event is None:
        epochs = (outcome.best_step or outcome.steps) / sampler.steps_per_epoch
        torch.save({"weights": net.state_dict(), "epochs": epochs}, context.checkpoint)
    seconds = round(time.monotonic() - started, 1)
    return _facts(outcome) | {"device": device, "processes": processes, "seconds": seconds}


def choose_device(wanted: str) -> str:
    if wanted == "cpu":
        return wanted
    if wanted == "cuda" and not torch.cuda.is_available():
        raise InputError(
            'device is "cuda", but torch finds no CUDA device. '
            'Install a CUDA build of torch, or set device to "auto".'
        )
    return "cuda" if torch.cuda.is_available() else "cpu"


def _resume(
    context: FitContext, net: Network[Any], sampler: Sampler[Any], rate: float
) -> TrainingSchedule:
    checkpoint = torch.load(context.checkpoint, weights_only=True)
    net.load_state_dict(checkpoint["weights"])
    steps = math.ceil(max(CATCH_UP_SHARE * checkpoint["epochs"], 1) * sampler.steps_per_epoch)
    steps = max(steps, MIN_CATCH_UP_STEPS)
    return TrainingSchedule(
        rate / 2, context.budget.with_step_limit(steps), steps, averaged_share=0.4
    )


def _facts(outcome: TrainingResult) -> dict[str, Any]:
    facts: dict[str, Any] = {"steps": outcome.steps}
    if outcome.curve:
        facts |= {"stopped_early": outcome.stopped_early, "curve": outcome.curve}
    return facts
