"""Splitting an event log into events to learn from and events that are held out to be predicted.

A *basket* is a run of one user's held-out events that are predicted together: those at one time in
a temporal or last-basket split, and a single event in the others. A *case* is a basket as a test
question: the user's history before it, and the target items in it.

Splits are cut from a log of positive events. `EventTimeline` adds the dislikes and returns.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from nextpick.catalogue.mask import ItemMask
from nextpick.catalogue.parents import LearnedProducts
from nextpick.config.rules import SEEN_MODES, SeenMode, SiteRules
from nextpick.config.settings import SplitName
from nextpick.data.arrays import NO_ROWS, Array, Bools, Ints, Rows
from nextpick.data.dataset import Dataset
from nextpick.data.events import EventLog
from nextpick.data.segments import Segments
from nextpick.errors import InputError
from nextpick.recall.context import Batch, RecallContext
from nextpick.recommender.history import UserHistory
from nextpick_training.common.baskets import find_baskets, has_basket_numbers, is_last_basket
from nextpick_training.common.interactions import first_interactions
from nextpick_training.common.timeline import EventTimeline

TRAINING_SHARE = 0.9
"""The share of the events that a temporal split aims to learn from."""
MIN_TRAINING_SHARE = 0.5

BUSY_USER_LOG_PARTS = 100
BUSY_USER_MEDIAN_MULTIPLE = 10
"""In placing a temporal cut, a user counts for at most the greater of a hundredth of the log and
ten median users."""

SAMPLED_TRAINING_SHARE = 0.8
SAMPLED_NEGATIVES = 99

MAX_BASKETS_PER_USER = 20
MAX_REPLAY_CASES = 4000
"""A replay serves its cases one at a time, so it scores a sample of this many."""
MAX_VALIDATION_CASES = 30_000
MIN_VALIDATION_CASES = 30
"""With fewer validation cases any choice would be chance, so the defaults are kept."""
MAX_LIVE_CASES = 20_000
MIN_LIVE_CASES = 1000
"""A live pipeline's ranker has about a hundred features, which fewer cases cannot teach it."""


@dataclass(frozen=True, slots=True)
class HeldOutCase:
    """One test question: given the user's events before `start`, which items come next?"""

    user: int
    start: int
    """The index, in the log of positives, of the basket's first event."""
    targets: Rows
    candidates: Rows | None = None
    """The only items that may be listed, under the sampled protocol."""
    timeline: EventTimeline | None = field(default=None, repr=False)
    """The timeline of the split that this case came from."""

    @property
    def is_temporal(self) -> bool:
        """Whether it comes from a split by time, so that all earlier events may be replayed."""
        return self.timeline is not None and self.timeline.by_time

    def user_history(self, log: EventLog) -> UserHistory:
        """Return the user's history as it was just before the basket."""
        if self.timeline is not None:
            return self.timeline.user_history(self.start)
        earlier = slice(int(log.offsets[self.user]), self.start)
        weights = log.weights[earlier] if "weights" in log.extras else None
        context = RecallContext(self.user, log.items[earlier], log.times[earlier], weights)
        return UserHistory(context, seen=context.items, disliked=NO_ROWS)

    def context(self, log: EventLog) -> RecallContext:
        """Return the part of the user's history that the recall paths read."""
        return self.user_history(log).context

    def build_mask(self, items: int, user_history: UserHistory, seen: SeenMode) -> ItemMask:
        """Return which of the catalogue's `items` rows may be listed for this case."""
        if self.candidates is not None:
            return ItemMask.from_rows(items, self.candidates)
        return ItemMask.all_except(items, excluded_items(user_history, seen))


