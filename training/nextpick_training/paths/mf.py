"""Fit matrix factorisation to tell touched items from untouched ones."""

from typing import Any

from nextpick_training.job import FitContext
from nextpick_training.learning.fitting import fit_network
from nextpick_training.learning.pairs import PairSampler
from nextpick_training.nets.mf import MfNet

TIME_SHARE = 0.04
LEARNING_RATE = 1e-2


def fit(context: FitContext) -> dict[str, Any]:
    net = MfNet(len(context.data.users), context.data.active_item_count, context.settings.mf)
    return fit_network(context, net, PairSampler(context.events), LEARNING_RATE)
