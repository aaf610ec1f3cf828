"""Which events are learned from, and which are held out to be predicted."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from nextpick.catalogue.mask import ItemMask
from nextpick.config.rules import SEEN_MODES, SeenMode, SiteRules
from nextpick.config.settings import SplitName
from nextpick.data.arrays import NO_ROWS, Array, Bools, Ints, Rows
from nextpick.data.dataset import Dataset
from nextpick.data.events import EventLog
from nextpick.errors import InputError
from nextpick.recall.context import Batch, RecallContext
from nextpick.recommender.history import UserHistory
from nextpick_training.common.interactions import first_interactions
from nextpick_training.common.timeline import EventTimeline

TRAINING_SHARE = 0.9
MIN_TRAINING_SHARE = 0.5
MAX_BASKETS_PER_USER = 20
SAMPLED_TRAINING_SHARE, SAMPLED_NEGATIVES = 0.8, 99
MAX_VALIDATION_CASES = 30_000
MIN_VALIDATION_CASES = 30
"""With fewer validation cases a choice would be chance, and the defaults stand."""


@dataclass(frozen=True, slots=True)
class HeldOutCase:
    """One question: given the user's events before `start`, which items come next?"""

    user: int
    start: int
    targets: Rows
    candidates: Rows | None = None
    """The only items that may be listed, under the sampled protocol."""
    timeline: EventTimeline | None = field(default=None, repr=False)
    """That of its split."""

    def build_mask(self, items: int, user_history: UserHistory, seen: SeenMode) -> ItemMask:
        if self.candidates is not None:
            return ItemMask.from_rows(items, self.candidates)
        return ItemMask.all_except(items, excluded_items(user_history, seen))

    def context(self, log: EventLog) -> RecallContext:
        return self.user_history(log).context

    def user_history(self, log: EventLog) -> UserHistory:
        if self.timeline is not None:
            return self.timeline.user_history(self.start)
        before = slice(int(log.offsets[self.user]), self.start)
        weights = log.weights[before] if "weights" in log.extras else None
        history = RecallContext(self.user, log.items[before], log.times[before], weights)
        return UserHistory(history, history.items, NO_ROWS)


def build_case_batch(
    cases: Sequence[HeldOutCase], user_histories: Sequence[UserHistory], items: int, seen: SeenMode
) -> Batch:
    masks = [
        case.build_mask(items, user_history, seen)
        for case, user_history in zip(cases, user_histories, strict=True)
    ]
    return Batch([user_history.context for user_history in user_histories], masks)


def excluded_items(user_history: UserHistory, seen: SeenMode) -> Rows:
    """The items that a user's own events keep out of their list."""
    return (
        np.concatenate((user_history.seen, user_history.disliked))
        if seen == "hide"
        else user_history.disliked
    )


@dataclass(frozen=True)
class Split:
    name: str
    is_training: Bools
    """For each event, whether it is in the training part."""
    baskets: Ints
    """[baskets, 2]: where each run of held-out events that is predicted at once starts and ends."""
    timeline: EventTimeline | None = None
    """Without one, the log holds every event, and each is a positive that stays seen."""

    def with_timeline(self, data: Dataset, rules: SiteRules) -> "Split":
        """This split of the positives, joined with all the events of `data` and their meaning."""
        return replace(self, timeline=EventTimeline(data, rules, by_time=self.name == "temporal"))

    def resolve_timeline(self, data: Dataset) -> EventTimeline:
        """Its own timeline, or else that of the data that it was cut from."""
        return self.timeline or EventTimeline(data, SiteRules(), by_time=self.name == "temporal")

    @property
    def seen_expires(self) -> bool:
        """Whether an item in a history can stop counting as seen."""
        return self.timeline is not None and self.timeline.seen_expires

    def sample_cases(
        self, log: EventLog, seen: SeenMode, seed: int, most: int | None = None
    ) -> list[HeldOutCase]:
        """In a seeded random order, with only a sample of a heavy user's baskets.

        An item that the user's earlier events would keep out of the list is no target.
        """
        wanted = np.ones(len(log), bool)
        if seen == "hide" and not self.seen_expires:
            wanted = first_interactions(log)
        taken = np.zeros(log.user_count, np.int64)
        cases: list[HeldOutCase] = []
        for start, end in np.random.default_rng(seed).permutation(self.baskets):
            if len(cases) == most:
                break
            user = int(log.users[start])
            if taken[user] == MAX_BASKETS_PER_USER or not wanted[start:end].any():
                continue
            targets = np.unique(log.items[start:end][wanted[start:end]])
            if (
                self.timeline is not None
                and not self.timeline.is_first_interaction[start:end].all()
            ):
                blocked = excluded_items(self.timeline.user_history(start), seen)
                targets = targets[~np.isin(targets, blocked)] if len(blocked) else targets
            if len(targets):
                taken[user] += 1
                cases.append(HeldOutCase(user, int(start), targets, timeline=self.timeline))
        return _with_rivals(cases, log, self.is_training, seed) if self.name == "sampled" else cases


