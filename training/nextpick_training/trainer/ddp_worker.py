"""What every process but the first does under torchrun. It needs none of the leader's files."""

import numpy as np
import torch

from nextpick_training.common.budget import Budget
from nextpick_training.common.distributed import ProcessRank
from nextpick_training.trainer.ddp import receive_tasks
from nextpick_training.trainer.fit import choose_device
from nextpick_training.trainer.loop import TrainingSchedule, optimise


def run_ddp_worker() -> None:
    torch.set_flush_denormal(True)
    for net, sampler, rate, seed, device in receive_tasks():
        torch.manual_seed(seed + ProcessRank.from_environment().rank)
        batches = sampler.batches(np.random.default_rng(seed))
        endless = TrainingSchedule(rate, Budget(), check_every=1)
        optimise(net.to(choose_device(device)), batches, endless, None, lambda _: None)
