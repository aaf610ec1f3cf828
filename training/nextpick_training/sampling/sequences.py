"""Batches of next-item examples, cut from users' histories.

A *window* is a stretch of one user's history. It is given by the range `start:end` of the events
that it predicts, and each position's input is the event before the one that it predicts.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from nextpick.data.arrays import Bools, Floats, Ints, Rows
from nextpick.data.events import EventLog
from nextpick.kernels import compiled
from nextpick.kernels.histories import gap_buckets
from nextpick.recall.paths.sasrec import UNKNOWN_GAP
from nextpick_training.common.distributed import ProcessRank
from nextpick_training.common.interactions import first_interactions

PAD = -2
"""The row of an empty position. Embedding tables end with the padding row, then UNK (-1)."""

MIN_BATCH_POSITIONS = 256
MAX_BATCH_POSITIONS = 2048
MIN_STEPS_PER_EPOCH = 40

NEGATIVES = 512
"""How many negatives are drawn for a batch, before duplicates are dropped."""
UNIFORM_SHARE = 0.5
"""The share of negatives that are drawn uniformly. The others are drawn by popularity."""


@dataclass(frozen=True)
class HistoryWindows:
    """The inputs of some windows, padded on the right to one length."""

    users: Ints  # [windows]
    items: Ints  # [windows, length]: PAD in padding, and before a user's first event
    gaps: Ints  # [windows, length]: the bucket of the time since the item before
    is_real: Bools  # [windows, length]: whether the position predicts an event


@dataclass(frozen=True)
class SequenceBatch:
    """Windows with the next item at each position, and the negatives for a sampled softmax."""

    windows: HistoryWindows
    targets: Ints  # [real positions]
    negatives: Ints  # [negatives], shared by the batch
    log_q: Floats  # [negatives]: the log of each one's probability of being drawn
    ignored_negatives: Bools  # [real positions, negatives]: those left out of the loss
    weights: Floats  # [real positions]: the weights of the targets' events
    process_weight: float = 1.0
    """Under torchrun, the weight of this process's part of the batch, over the mean part's."""


class WindowCutter:
    """Cuts windows of network inputs out of an event log."""

    def __init__(self, log: EventLog) -> None:
        self._log = log
        self._gaps = np.where(log.positions == 0, UNKNOWN_GAP, gap_buckets(log.times))

    def cut(self, starts: Ints, ends: Ints) -> tuple[HistoryWindows, Ints]:
        """Return the windows that predict the events `starts[w]:ends[w]`, and those events.

        The events are [real positions] of indices into the log.
        """
        log = self._log
        length = (ends - starts).max()
        events = starts[:, None] + np.arange(length)
        is_real = events < ends[:, None]
        # Padding points at the window's first event, to stay within the log.
        events = np.where(is_real, events, starts[:, None])
        has_input = is_real & (log.positions[events] > 0)
        windows = HistoryWindows(
            users=log.users[starts].astype(np.int64),
            items=np.where(has_input, log.items[events - 1], PAD).astype(np.int64),
            gaps=np.where(has_input, self._gaps[events - 1], UNKNOWN_GAP),
            is_real=is_real,
        )
        return windows, events[is_real]

    def cut_before(self, events: Ints, window: int) -> HistoryWindows:
        """Return, for each event, the window of up to `window` positions whose last predicts it."""
        lengths = self._log.positions[events].clip(1, window)
        windows, _ = self.cut(starts=events - lengths + 1, ends=events + 1)
        return windows


class SequenceSampler:
    """Samples batches of windows, with negatives, for a network that predicts the next item.

    Each epoch cuts long histories at new points. Windows of similar length are batched together,
    so that there is little padding.
    """

    def __init__(
        self, log: EventLog, window: int, is_new_event: Bools | None, predict_first: bool
    ) -> None:
        """Prepare to cut windows of up to `window` positions.

        When catching up, the mask is [events] and marks the new ones, on which epochs then focus.
        With `predict_first`, a user's first event is a target too, predicted from no history.
        """
        self._log = log
        self._window = window
        self._cutter = WindowCutter(log)
        self._first_target_position = 0 if predict_first else 1
        self._new_events_before = (
            None if is_new_event is None else np.append(0, np.cumsum(is_new_event))
        )
        self._is_first_interaction = first_interactions(log)

        event_counts = np.bincount(log.items)
        self.items = np.flatnonzero(event_counts)
        self.users = np.flatnonzero(log.lengths)
        uniform = UNIFORM_SHARE * (event_counts > 0) / len(self.items)
        by_popularity = (1 - UNIFORM_SHARE) * event_counts / len(log)
        self._probabilities = uniform + by_popularity
        self._cumulative_probabilities = np.cumsum(self._probabilities)
        # Working space: each item's column among a batch's negatives, or -1.
        self._negative_columns = np.full(len(event_counts), -1)

        self._batch_positions = _choose_batch_positions(len(log))
        self.steps_per_epoch = float(len(self._plan_epoch(np.random.default_rng(0))))

    def batches(self, rng: np.random.Generator) -> Iterator[SequenceBatch]:
        """Yield batches without end.

        Under torchrun, every process draws the same batches and takes a different part of each.
        """
        rank, world_size = ProcessRank.from_environment()
        weight_before = None
        if world_size > 1:
            weight_before = np.append(0, np.cumsum(self._log.weights, dtype=float))
        while True:
            for starts, ends in self._plan_epoch(rng):
                # A process with no window of its own repeats the first, with a weight of zero.
                first_window = rank if rank < len(starts) else 0
                part = slice(first_window, None, world_size)
                batch = self._build_batch(starts[part], ends[part], rng)
                if weight_before is not None:
                    window_weights = weight_before[ends] - weight_before[starts]
                    part_weight = window_weights[rank::world_size].sum()
                    process_weight = world_size * part_weight / window_weights.sum()
                    batch = replace(batch, process_weight=process_weight)
                yield batch

    def _plan_epoch(self, rng: np.random.Generator) -> list[tuple[Ints, Ints]]:
        """Return the starts and the ends of the windows of each batch, in a random order."""
        starts, ends = self._draw_windows(rng)
        if self._new_events_before is not None:
            # As many old windows as new ones are replayed, so that nothing is forgotten.
            is_new = self._new_events_before[ends] > self._new_events_before[starts]
            old_count = (~is_new).sum()
            replay_count = max(is_new.sum(), 1)
            is_replayed = rng.random(len(is_new)) * old_count < replay_count
            starts = starts[is_new | is_replayed]
            ends = ends[is_new | is_replayed]

        lengths = ends - starts
        # The random fraction shuffles the windows of one length.
        shortest_first = np.argsort(lengths + rng.random(len(starts)))
        batch_numbers = (np.cumsum(lengths[shortest_first]) - 1) // self._batch_positions
        groups = np.split(shortest_first, np.flatnonzero(np.diff(batch_numbers)) + 1)
        shuffled = [groups[index] for index in rng.permutation(len(groups))]
        return [(starts[group], ends[group]) for group in shuffled]

    def _draw_windows(self, rng: np.random.Generator) -> tuple[Ints, Ints]:
        """Cover every history with windows, and return their starts and ends.

        A history's last window is always full, so the newest events have the most context.
        """
        history_starts = self._log.offsets[:-1] + self._first_target_position
        history_ends = self._log.offsets[1:]
        has_target = history_ends > history_starts
        history_starts = history_starts[has_target]
        history_ends = history_ends[has_target]

        # The cuts are a window apart. In a long history they begin a random way before its start.
        is_long = history_ends - history_starts > self._window
        shifts = rng.integers(self._window, size=len(history_starts)) * is_long
        origins = history_starts - shifts
        window_counts = (history_ends - origins + self._window - 1) // self._window

        # For each window: which history it is in, and which of that history's windows it is.
        histories = np.repeat(np.arange(len(window_counts)), window_counts)
        first_windows = np.cumsum(window_counts) - window_counts
        numbers = np.arange(len(histories)) - first_windows[histories]

        cuts = origins[histories] + (numbers + 1) * self._window
        ends = np.minimum(cuts, history_ends[histories])
        starts = np.maximum(ends - self._window, history_starts[histories])
        return starts, ends

    def _build_batch(self, starts: Ints, ends: Ints, rng: np.random.Generator) -> SequenceBatch:
        log = self._log
        windows, events = self._cutter.cut(starts, ends)
        negatives, log_q = self._draw_negatives(rng)

        ignored = np.zeros((len(events), len(negatives)), bool)
        self._negative_columns[negatives] = np.arange(len(negatives))
        _mark_ignored_negatives(
            ignored,
            self._negative_columns,
            log.items,
            self._is_first_interaction,
            log.offsets[windows.users],
            starts,
            ends,
        )
        self._negative_columns[negatives] = -1

        targets = log.items[events].astype(np.int64)
        return SequenceBatch(windows, targets, negatives, log_q, ignored, log.weights[events])

    def _draw_negatives(self, rng: np.random.Generator) -> tuple[Ints, Floats]:
        """Return distinct negatives, and the log of each one's probability of being among them."""
        draws = rng.random(NEGATIVES) * self._cumulative_probabilities[-1]
        negatives = np.unique(self._cumulative_probabilities.searchsorted(draws, side="right"))
        never_drawn = (1 - self._probabilities[negatives]) ** NEGATIVES
        return negatives, np.log1p(-never_drawn).astype(np.float32)


