"""The graph of which item follows which, and random walks on it as skip-gram examples."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from nextpick.config.settings import EgesSettings
from nextpick.data.arrays import Array, Ints
from nextpick.data.events import SECOND, EventLog
from nextpick.kernels import compiled
from nextpick_training.sampling.sequences import PAD

MIN_DWELL_SECONDS = 1.0

WALK_LENGTH = 10
WALKS_PER_BATCH = 256
NEGATIVES = 64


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


@dataclass(frozen=True)
class WalkBatch:
    walks: Ints  # [walks, length], PAD after a dead end
    negatives: Ints  # shared by the batch


@compiled
def build_alias_tables(offsets: Ints, weights: Array) -> tuple[Array, Ints]:
    """Vose's method for each node: keep the edge drawn with its chance, or else take its alias."""
    chances, aliases = np.empty(len(weights)), np.arange(len(weights))
    for node in range(len(offsets) - 1):
        start, end = offsets[node], offsets[node + 1]
        total = weights[start:end].sum()
        for edge in range(start, end):
            chances[edge] = weights[edge] * (end - start) / total
        small = [edge for edge in range(start, end) if chances[edge] < 1]
        large = [edge for edge in range(start, end) if chances[edge] >= 1]
        while small and large:
            short, donor = small.pop(), large[-1]
            aliases[short] = donor
            chances[donor] -= 1 - chances[short]
            if chances[donor] < 1:
                small.append(large.pop())
    return chances, aliases


class WalkSampler:
    """`back` and `outward` are node2vec's 1/p and 1/q; at 1 a walk follows the weights alone."""

    def __init__(self, graph: sparse.csr_matrix, back: float = 1.0, outward: float = 1.0) -> None:
        self._graph, self._back, self._outward = graph, back, outward
        self._offsets = graph.indptr.astype(np.int64)
        self._degrees = np.diff(self._offsets)
        self._chances, self._aliases = build_alias_tables(self._offsets, graph.data)
        self._starts = np.flatnonzero(self._degrees)
        traffic = np.asarray(graph.sum(axis=0)).ravel() + np.asarray(graph.sum(axis=1)).ravel()
        self._noise = np.cumsum(traffic**0.75)
        self.items, self.users = np.flatnonzero(traffic), np.empty(0, np.int64)
        self.steps_per_epoch = len(self._starts) / WALKS_PER_BATCH

    def batches(self, rng: np.random.Generator) -> Iterator[WalkBatch]:
        while True:
            negatives = self._noise.searchsorted(rng.random(NEGATIVES) * self._noise[-1], "right")
            yield WalkBatch(
                self.sample_walks(rng.choice(self._starts, WALKS_PER_BATCH), rng), negatives
            )

    def sample_walks(self, starts: Ints, rng: np.random.Generator) -> Ints:
        walks = np.full((len(starts), WALK_LENGTH), PAD)
        walks[:, 0] = starts
        alive = np.arange(len(starts))
        for step in range(1, WALK_LENGTH):
            pending = alive = alive[self._degrees[walks[alive, step - 1]] > 0]
            while len(pending):
                walks[pending, step] = self._next(walks[pending, step - 1], rng)
                if step == 1 or self._back == self._outward == 1:
                    break
                chances = self._acceptance(walks[pending, step - 2], walks[pending, step])
                pending = pending[rng.random(len(pending)) >= chances]
        return walks

    def _next(self, nodes: Ints, rng: np.random.Generator) -> Array:
        edges = self._offsets[nodes] + rng.integers(self._degrees[nodes])
        kept = rng.random(len(edges)) < self._chances[edges]
        return np.asarray(self._graph.indices[np.where(kept, edges, self._aliases[edges])])

    def _acceptance(self, previous: Ints, proposed: Ints) -> Array:
        near = np.asarray(self._graph[previous, proposed]).ravel() > 0
        bias = np.where(previous == proposed, self._back, np.where(near, 1.0, self._outward))
        return np.asarray(bias / max(self._back, self._outward, 1.0))
