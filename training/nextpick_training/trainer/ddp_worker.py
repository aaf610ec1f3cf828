"""What every process but the first does under torchrun. It needs none of the leader's files."""

import numpy as np
import torch

from nextpick_training.common.budget import Budget
from nextpick_training.common.distributed import ProcessRank
from nextpick_training.trainer.ddp import receive_tasks
from nextpick_training.trainer.device import choose_device
from nextpick_training.trainer.loop import TrainingSchedule, optimise


def run_ddp_worker() -> None:
    """Train each network that the leader sends, until the leader says to exit."""
    torch.set_flush_denormal(True)
    for task in receive_tasks():
        # Dropout differs between the processes, but all of them must draw the same batches.
        torch.manual_seed(task.seed + ProcessRank.from_environment().rank)
        batches = task.sampler.batches(np.random.default_rng(task.seed))
        # The leader decides when to stop, so a worker has no limit and does not validate.
        schedule = TrainingSchedule(task.learning_rate, Budget(), check_every=1)
        net = task.net.to(choose_device(task.device))
        optimise(net, batches, schedule, validate=None, report=lambda _: None)
