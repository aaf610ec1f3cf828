import numpy as np

from nextpick.config import Settings
from nextpick.data.features import Vocabulary
from nextpick_training.budget import Budget
from nextpick_training.job import Job


def features_of(table):
    return Vocabulary.fit(table, np.arange(len(table))).encode(table)


def job_for(name, data, folder, steps=20, **settings):
    """A job that learns from all the events and validates on none."""
    return Job(
        name=name,
        settings=Settings(**settings),
        data=data,
        events=data.events,
        item_features=features_of(data.items),
        ties=np.arange(len(data.items)),
        validation={},
        fresh=None,
        budget=Budget(steps),
        folder=folder / name,
        checkpoint=folder / f"{name}.pt",
    )
