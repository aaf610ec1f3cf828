from dataclasses import replace
from importlib import import_module

import numpy as np

from nextpick.catalogue.mask import ItemMask
from nextpick.config.settings import Settings
from nextpick.data.events import NO_TIME
from nextpick.data.features import Vocabulary
from nextpick.data.ids import UNKNOWN
from nextpick.recall.base import Candidates
from nextpick.recall.context import Batch, RecallContext
from nextpick.recall.paths import PATHS
from nextpick_training.common.budget import Budget
from nextpick_training.common.context import FitContext


def features_of(table):
    return Vocabulary.fit(table, np.arange(len(table))).encode(table)


def history_of(data, user, recent=()):
    row, log = UNKNOWN if user is None else data.users.ids.row(user), data.events
    items = np.concatenate((log.items[log.user_slice(row)], data.items.ids.rows(recent)))
    return RecallContext(
        row, items, np.append(log.times[log.user_slice(row)], np.full(len(recent), NO_TIME))
    )


def query_of(path, history):
    (query,), (able,) = path.encode(Batch([history]))
    assert able
    return query


def recalled(path, history, count):
    """With nothing hidden, and without the batch's axis or padding."""
    batch = Batch([history], [ItemMask.all_except(len(path.tie_breakers))])
    (rows,), (scores,), signals, _ = path.recall(batch, count)

    def own_signals(wanted):
        return [each[0] for each in signals(wanted[None])]

    return Candidates(rows[rows >= 0], scores[rows >= 0], signals and own_signals)


def fit_context_for(name, data, folder, steps=20, **settings):
    """A job that learns from all the events and validates on none."""
    return FitContext(
        name=name,
        settings=Settings(**settings),
        data=data,
        events=data.events,
        item_features=features_of(data.items),
        tie_breakers=np.arange(len(data.items)),
        validation={},
        is_new_event=None,
        budget=Budget(steps),
        folder=folder / name,
        checkpoint=folder / f"{name}.pt",
    )


def counted_candidates(name, data, folder, options=None, *, user=None, recent=(), **changes):
    """Fit a path that needs no torch, and serve one history with nothing hidden."""
    context = replace(fit_context_for(name, data, folder), **changes)
    import_module(f"nextpick_training.models.{name}").fit(context)
    path = PATHS[name](context.folder, context.tie_breakers)
    path.options = path.options | (options or {})
    path.arrays |= path.catalogue_arrays(context.item_features)
    return recalled(path, history_of(data, user, recent), 100)


def counted_signals(name, data, folder, items, **history):
    found = counted_candidates(name, data, folder, **history)
    signals = found.signals(data.items.ids.rows(items))[1:]
    return dict(zip(PATHS[name].extra_signals, signals, strict=True))


def counted_scores(name, data, folder, options=None, **changes):
    """Best first."""
    found = counted_candidates(name, data, folder, options, **changes)
    if found.signals is not None and name != "repeat":
        np.testing.assert_allclose(found.signals(found.rows)[0], found.scores, atol=1e-6)
    return dict(zip(data.items.ids.ids(found.rows), found.scores.tolist(), strict=True))
