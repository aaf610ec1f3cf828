"""The weighted, directed graph of which item follows which within a visit."""

import numpy as np
from scipy import sparse

from nextpick.config import EgesSettings
from nextpick.data.events import SECOND, EventLog

LEAST_DWELL_SECONDS = 1.0


def item_graph(log: EventLog, items: int, settings: EgesSettings) -> sparse.csr_matrix:
    """If filtering and cutting leave no edge, as when people read once a day, neither is done."""
    signal = log.lengths[log.users] <= settings.max_user_events
    if "dwells" in log.extras:
        signal &= ~(log.extras["dwells"] < LEAST_DWELL_SECONDS)
    graph = _count_pairs(log.keep(signal), items, settings.visit_gap_minutes * 60 * SECOND)
    return graph if graph.nnz else _count_pairs(log, items, np.inf)


def _count_pairs(log: EventLog, items: int, gap: float) -> sparse.csr_matrix:
    sources, targets = log.items[:-1], log.items[1:]
    linked = (log.positions[1:] > 0) & (np.diff(log.times) <= gap) & (sources != targets)
    pairs = (np.ones(linked.sum()), (sources[linked], targets[linked]))
    return sparse.csr_matrix(pairs, shape=(items, items))