def _with_rivals(
    cases: list[HeldOutCase], log: EventLog, learned: Bools, seed: int
) -> list[HeldOutCase]:
    """Rivals are items seen in training that the user never touched."""
    rng, trained = np.random.default_rng(seed), np.unique(log.items[learned])
    sampled = []
    for case in cases:
        own = log.items[log.user_slice(case.user)]
        drawn = rng.choice(trained, min(SAMPLED_NEGATIVES + len(own), len(trained)), replace=False)
        rivals = drawn[~np.isin(drawn, own)][:SAMPLED_NEGATIVES]
        sampled.append(replace(case, candidates=np.concatenate((case.targets, rivals))))
    return sampled


def sample_validation_cases(
    log: EventLog, split: Split, main: SeenMode, seed: int
) -> dict[SeenMode, list[HeldOutCase]]:
    """The cases with a history. Where nobody comes back to an item, only `main` has any."""
    drawn = {seen: split.sample_cases(log, seen, seed, MAX_VALIDATION_CASES) for seen in SEEN_MODES}
    cases = {seen: [c for c in each if log.positions[c.start] > 0] for seen, each in drawn.items()}
    met_before = np.append(0, np.cumsum(~first_interactions(log)))
    returns = (met_before[split.baskets[:, 1]] > met_before[split.baskets[:, 0]]).sum()
    return cases if returns >= MIN_VALIDATION_CASES else {main: cases[main]}


def case_weights(cases: list[HeldOutCase]) -> Array:
    """Weights that average within each user first, then over users."""
    _, user, counts = np.unique(
        [case.user for case in cases], return_inverse=True, return_counts=True
    )
    return np.asarray(1 / (counts[user] * len(counts)))


def has_sequences(log: EventLog, mask: Bools) -> bool:
    """Whether, among the marked events, someone goes from one item to another."""
    users, items = log.users[mask], log.items[mask]
    return bool(((users[1:] == users[:-1]) & (items[1:] != items[:-1])).any())


def leave_one_out_split(log: EventLog, keep: int = 1) -> Split:
    """Hold out the last event of each user who still has `keep` without it."""
    last = log.offsets[1:][log.lengths > keep] - 1
    learned = np.ones(len(log), bool)
    learned[last] = False
    return Split("leave-one-out", learned, np.column_stack((last, last + 1)))


def temporal_split(log: EventLog) -> Split:
    """Hold out everything after one moment. A user's events at one time stay together."""
    if not log.has_times:
        raise InputError(
            "A temporal split needs times, and these events have none. "
            "Name their column with --time-col, or use --split leave-one-out."
        )
    times, time_rows = np.unique(log.times, return_inverse=True)
    counts = np.bincount(time_rows, _capped_event_weights(log))
    shares = np.cumsum(counts)[:-1] / counts.sum()
    if not (shares >= MIN_TRAINING_SHARE).any():
        raise InputError(
            "Most events share the latest time, so there is no moment at which to cut them. "
            "Use --split leave-one-out."
        )
    learned = log.times <= times[np.abs(shares - TRAINING_SHARE).argmin()]
    starts = np.flatnonzero((log.positions == 0) | (np.diff(log.times, prepend=0) != 0))
    baskets = np.column_stack((starts, np.append(starts[1:], len(log))))
    return Split("temporal", learned, baskets[~learned[starts]])


def _capped_event_weights(log: EventLog) -> Array:
    """Weigh down the events of a very busy user, so that one bot cannot move the cut."""
    usual_length = float(np.median(log.lengths[log.lengths > 0]))
    max_events = max(len(log) / 100, 10 * usual_length)
    return np.asarray(np.minimum(1, max_events / log.lengths[log.users]))


def _predictable_baskets(log: EventLog, split: Split) -> int:
    """How many have a history before them and a new item in them, counting as `cases` samples."""
    starts, ends = split.baskets.T
    new_before = np.append(0, np.cumsum(first_interactions(log)))
    predictable = (log.positions[starts] > 0) & (new_before[ends] > new_before[starts])
    return int(np.bincount(log.users[starts[predictable]]).clip(max=MAX_BASKETS_PER_USER).sum())


def sampled_split(log: EventLog) -> Split:
    """Hold out the end of each history, and predict its first item that was seen in training."""
    kept = (log.lengths * SAMPLED_TRAINING_SHARE).round(6).astype(np.int64)
    learned = log.positions < kept[log.users]
    later = np.flatnonzero(
        ~learned & np.isin(log.items, log.items[learned]) & (kept[log.users] > 0)
    )
    starts = later[np.unique(log.users[later], return_index=True)[1]]
    return Split("sampled", learned, np.column_stack((starts, starts + 1)))


def split_for_testing(log: EventLog, name: SplitName | None) -> Split:
    name = name or ("temporal" if log.has_times else "leave-one-out")
    if name == "leave-one-out":
        return leave_one_out_split(log)
    return sampled_split(log) if name == "sampled" else temporal_split(log)


def validation_split(log: EventLog, name: SplitName | None) -> Split:
    """Unless told, by time where that leaves something to learn and enough to predict."""
    if name == "sampled" and has_sequences(log, (split := sampled_split(log)).is_training):
        return split
    if name in (None, "temporal"):
        try:
            split = temporal_split(log)
        except InputError:
            if name == "temporal":
                raise
        else:
            enough = name == "temporal" or _predictable_baskets(log, split) >= MIN_VALIDATION_CASES
            if enough and has_sequences(log, split.is_training):
                return split
    split = leave_one_out_split(log, keep=2)
    if has_sequences(log, split.is_training):
        return split
    return Split("none", np.ones(len(log), bool), np.empty((0, 2), np.int64))
