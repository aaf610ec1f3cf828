"""Fitting one network from start to export, or catching it up from its checkpoint."""

import math
import time
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch

from nextpick_training.common.context import FitContext
from nextpick_training.common.progress import StepProgress
from nextpick_training.common.splits import MIN_VALIDATION_CASES
from nextpick_training.nn.base import Network
from nextpick_training.sampling.base import Sampler
from nextpick_training.trainer.ddp import TrainingTask, process_group
from nextpick_training.trainer.device import choose_device
from nextpick_training.trainer.export import export_network
from nextpick_training.trainer.loop import TrainingResult, TrainingSchedule, optimise
from nextpick_training.trainer.validation import NetworkValidator

MIN_STEPS_PER_CHECK = 100
MAX_STEPS_PER_CHECK = 600
"""Validation runs once an epoch, within these limits."""

EPOCHS_WITHOUT_VALIDATION = 10
MIN_STEPS_WITHOUT_VALIDATION = 300

CATCH_UP_STEP_SHARE = 0.35
"""Catching up has nothing to validate on, so it runs for this share of the first fit's steps."""
MAX_CATCH_UP_EPOCH_SHARE = 1.5
"""If the new events are few, it stops once it has had this many times the first fit's epochs."""
MIN_CATCH_UP_STEPS = 40
CATCH_UP_RATE_MULTIPLIER = 0.4
CATCH_UP_AVERAGED_SHARE = 0.4


class FitLength(NamedTuple):
    """How long the weights that a fit kept were trained for."""

    steps: int
    epochs: float


def fit_network(
    context: FitContext,
    net: Network[Any],
    sampler: Sampler[Any],
    learning_rate: float,
    processes: int = 1,
) -> dict[str, Any]:
    """Train a network, export it to the path's folder, and return metadata for the manifest.

    The first fit stops early on validation, if there are enough cases, and saves a checkpoint.
    Catching up continues from that checkpoint. With several `processes`, the sampler must give
    each a different part of every batch.
    """
    started = time.monotonic()
    settings = context.settings
    is_catching_up = context.is_new_event is not None
    cases = context.validation.get(settings.seen, [])

    validator = None
    if is_catching_up:
        first_fit = _load_checkpoint(context, net)
        schedule = _catch_up_schedule(context, sampler, learning_rate, first_fit)
    elif len(cases) >= MIN_VALIDATION_CASES:
        schedule = _early_stopping_schedule(context, sampler, learning_rate)
        validator = NetworkValidator(
            context.data.events, cases, context.data.active_item_count, settings.seen
        )
    else:
        schedule = _fixed_schedule(context, sampler, learning_rate)

    net.mark_trained(sampler.items, sampler.users)
    device = choose_device(settings.device)
    batches = sampler.batches(np.random.default_rng(settings.seed))
    task = TrainingTask(net, sampler, schedule.learning_rate, settings.seed, device)
    group = process_group(task) if processes > 1 else nullcontext()
    with group, StepProgress(context.name, schedule.budget) as progress:

        def report(so_far: TrainingResult) -> None:
            progress.update(so_far.steps, so_far.best_score)

        result = optimise(net.to(device), batches, schedule, validator, report)

    export_network(net, context)
    if not is_catching_up:
        kept_step = result.best_step or result.steps
        _save_checkpoint(context, net, FitLength(kept_step, kept_step / sampler.steps_per_epoch))

    metadata: dict[str, Any] = {"steps": result.steps}
    if result.curve:
        metadata |= {"stopped_early": result.stopped_early, "curve": result.curve}
    seconds = round(time.monotonic() - started, 1)
    return metadata | {"device": device, "processes": processes, "seconds": seconds}


def _early_stopping_schedule(
    context: FitContext, sampler: Sampler[Any], learning_rate: float
) -> TrainingSchedule:
    check_every = min(max(sampler.steps_per_epoch, MIN_STEPS_PER_CHECK), MAX_STEPS_PER_CHECK)
    return TrainingSchedule(learning_rate, context.budget, check_every=int(check_every))


def _fixed_schedule(
    context: FitContext, sampler: Sampler[Any], learning_rate: float
) -> TrainingSchedule:
    steps = math.ceil(EPOCHS_WITHOUT_VALIDATION * sampler.steps_per_epoch)
    steps = max(steps, MIN_STEPS_WITHOUT_VALIDATION)
    return TrainingSchedule(learning_rate, context.budget.with_step_limit(steps), check_every=steps)


def _catch_up_schedule(
    context: FitContext, sampler: Sampler[Any], learning_rate: float, first_fit: FitLength
) -> TrainingSchedule:
    most_steps = MAX_CATCH_UP_EPOCH_SHARE * first_fit.epochs * sampler.steps_per_epoch
    wanted_steps = min(CATCH_UP_STEP_SHARE * first_fit.steps, most_steps)
    steps = math.ceil(max(wanted_steps, sampler.steps_per_epoch, MIN_CATCH_UP_STEPS))
    return TrainingSchedule(
        learning_rate=CATCH_UP_RATE_MULTIPLIER * learning_rate,
        budget=context.budget.with_step_limit(steps),
        check_every=steps,
        averaged_share=CATCH_UP_AVERAGED_SHARE,
    )


def _save_checkpoint(context: FitContext, net: Network[Any], length: FitLength) -> None:
    torch.save({"weights": net.state_dict(), "length": tuple(length)}, context.checkpoint)


def _load_checkpoint(context: FitContext, net: Network[Any]) -> FitLength:
    """Load the first fit's weights into `net`, and return for how long they were trained."""
    checkpoint = torch.load(context.checkpoint, weights_only=True)
    net.load_state_dict(checkpoint["weights"])
    return FitLength(*checkpoint["length"])
