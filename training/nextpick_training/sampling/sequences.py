"""Batches of next-item examples, cut from users' histories."""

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
"""The row of an empty position. Tables end with the padding row, then UNK (-1)."""

MAX_BATCH_POSITIONS, MIN_BATCH_POSITIONS = 2048, 256
MIN_STEPS_PER_EPOCH = 40
NEGATIVES = 512
UNIFORM_SHARE = 0.5


@dataclass(frozen=True)
class HistoryWindows:
    """Stretches of history, padded on the right. A position predicts the event that follows it."""

    users: Ints  # [windows]
    items: Ints  # [windows, length]
    gaps: Ints  # [windows, length]
    is_real: Bools  # [windows, length]


@dataclass(frozen=True)
class SequenceBatch:
    windows: HistoryWindows
    targets: Ints  # [real positions]
    negatives: Ints  # [negatives], shared by the batch
    log_q: Floats  # [negatives]: the log of each one's chance of being drawn
    ignored_negatives: Bools  # [real positions, negatives]
    weights: Floats  # [real positions]: those of the targets' events
    process_weight: float = 1.0
    """Its weight, against the mean of all processes' parts."""


class WindowCutter:
    def __init__(self, log: EventLog) -> None:
        self._log = log
        self._gaps = np.where(log.positions == 0, UNKNOWN_GAP, gap_buckets(log.times))

    def cut(self, starts: Ints, ends: Ints) -> tuple[HistoryWindows, Ints]:
        """The inputs that predict the events `starts[w]:ends[w]`, and those events' places."""
        log = self._log
        events = starts[:, None] + np.arange((ends - starts).max())
        real = events < ends[:, None]
        events = np.where(real, events, starts[:, None])
        has_input = real & (log.positions[events] > 0)
        windows = HistoryWindows(
            users=log.users[starts].astype(np.int64),
            items=np.where(has_input, log.items[events - 1], PAD).astype(np.int64),
            gaps=np.where(has_input, self._gaps[events - 1], UNKNOWN_GAP),
            is_real=real,
        )
        return windows, events[real]

    def cut_before(self, events: Ints, window: int) -> HistoryWindows:
        """For each event, the window whose last position predicts it."""
        inputs = self._log.positions[events].clip(1, window)
        return self.cut(events - inputs + 1, events + 1)[0]


class SequenceSampler:
    """Each epoch cuts long histories at new places, and batches windows of like length."""

    def __init__(
        self, log: EventLog, window: int, fresh: Bools | None, predict_first: bool
    ) -> None:
        self._log, self._window, self._cutter = log, window, WindowCutter(log)
        self._skipped = 0 if predict_first else 1
        self._fresh_before = None if fresh is None else np.append(0, np.cumsum(fresh))
        self._is_first = first_interactions(log)
        counts = np.bincount(log.items)
        self.items, self.users = np.flatnonzero(counts), np.flatnonzero(log.lengths)
        self._chances = UNIFORM_SHARE * (counts > 0) / len(self.items)
        self._chances += (1 - UNIFORM_SHARE) * counts / len(log)
        self._cumulative, self._columns = np.cumsum(self._chances), np.full(len(counts), -1)
        # Two processes share a usual batch. More would have too little each, so the batch grows.
        most = MAX_BATCH_POSITIONS * max(ProcessRank.from_environment().world_size // 2, 1)
        self._positions = min(max(len(log) // MIN_STEPS_PER_EPOCH, MIN_BATCH_POSITIONS), most)
        self.steps_per_epoch = float(len(self._epoch(np.random.default_rng(0))))

    def batches(self, rng: np.random.Generator) -> Iterator[SequenceBatch]:
        """Under torchrun, every process draws the same batches and takes its own part of each."""
        rank, among = ProcessRank.from_environment()
        weight_before = (
            np.append(0, np.cumsum(self._log.weights, dtype=float)) if among > 1 else None
        )
        while True:
            for starts, ends in self._epoch(rng):
                own = slice(rank if rank < len(starts) else 0, None, among)
                batch = self._batch(starts[own], ends[own], rng)
                if weight_before is not None:
                    weights = weight_before[ends] - weight_before[starts]
                    batch = replace(
                        batch, process_weight=among * weights[rank::among].sum() / weights.sum()
                    )
                yield batch

    def _epoch(self, rng: np.random.Generator) -> list[tuple[Ints, Ints]]:
        starts, ends = self._windows(rng)
        if self._fresh_before is not None:
            # As many old windows as new ones are replayed, so that nothing is forgotten.
            fresh = self._fresh_before[ends] > self._fresh_before[starts]
            chosen = fresh | (rng.random(len(fresh)) * (~fresh).sum() < max(fresh.sum(), 1))
            starts, ends = starts[chosen], ends[chosen]
        order = np.argsort(ends - starts + rng.random(len(starts)))
        batch_of = (np.cumsum((ends - starts)[order]) - 1) // self._positions
        groups = np.split(order, np.flatnonzero(np.diff(batch_of)) + 1)
        return [(starts[groups[i]], ends[groups[i]]) for i in rng.permutation(len(groups))]

    def _windows(self, rng: np.random.Generator) -> tuple[Ints, Ints]:
        """A history's last window is always full, so the newest events have the most context."""
        firsts, lasts = self._log.offsets[:-1] + self._skipped, self._log.offsets[1:]
        firsts, lasts = firsts[lasts > firsts], lasts[lasts > firsts]
        shifts = rng.integers(self._window, size=len(firsts)) * (lasts - firsts > self._window)
        counts = -((firsts - shifts - lasts) // self._window)
        owner = np.repeat(np.arange(len(counts)), counts)
        nth = np.arange(len(owner)) - np.repeat(np.cumsum(counts) - counts, counts)
        ends = np.minimum((firsts - shifts)[owner] + (nth + 1) * self._window, lasts[owner])
        return np.maximum(ends - self._window, firsts[owner]), ends

    def _batch(self, starts: Ints, ends: Ints, rng: np.random.Generator) -> SequenceBatch:
        windows, events = self._cutter.cut(starts, ends)
        drawn = rng.random(NEGATIVES) * self._cumulative[-1]
        negatives = np.unique(self._cumulative.searchsorted(drawn, "right"))
        log_q = np.log1p(-((1 - self._chances[negatives]) ** NEGATIVES)).astype(np.float32)
        log, columns = self._log, self._columns
        columns[negatives] = np.arange(len(negatives))
        ignored = np.zeros((len(events), len(negatives)), bool)
        _mark_ignored(
            ignored, columns, log.items, self._is_first, log.offsets[windows.users], starts, ends
        )
        columns[negatives] = -1
        targets = log.items[events].astype(np.int64)
        return SequenceBatch(windows, targets, negatives, log_q, ignored, log.weights[events])


@compiled
def _mark_ignored(
    ignored: Bools,
    columns: Ints,
    items: Rows,
    is_first: Bools,
    firsts: Ints,
    starts: Ints,
    ends: Ints,
) -> None:
    """A target is not its own rival. If it is new to the user, nor is any item already met.

    Serving masks the whole history, and the network would otherwise spend itself on guessing what
    was met before its window began.
    """
    row = 0
    for window in range(len(starts)):
        met = np.zeros(ignored.shape[1], np.bool_)
        for event in range(firsts[window], ends[window]):
            column = columns[items[event]]
            if event >= starts[window]:
                for other in range(len(met)):
                    ignored[row, other] = other == column or (met[other] and is_first[event])
                row += 1
            if column >= 0:
                met[column] = True