@dataclass(frozen=True)
class Split:
    """A division of a log of positives into training events and held-out baskets."""

    name: str
    """A `SplitName`, or "none" if nothing is held out."""
    is_training: Bools
    """[events]: whether each event is in the training part."""
    baskets: Ints
    """[baskets, 2]: the indices of the events at which each basket starts and ends."""
    timeline: EventTimeline | None = None
    """Without one, the log holds every event, and each is a positive that stays seen."""

    @property
    def is_by_time(self) -> bool:
        """Whether all the held-out events come after all the training events."""
        return self.name in ("temporal", "replay")

    def with_timeline(
        self,
        data: Dataset,
        rules: SiteRules,
        segments: Segments | None = None,
        products: LearnedProducts | None = None,
    ) -> "Split":
        """Return this split with a timeline of all the events of `data`, read under `rules`."""
        timeline = EventTimeline(
            data, rules, by_time=self.is_by_time, segments=segments, products=products
        )
        return replace(self, timeline=timeline)

    def resolve_timeline(self, data: Dataset) -> EventTimeline:
        """Return this split's timeline, or else build one from the data that it was cut from."""
        return self.timeline or EventTimeline(data, SiteRules(), by_time=self.is_by_time)

    def cut_time(self, log: EventLog) -> int:
        """Return the time of the last training event."""
        return int(log.times[self.is_training].max())

    @property
    def seen_expires(self) -> bool:
        """Whether an item in a history can stop counting as seen."""
        return self.timeline is not None and self.timeline.seen_expires

    def sample_cases(
        self, log: EventLog, seen: SeenMode, seed: int, max_cases: int | None = None
    ) -> list[HeldOutCase]:
        """Turn the baskets into cases, in a seeded random order and up to an optional number.

        Only a sample of a heavy user's baskets is used, except in a replay. An item that the user's
        earlier events would keep out of the list is not a target.
        """
        max_per_user = len(log) if self.name == "replay" else MAX_BASKETS_PER_USER
        may_be_target = np.ones(len(log), bool)
        if seen == "hide" and not self.seen_expires:
            may_be_target = first_interactions(log)

        cases_by_user = np.zeros(log.user_count, np.int64)
        cases: list[HeldOutCase] = []
        for start, end in np.random.default_rng(seed).permutation(self.baskets):
            if len(cases) == max_cases:
                break
            user = int(log.users[start])
            if cases_by_user[user] == max_per_user or not may_be_target[start:end].any():
                continue
            targets = np.unique(log.items[start:end][may_be_target[start:end]])
            targets = self._drop_excluded(targets, start, end, seen)
            if len(targets):
                cases_by_user[user] += 1
                cases.append(HeldOutCase(user, int(start), targets, timeline=self.timeline))

        if self.name == "sampled":
            return _with_sampled_negatives(cases, log, self.is_training, seed)
        return cases

    def _drop_excluded(self, targets: Rows, start: int, end: int, seen: SeenMode) -> Rows:
        """Drop the targets of a basket that the timeline says could not have been listed."""
        if self.timeline is None or self.timeline.is_first_interaction[start:end].all():
            return targets
        excluded = excluded_items(self.timeline.user_history(start), seen)
        if not len(excluded):
            return targets
        return targets[~np.isin(targets, excluded)]


# Making a split


def split_for_testing(log: EventLog, name: SplitName | None) -> Split:
    """Return the named split. The default is temporal, if the log has times on one clock."""
    if _wants_last_baskets(log, name):
        return last_basket_split(log)
    if name is None:
        name = "temporal" if log.has_times else "leave-one-out"
    if name == "leave-one-out":
        return leave_one_out_split(log)
    if name == "sampled":
        return sampled_split(log)
    if name == "replay":
        return replay_split(temporal_split(log).is_training)
    return temporal_split(log)


def validation_split(log: EventLog, name: SplitName | None) -> Split:
    """Return the split on which training validates.

    The default is last-basket for numbered baskets, and otherwise temporal, if that leaves enough
    to predict. A split that would leave no sequence to learn from falls back to leave-one-out, and
    that to holding nothing out.
    """
    preferred = _preferred_validation_split(log, name)
    if preferred is not None and has_sequences(log, preferred.is_training):
        return preferred
    fallback = leave_one_out_split(log, keep=2)
    if has_sequences(log, fallback.is_training):
        return fallback
    return Split("none", is_training=np.ones(len(log), bool), baskets=np.empty((0, 2), np.int64))


