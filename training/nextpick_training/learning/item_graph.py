"""The weighted, directed graph of which item follows which within a visit."""

import numpy as np
from scipy import sparse

from nextpick.config import EgesSettings
from nextpick.data.events import SECOND, EventLog

MIN_DWELL_SECONDS = 1.0


def build_item_graph(log: EventLog, items: int, settings: EgesSettings) -> sparse.csr_matrix:
    """If filters and cuts leave most items unlinked, as with one read a day, neither is made."""
    signal = log.lengths[log.users] <= settings.max_user_events
    if "dwells" in log.extras:
        signal &= ~(log.extras["dwells"] < MIN_DWELL_SECONDS)
    graph = _count_pairs(log.filter(signal), items, settings.visit_gap_minutes * 60 * SECOND)
    whole = _count_pairs(log, items, np.inf)
    return graph if 2 * _linked_items(graph) >= _linked_items(whole) else whole


def _linked_items(graph: sparse.csr_matrix) -> int:
    return int(np.count_nonzero(graph.getnnz(axis=0) + graph.getnnz(axis=1)))


def _count_pairs(log: EventLog, items: int, gap: float) -> sparse.csr_matrix:
    sources, targets = log.items[:-1], log.items[1:]
    linked = (log.positions[1:] > 0) & (np.diff(log.times) <= gap) & (sources != targets)
    pairs = (np.sqrt(log.weights[1:][linked], dtype=float), (sources[linked], targets[linked]))
    return sparse.csr_matrix(pairs, shape=(items, items))
