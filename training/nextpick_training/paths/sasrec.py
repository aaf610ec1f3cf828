"""Fit SASRec to predict each next item."""

from typing import Any

from nextpick_training.job import Job
from nextpick_training.learning.fitting import fit_network
from nextpick_training.learning.sequences import SequenceSampler
from nextpick_training.nets.dropout import suitable_dropout
from nextpick_training.nets.sasrec import SasrecNet
from nextpick_training.torchrun import Seat

TIME_SHARE = 0.72
LEARNING_RATE = 3e-3


def fit(job: Job) -> dict[str, Any]:
    settings, items = job.settings.sasrec, job.data.active_items
    dropout = settings.dropout
    if dropout is None:
        dropout = suitable_dropout(len(job.data.events), items)
    net = SasrecNet(items, job.item_features, settings, dropout)
    sampler = SequenceSampler(job.events, net.window, job.fresh, predict_first=False)
    return fit_network(job, net, sampler, LEARNING_RATE, Seat.own().among)