def leave_one_out_split(log: EventLog, keep: int = 1) -> Split:
    """Hold out the last event of each user who still has `keep` events without it."""
    last_events = log.offsets[1:][log.lengths > keep] - 1
    is_training = np.ones(len(log), bool)
    is_training[last_events] = False
    return Split("leave-one-out", is_training, np.column_stack((last_events, last_events + 1)))


def last_basket_split(log: EventLog) -> Split:
    """Hold out the last basket of each user who has an earlier one."""
    baskets = find_baskets(log)
    starts, ends = baskets.T
    is_held_out = is_last_basket(log, baskets) & (log.positions[starts] > 0)
    return Split("last-basket", np.repeat(~is_held_out, ends - starts), baskets[is_held_out])


def temporal_split(log: EventLog) -> Split:
    """Hold out everything after one moment. A user's events at one time stay together."""
    if not log.has_times:
        raise InputError(
            "A temporal split needs times, and these events have none. "
            "Name their column with --time-col, or use --split leave-one-out."
        )
    distinct_times, time_indices = np.unique(log.times, return_inverse=True)
    events_by_time = np.bincount(time_indices, weights=_capped_event_weights(log))
    # The share of the events that a cut after each time, except the last, would learn from.
    training_shares = np.cumsum(events_by_time)[:-1] / events_by_time.sum()
    if not (training_shares >= MIN_TRAINING_SHARE).any():
        raise InputError(
            "Most events share the latest time, so there is no moment at which to cut them. "
            "Use --split leave-one-out."
        )
    cut_time = distinct_times[np.abs(training_shares - TRAINING_SHARE).argmin()]
    is_training = log.times <= cut_time
    baskets = find_baskets(log)
    return Split("temporal", is_training, baskets[~is_training[baskets[:, 0]]])


def replay_split(is_training: Bools) -> Split:
    """Make each event after a cut in time a case. Its history is what came strictly earlier."""
    played = np.flatnonzero(~is_training)
    return Split("replay", is_training, np.column_stack((played, played + 1)))


def sampled_split(log: EventLog) -> Split:
    """Hold out the end of each history, and predict its first item that occurs in training.

    The cases of this split rank their target among a few sampled negatives, not the catalogue.
    """
    # Rounding keeps a product that should be an integer from being truncated to the one below.
    training_lengths = (log.lengths * SAMPLED_TRAINING_SHARE).round(6).astype(np.int64)
    is_training = log.positions < training_lengths[log.users]
    has_trained_item = np.isin(log.items, log.items[is_training])
    has_trained_user = training_lengths[log.users] > 0
    predictable = np.flatnonzero(~is_training & has_trained_item & has_trained_user)
    _, first_of_each_user = np.unique(log.users[predictable], return_index=True)
    starts = predictable[first_of_each_user]
    return Split("sampled", is_training, np.column_stack((starts, starts + 1)))


def has_sequences(log: EventLog, mask: Bools) -> bool:
    """Return whether, among the marked events, some user goes from one item to another."""
    users = log.users[mask]
    items = log.items[mask]
    same_user = users[1:] == users[:-1]
    different_item = items[1:] != items[:-1]
    return bool((same_user & different_item).any())


# Using the cases


def sample_validation_cases(
    log: EventLog, split: Split, site_mode: SeenMode, seed: int
) -> dict[SeenMode, list[HeldOutCase]]:
    """Sample, for each seen mode, validation cases whose user has some history.

    If users hardly ever come back to an item, the modes cannot be told apart, and only the mode
    that the site uses gets cases.
    """
    cases_by_mode: dict[SeenMode, list[HeldOutCase]] = {}
    for seen in SEEN_MODES:
        cases = split.sample_cases(log, seen, seed, MAX_VALIDATION_CASES)
        cases_by_mode[seen] = [case for case in cases if log.positions[case.start] > 0]
    has_repeat = _baskets_containing(split, ~first_interactions(log))
    if has_repeat.sum() >= MIN_VALIDATION_CASES:
        return cases_by_mode
    return {site_mode: cases_by_mode[site_mode]}


