"""The test cases that every seed is scored on, and what training knew of their users and items."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from nextpick.config.rules import SeenMode, SiteRules
from nextpick.data.arrays import Array, Bools, Ints, Rows
from nextpick.data.dataset import Dataset
from nextpick_training.common.splits import HeldOutCase, Split

ABLATION_CASES = 3000
HEAD_SHARE = 0.2
"""The most popular fifth of the items with training events. The rest are the long tail."""


@dataclass(frozen=True)
class Holdout:
    """Users and items are rows of `data`, which holds all positives, the test events too."""

    data: Dataset
    split: Split
    cases: list[HeldOutCase]
    seen: SeenMode
    seed: int
    rules: SiteRules = field(default_factory=SiteRules)

    @cached_property
    def training_dataset(self) -> Dataset:
        """What the models are made from: every event, of any kind, before the test events."""
        return self.split.resolve_timeline(self.data).training_part(self.split.is_training)

    @cached_property
    def case_users(self) -> Ints:
        """The user of each case."""
        return np.array([case.user for case in self.cases], np.int64)

    @cached_property
    def user_count(self) -> int:
        return len(np.unique(self.case_users))

    @cached_property
    def targets(self) -> Rows:
        """Every case's targets, end to end."""
        return np.concatenate([case.targets for case in self.cases])

    @cached_property
    def target_cases(self) -> Ints:
        """The case of each target."""
        return np.repeat(np.arange(len(self.cases)), [len(case.targets) for case in self.cases])

    @cached_property
    def user_event_counts(self) -> Ints:
        """How many training events each user has."""
        log = self.data.events
        return np.bincount(log.users[self.split.is_training], minlength=log.user_count)

    @cached_property
    def item_event_counts(self) -> Ints:
        """How many training events each item has."""
        log = self.data.events
        return np.bincount(log.items[self.split.is_training], minlength=len(self.data.items))

    @cached_property
    def popularity_quantile(self) -> Array:
        """For each item, the share of those with training events that have more than it."""
        counts = np.sort(self.item_event_counts[self.item_event_counts > 0])
        return np.asarray(
            (len(counts) - np.searchsorted(counts, self.item_event_counts, side="right"))
            / len(counts)
        )

    @cached_property
    def catalogue_size(self) -> int:
        """How many items could be recommended: those with training events or in the items file."""
        return int(((self.item_event_counts > 0) | self.data.listed_items).sum())

    @cached_property
    def is_ablation_case(self) -> Bools:
        """Which cases the ablations are scored on: all those of a seeded sample of users."""
        users, counts = np.unique(self.case_users, return_counts=True)
        order = np.random.default_rng(self.seed).permutation(len(users))
        return np.isin(self.case_users, users[order][np.cumsum(counts[order]) <= ABLATION_CASES])
