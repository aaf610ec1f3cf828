"""The graph of which item follows which, and random walks on it as skip-gram examples for EGES."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from nextpick.data.arrays import Array, Ints
from nextpick.data.events import SECOND, EventLog
from nextpick.kernels import compiled
from nextpick.recall.paths.eges import EgesSettings
from nextpick_training.sampling.sequences import PAD

MIN_DWELL_SECONDS = 1.0
"""An event with a shorter dwell time is taken for an accidental click."""

WALK_LENGTH = 10
WALKS_PER_BATCH = 256
NEGATIVES = 64
NEGATIVE_SAMPLING_POWER = 0.75
"""As in word2vec, a negative is drawn in proportion to this power of its frequency."""


@dataclass(frozen=True)
class WalkBatch:
    """Random walks on the item graph, and the negatives to contrast them with."""

    walks: Ints  # [walks, length], PAD after a dead end
    negatives: Ints  # [negatives], shared by the batch


def build_item_graph(log: EventLog, items: int, settings: EgesSettings) -> sparse.csr_matrix:
    """Return [items, items]: the weight with which one item directly follows another in a visit.

    Over-active users and accidental clicks are dropped, and a long gap ends a visit. If that leaves
    most items unlinked, as when people read one item a day, the whole histories are used instead.
    """
    is_kept = log.lengths[log.users] <= settings.max_user_events
    if "dwells" in log.extras:
        # An unknown dwell time is NaN, which this comparison keeps.
        is_kept &= ~(log.extras["dwells"] < MIN_DWELL_SECONDS)
    visit_gap = settings.visit_gap_minutes * 60 * SECOND
    filtered = _count_edges(log.filter(is_kept), items, max_gap=visit_gap)
    unfiltered = _count_edges(log, items, max_gap=np.inf)
    if 2 * _count_linked_items(filtered) >= _count_linked_items(unfiltered):
        return filtered
    return unfiltered


class WalkSampler:
    """Samples random walks that follow the edges of an item graph in proportion to their weights.

    `return_bias` and `outward_bias` are node2vec's 1/p and 1/q. They multiply the probability of
    going back to the previous item, and of going on to one that is not its neighbour.
    """

    def __init__(
        self, graph: sparse.csr_matrix, return_bias: float = 1.0, outward_bias: float = 1.0
    ) -> None:
        self._graph = graph
        self._return_bias = return_bias
        self._outward_bias = outward_bias
        self._offsets = graph.indptr.astype(np.int64)
        self._degrees = np.diff(self._offsets)
        self._keep_probabilities, self._aliases = build_alias_tables(self._offsets, graph.data)
        self._start_nodes = np.flatnonzero(self._degrees)

        incoming = np.asarray(graph.sum(axis=0)).ravel()
        outgoing = np.asarray(graph.sum(axis=1)).ravel()
        frequencies = incoming + outgoing
        self._cumulative_noise = np.cumsum(frequencies**NEGATIVE_SAMPLING_POWER)

        self.items = np.flatnonzero(frequencies)
        self.users = np.empty(0, np.int64)
        self.steps_per_epoch = len(self._start_nodes) / WALKS_PER_BATCH

    def batches(self, rng: np.random.Generator) -> Iterator[WalkBatch]:
        """Yield batches without end. Every item with an outgoing edge is as likely a start."""
        while True:
            draws = rng.random(NEGATIVES) * self._cumulative_noise[-1]
            negatives = self._cumulative_noise.searchsorted(draws, side="right")
            starts = rng.choice(self._start_nodes, WALKS_PER_BATCH)
            yield WalkBatch(self.sample_walks(starts, rng), negatives)

    def sample_walks(self, starts: Ints, rng: np.random.Generator) -> Ints:
        """Return [starts, WALK_LENGTH]: one walk from each start, with PAD after a dead end."""
        is_unbiased = self._return_bias == 1 and self._outward_bias == 1
        walks = np.full((len(starts), WALK_LENGTH), PAD)
        walks[:, 0] = starts
        active = np.arange(len(starts))
        for step in range(1, WALK_LENGTH):
            can_go_on = self._degrees[walks[active, step - 1]] > 0
            active = active[can_go_on]
            # The biases are applied by rejection sampling: a rejected step is drawn again.
            pending = active
            while len(pending):
                walks[pending, step] = self._draw_next_nodes(walks[pending, step - 1], rng)
                if step == 1 or is_unbiased:
                    break
                acceptance = self._acceptance(walks[pending, step - 2], walks[pending, step])
                is_rejected = rng.random(len(pending)) >= acceptance
                pending = pending[is_rejected]
        return walks

    def _draw_next_nodes(self, nodes: Ints, rng: np.random.Generator) -> Array:
        """Follow one edge from each node, chosen by weight with the alias method."""
        edges = self._offsets[nodes] + rng.integers(self._degrees[nodes])
        is_kept = rng.random(len(edges)) < self._keep_probabilities[edges]
        edges = np.where(is_kept, edges, self._aliases[edges])
        return np.asarray(self._graph.indices[edges])

    def _acceptance(self, previous: Ints, proposed: Ints) -> Array:
        """Return the probability of accepting each proposed node, given the one two steps back."""
        is_neighbour = np.asarray(self._graph[previous, proposed]).ravel() > 0
        bias = np.where(is_neighbour, 1.0, self._outward_bias)
        bias = np.where(previous == proposed, self._return_bias, bias)
        return np.asarray(bias / max(self._return_bias, self._outward_bias, 1.0))


@compiled
def build_alias_tables(offsets: Ints, weights: Array) -> tuple[Array, Ints]:
    """Return each edge's probability of being kept, and its alias, by Vose's method.

    To draw a node's edge by weight in constant time, draw one uniformly. Keep it with its
    probability, or else take its alias.
    """
    probabilities = np.empty(len(weights))
    aliases = np.arange(len(weights))
    for node in range(len(offsets) - 1):
        start = offsets[node]
        end = offsets[node + 1]
        total = weights[start:end].sum()
        for edge in range(start, end):
            probabilities[edge] = weights[edge] * (end - start) / total
        small = [edge for edge in range(start, end) if probabilities[edge] < 1]
        large = [edge for edge in range(start, end) if probabilities[edge] >= 1]
        while small and large:
            small_edge = small.pop()
            large_edge = large[-1]
            aliases[small_edge] = large_edge
            probabilities[large_edge] -= 1 - probabilities[small_edge]
            if probabilities[large_edge] < 1:
                small.append(large.pop())
    return probabilities, aliases


def _count_edges(log: EventLog, item_count: int, max_gap: float) -> sparse.csr_matrix:
    """Link each event's item to that of the user's next event, if it comes within `max_gap`."""
    sources = log.items[:-1]
    targets = log.items[1:]
    same_user = log.positions[1:] > 0
    same_visit = np.diff(log.times) <= max_gap
    is_edge = same_user & same_visit & (sources != targets)
    weights = np.sqrt(log.weights[1:][is_edge], dtype=float)
    coordinates = (sources[is_edge], targets[is_edge])
    return sparse.csr_matrix((weights, coordinates), shape=(item_count, item_count))


def _count_linked_items(graph: sparse.csr_matrix) -> int:
    return int(np.count_nonzero(graph.getnnz(axis=0) + graph.getnnz(axis=1)))
