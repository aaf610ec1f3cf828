"""Fit the two towers to predict each next item."""

from typing import Any

import numpy as np

from nextpick.data.attributes import column_shapes
from nextpick.data.features import Vocabulary
from nextpick.paths.two_tower import USER_ENCODER_FILE
from nextpick.users.traits import UserEncoder
from nextpick_training.job import FitContext
from nextpick_training.learning.fitting import fit_network
from nextpick_training.learning.sequences import SequenceSampler
from nextpick_training.nets.two_tower import TwoTowerNet
from nextpick_training.torchrun import ProcessRank

TIME_SHARE = 0.12
LEARNING_RATE = 5e-3


def fit(context: FitContext) -> dict[str, Any]:
    data, settings = context.data, context.settings.two_tower
    vocabulary = Vocabulary.fit(data.users, np.arange(data.events.user_count))
    context.folder.mkdir(parents=True, exist_ok=True)
    UserEncoder(shapes=column_shapes(data.users), vocabulary=vocabulary).save(
        context.folder / USER_ENCODER_FILE
    )
    users = vocabulary.encode(data.users)
    net = TwoTowerNet(
        len(data.users), users, data.active_item_count, context.item_features, settings
    )
    sampler = SequenceSampler(context.events, net.window, context.is_new_event, predict_first=True)
    return fit_network(
        context, net, sampler, LEARNING_RATE, ProcessRank.from_environment().world_size
    )
