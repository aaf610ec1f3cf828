"""The test cases that every seed is scored on, and what training knew of their users and items."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from nextpick.config.rules import SeenMode, SiteRules
from nextpick.data.arrays import Array, Bools, Ints, Rows
from nextpick.data.dataset import Dataset
from nextpick_training.common.splits import HeldOutCase, Split

ABLATION_CASES = 3000
"""The most cases that ablations are scored on, since each ablation serves every case again."""
HEAD_SHARE = 0.2
"""The head is this share of the items with training events. The rest are the long tail."""


@dataclass(frozen=True)
class Holdout:
    """The test set of an evaluation, with statistics of the training part that goes with it.

    Users and items are rows of `data`, which holds all positive events, including the test events.
    """

    data: Dataset
    split: Split
    cases: list[HeldOutCase]
    seen: SeenMode
    seed: int
    rules: SiteRules = field(default_factory=SiteRules)

    @property
    def is_replay(self) -> bool:
        """Whether every case counts equally, and the simple rivals are scored too."""
        return self.split.name == "replay"

    def user_weights(self, target_mask: Bools | None = None) -> Ints | None:
        """Return how much each user with a marked target counts, or None if all count equally.

        In a replay that is their number of cases, which makes a mean over users one over cases.
        """
        if not self.is_replay:
            return None
        cases = self.target_cases if target_mask is None else self.target_cases[target_mask]
        return np.unique(self.case_users[np.unique(cases)], return_counts=True)[1]

    @cached_property
    def training_dataset(self) -> Dataset:
        """What the models are trained on: every event, of any kind, before the test events."""
        timeline = self.split.resolve_timeline(self.data)
        return timeline.training_part(self.split.is_training)

    @cached_property
    def case_users(self) -> Ints:
        """[cases]: the user of each case."""
        return np.array([case.user for case in self.cases], np.int64)

    @cached_property
    def user_count(self) -> int:
        """How many users have at least one test case."""
        return len(np.unique(self.case_users))

    @cached_property
    def targets(self) -> Rows:
        """[targets]: the target items of all cases, concatenated in the order of the cases."""
        return np.concatenate([case.targets for case in self.cases])

    @cached_property
    def target_cases(self) -> Ints:
        """[targets]: the index of the case that each target belongs to."""
        target_counts = [len(case.targets) for case in self.cases]
        return np.repeat(np.arange(len(self.cases)), target_counts)

    @cached_property
    def user_event_counts(self) -> Ints:
        """[users]: how many training events each user has."""
        log = self.data.events
        return np.bincount(log.users[self.split.is_training], minlength=log.user_count)

    @cached_property
    def item_event_counts(self) -> Ints:
        """[items]: how many training events each item has."""
        log = self.data.events
        return np.bincount(log.items[self.split.is_training], minlength=len(self.data.items))

    @cached_property
    def popularity_quantile(self) -> Array:
        """[items]: the share of the items with training events that are more popular than each."""
        counts = np.sort(self.item_event_counts[self.item_event_counts > 0])
        more_popular = len(counts) - np.searchsorted(counts, self.item_event_counts, side="right")
        return np.asarray(more_popular / len(counts))

    @cached_property
    def is_in_catalogue(self) -> Bools:
        """[items]: marks those known at training, by their events or from the items file."""
        is_known = self.item_event_counts > 0
        listed_rows = np.flatnonzero(self.data.listed_items).astype(np.int32)
        catalogue = self.split.resolve_timeline(self.data).catalogue
        is_known[catalogue.representatives(listed_rows)] = True
        return is_known

    @cached_property
    def catalogue_size(self) -> int:
        """How many items were known at training."""
        return int(self.is_in_catalogue.sum())

    @cached_property
    def is_ablation_case(self) -> Bools:
        """[cases]: marks the cases that ablations are scored on, all those of a sample of users."""
        users, case_counts = np.unique(self.case_users, return_counts=True)
        order = np.random.default_rng(self.seed).permutation(len(users))
        is_within_limit = np.cumsum(case_counts[order]) <= ABLATION_CASES
        sampled_users = users[order][is_within_limit]
        return np.isin(self.case_users, sampled_users)
