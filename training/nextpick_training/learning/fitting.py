"""Fitting one network from start to export, or catching it up from its checkpoint."""

import math
import time
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch

from nextpick.errors import InputError
from nextpick_training.evaluation.splits import LEAST_CASES
from nextpick_training.job import Job
from nextpick_training.learning.export import export
from nextpick_training.learning.loop import Outcome, Schedule, optimise
from nextpick_training.learning.sampler import Sampler
from nextpick_training.learning.team import summoned
from nextpick_training.learning.validation import Validator
from nextpick_training.nets.base import Network
from nextpick_training.progress import StepProgress

LEAST_STEPS_PER_CHECK, MOST_STEPS_PER_CHECK = 100, 600
STEPS_WITHOUT_VALIDATION = 300
CATCH_UP_SHARE, LEAST_CATCH_UP_STEPS = 0.25, 40
"""Catching up has nothing to validate on, so it runs for a share of fitting's epochs."""


def fit_network(
    job: Job, net: Network[Any], sampler: Sampler[Any], rate: float, processes: int = 1
) -> dict[str, Any]:
    """With several `processes`, the sampler gives each its own part of a batch."""
    started = time.monotonic()
    validate = None
    if job.fresh is not None:
        schedule = _resume(job, net, sampler, rate)
    elif len(cases := job.validation.get(job.settings.seen, [])) >= LEAST_CASES:
        every = min(max(sampler.steps_per_epoch, LEAST_STEPS_PER_CHECK), MOST_STEPS_PER_CHECK)
        schedule = Schedule(rate, job.budget, int(every))
        validate = Validator(job.data.events, cases, job.data.active_items, job.settings.seen)
    else:
        steps = max(STEPS_WITHOUT_VALIDATION, math.ceil(10 * sampler.steps_per_epoch))
        schedule = Schedule(rate, job.budget.at_most(steps), steps)
    net.begin(sampler.items, sampler.users)
    device = choose_device(job.settings.device)
    batches = sampler.batches(np.random.default_rng(job.settings.seed))
    task = net, sampler, schedule.learning_rate, job.settings.seed, device
    team = summoned(task) if processes > 1 else nullcontext()
    with team, StepProgress(job.name, schedule.budget) as progress:
        outcome = optimise(
            net.to(device),
            batches,
            schedule,
            validate,
            lambda o: progress.update(o.steps, o.best_score),
        )
    export(net, job)
    if job.fresh is None:
        epochs = (outcome.best_step or outcome.steps) / sampler.steps_per_epoch
        torch.save({"weights": net.state_dict(), "epochs": epochs}, job.checkpoint)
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


def _resume(job: Job, net: Network[Any], sampler: Sampler[Any], rate: float) -> Schedule:
    checkpoint = torch.load(job.checkpoint, weights_only=True)
    net.load_state_dict(checkpoint["weights"])
    steps = math.ceil(max(CATCH_UP_SHARE * checkpoint["epochs"], 1) * sampler.steps_per_epoch)
    steps = max(steps, LEAST_CATCH_UP_STEPS)
    return Schedule(rate / 2, job.budget.at_most(steps), steps, averaged_share=0.4)


def _facts(outcome: Outcome) -> dict[str, Any]:
    facts: dict[str, Any] = {"steps": outcome.steps}
    if outcome.curve:
        facts |= {"stopped_early": outcome.stopped_early, "curve": outcome.curve}
    return facts
