"""One of torchrun's processes. It learns for a few steps, and writes how far its weights moved."""

import sys

import numpy as np
import torch
from torch import distributed
from torch.nn.utils import parameters_to_vector

from nextpick.recall.paths.sasrec import SasrecSettings
from nextpick_training.common.budget import Budget
from nextpick_training.models.sasrec import SasrecNet
from nextpick_training.sampling.sequences import SequenceSampler
from nextpick_training.trainer.loop import TrainingSchedule, optimise
from tests.support import shop
from tests.support.jobs import features_of

distributed.init_process_group("gloo")
torch.manual_seed(0)
data, rank = shop.dataset(), distributed.get_rank()
net = SasrecNet(data.active_item_count, features_of(data.items), SasrecSettings(), 0.2)
sampler = SequenceSampler(data.events, net.window, None, predict_first=False)
net.mark_trained(sampler.items, sampler.users)
before = parameters_to_vector(net.parameters())
torch.manual_seed(rank)
batches, schedule = (
    sampler.batches(np.random.default_rng(0)),
    TrainingSchedule(0.01, Budget(steps=4), 1),
)
optimise(net, batches, schedule, None, lambda _: None)
np.save(f"{sys.argv[1]}/{rank}", (parameters_to_vector(net.parameters()) - before).detach())
distributed.destroy_process_group()
