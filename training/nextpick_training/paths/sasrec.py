"""Fit SASRec to predict each next item."""

from typing import Any

from nextpick_training.job import FitContext
from nextpick_training.learning.fitting import fit_network
from nextpick_training.learning.sequences import SequenceSampler
from nextpick_training.nets.dropout import choose_dropout_rate
from nextpick_training.nets.sasrec import SasrecNet
from nextpick_training.torchrun import ProcessRank

TIME_SHARE = 0.72
LEARNING_RATE = 3e-3


def fit(context: FitContext) -> dict[str, Any]:
    settings, items = context.settings.sasrec, context.data.active_item_count
    dropout = settings.dropout
    if dropout is None:
        dropout = choose_dropout_rate(len(context.data.events), items)
    net = SasrecNet(items, context.item_features, settings, dropout)
    sampler = SequenceSampler(context.events, net.window, context.is_new_event, predict_first=False)
    return fit_network(
        context, net, sampler, LEARNING_RATE, ProcessRank.from_environment().world_size
    )