def _choose_batch_positions(event_count: int) -> int:
    """Return about how many positions a batch has. A small log gets small batches."""
    # Two processes share a usual batch. More would have too little each, so the batch grows.
    process_pairs = max(ProcessRank.from_environment().world_size // 2, 1)
    positions = max(event_count // MIN_STEPS_PER_EPOCH, MIN_BATCH_POSITIONS)
    return min(positions, MAX_BATCH_POSITIONS * process_pairs)


@compiled
def _mark_ignored_negatives(
    ignored: Bools,
    negative_columns: Ints,
    items: Rows,
    is_first_interaction: Bools,
    history_starts: Ints,
    starts: Ints,
    ends: Ints,
) -> None:
    """Fill `ignored`, [real positions, negatives], with the negatives that the loss leaves out.

    A target is not its own negative. If the target is new to the user, nor is any item that they
    have already seen. Serving masks the whole history, so the network would otherwise waste its
    capacity on guessing what was seen before its window began.
    """
    row = 0
    for window in range(len(starts)):
        is_seen = np.zeros(ignored.shape[1], np.bool_)
        for event in range(history_starts[window], ends[window]):
            event_column = negative_columns[items[event]]
            if event >= starts[window]:
                for column in range(len(is_seen)):
                    is_masked = is_seen[column] and is_first_interaction[event]
                    ignored[row, column] = column == event_column or is_masked
                row += 1
            if event_column >= 0:
                is_seen[event_column] = True