def build_case_batch(
    cases: Sequence[HeldOutCase], user_histories: Sequence[UserHistory], items: int, seen: SeenMode
) -> Batch:
    """Return the cases as a batch of requests to a recall path, over a catalogue of `items`."""
    contexts = [user_history.context for user_history in user_histories]
    masks = [
        case.build_mask(items, user_history, seen)
        for case, user_history in zip(cases, user_histories, strict=True)
    ]
    return Batch(contexts, masks)


def excluded_items(user_history: UserHistory, seen: SeenMode) -> Rows:
    """Return the items that a user's earlier events keep out of their list."""
    if seen == "hide":
        return np.concatenate((user_history.seen, user_history.disliked))
    return user_history.disliked


def case_weights(cases: list[HeldOutCase]) -> Array:
    """Return [cases]: weights that average within each user first, and then over users."""
    users = [case.user for case in cases]
    _, user_indices, cases_by_user = np.unique(users, return_inverse=True, return_counts=True)
    user_count = len(cases_by_user)
    return np.asarray(1 / (cases_by_user[user_indices] * user_count))


# Helpers


def _wants_last_baskets(log: EventLog, name: SplitName | None) -> bool:
    return name == "last-basket" or (name is None and has_basket_numbers(log))


def _preferred_validation_split(log: EventLog, name: SplitName | None) -> Split | None:
    """Return the split to try before leave-one-out, if there is one."""
    if _wants_last_baskets(log, name):
        return last_basket_split(log)
    if name == "sampled":
        return sampled_split(log)
    if name in ("temporal", "replay"):
        return temporal_split(log)
    if name == "leave-one-out":
        return None
    try:
        split = temporal_split(log)
    except InputError:
        return None
    if _count_predictable_baskets(log, split) < MIN_VALIDATION_CASES:
        return None
    return split


def _count_predictable_baskets(log: EventLog, split: Split) -> int:
    """Count the baskets that follow some history and hold an item that is new to the user.

    Each user's count is capped, as it is in `Split.sample_cases`.
    """
    starts = split.baskets[:, 0]
    has_history = log.positions[starts] > 0
    has_new_item = _baskets_containing(split, first_interactions(log))
    baskets_by_user = np.bincount(log.users[starts[has_history & has_new_item]])
    return int(baskets_by_user.clip(max=MAX_BASKETS_PER_USER).sum())


def _baskets_containing(split: Split, is_marked: Bools) -> Bools:
    """Return [baskets]: whether each basket holds any of the marked events."""
    starts, ends = split.baskets.T
    marked_before = np.append(0, np.cumsum(is_marked))
    return np.asarray(marked_before[ends] > marked_before[starts])


def _capped_event_weights(log: EventLog) -> Array:
    """Weigh down the events of a very busy user, so that one bot cannot move the cut."""
    median_length = float(np.median(log.lengths[log.lengths > 0]))
    max_events = max(len(log) / BUSY_USER_LOG_PARTS, BUSY_USER_MEDIAN_MULTIPLE * median_length)
    return np.asarray(np.minimum(1, max_events / log.lengths[log.users]))


def _with_sampled_negatives(
    cases: list[HeldOutCase], log: EventLog, is_training: Bools, seed: int
) -> list[HeldOutCase]:
    """Limit each case to its targets and a sample of trained items that the user never touched."""
    rng = np.random.default_rng(seed)
    trained_items = np.unique(log.items[is_training])
    sampled_cases = []
    for case in cases:
        user_items = log.items[log.user_slice(case.user)]
        # Draw extra, so that enough are left when the user's items are taken out.
        draw_count = min(SAMPLED_NEGATIVES + len(user_items), len(trained_items))
        drawn = rng.choice(trained_items, draw_count, replace=False)
        negatives = drawn[~np.isin(drawn, user_items)][:SAMPLED_NEGATIVES]
        sampled_cases.append(replace(case, candidates=np.concatenate((case.targets, negatives))))
    return sampled_cases
