"""Fit matrix factorisation to tell touched items from untouched ones."""

from typing import Any

from nextpick_training.job import Job
from nextpick_training.learning.fitting import fit_network
from nextpick_training.learning.pairs import PairSampler
from nextpick_training.nets.mf import MfNet

TIME_SHARE = 0.04
LEARNING_RATE = 1e-2


def fit(job: Job) -> dict[str, Any]:
    net = MfNet(len(job.data.users), job.data.active_items, job.settings.mf)
    return fit_network(job, net, PairSampler(job.events), LEARNING_RATE)
