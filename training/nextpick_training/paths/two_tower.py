"""Fit the two towers to predict each next item."""

from typing import Any

import numpy as np

from nextpick.data.attributes import table_shapes
from nextpick.data.features import Vocabulary
from nextpick.paths.two_tower import TRAITS_FILE
from nextpick.users.traits import Traits
from nextpick_training.job import Job
from nextpick_training.learning.fitting import fit_network
from nextpick_training.learning.sequences import SequenceSampler
from nextpick_training.nets.two_tower import TwoTowerNet
from nextpick_training.torchrun import Seat

TIME_SHARE = 0.12
LEARNING_RATE = 5e-3


def fit(job: Job) -> dict[str, Any]:
    data, settings = job.data, job.settings.two_tower
    vocabulary = Vocabulary.fit(data.users, np.arange(data.events.user_count))
    job.folder.mkdir(parents=True, exist_ok=True)
    Traits(shapes=table_shapes(data.users), vocabulary=vocabulary).save(job.folder / TRAITS_FILE)
    users = vocabulary.encode(data.users)
    net = TwoTowerNet(len(data.users), users, data.active_items, job.item_features, settings)
    sampler = SequenceSampler(job.events, net.window, job.fresh, predict_first=True)
    return fit_network(job, net, sampler, LEARNING_RATE, Seat.own().among)
