"""The test questions of `/similar` and of short histories: given some items, find the others."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from nextpick.catalogue.mask import ItemMask
from nextpick.data.arrays import Bools, Ints, Rows
from nextpick.data.events import NO_TIME
from nextpick.data.ids import UNKNOWN
from nextpick.recall.context import Batch, RecallContext, split_into_batches
from nextpick.recommender.short_history import MAX_SHORT_HISTORY
from nextpick_training.common.splits import MIN_VALIDATION_CASES, HeldOutCase
from nextpick_training.sampling.groups import ItemGroups

GIVEN_COUNTS = (1, 1, 2, 2, 3, MAX_SHORT_HISTORY)
"""A case gives one of these numbers of items, as a product page or a basket would."""

MAX_CASE_LINES = 30
"""Almost any popular item is in a longer order, so it says little about the given ones."""

MAX_CASES_PER_GROUP = 4


@dataclass(frozen=True, slots=True, kw_only=True)
class SimilarCase(HeldOutCase):
    """A group whose `targets` are to be found from its `given` items."""

    given: Rows
    excluded: Rows
    """The items that may not be listed: the given ones, and any that were not held out."""


def sample_similar_cases(
    groups: ItemGroups, is_held_out: Bools, seed: int, max_cases: int
) -> list[SimilarCase]:
    """Draw cases from the groups that have held-out events. The mask is [events].

    Every group is used once before any is used again with other given items. There are no cases if
    too few groups have any, since a choice or a score would then be chance.
    """
    is_held_out_line = is_held_out[groups.events]
    usable = _find_usable_groups(groups, is_held_out_line, min_lines=2)
    if len(usable) < MIN_VALIDATION_CASES:
        return []

    rng = np.random.default_rng(seed)
    shuffled = rng.permutation(usable)
    rounds = [shuffled[groups.sizes[shuffled] > used] for used in range(MAX_CASES_PER_GROUP)]
    cases = []
    for group in np.concatenate(rounds)[:max_cases].tolist():
        lines = rng.permutation(np.arange(groups.offsets[group], groups.offsets[group + 1]))
        # A held-out line goes last, so that there is always a target.
        lines = np.roll(lines, -1 - is_held_out_line[lines].argmax())
        given_count = min(rng.choice(GIVEN_COUNTS), len(lines) - 1)
        is_target = is_held_out_line[lines] & (np.arange(len(lines)) >= given_count)
        items = groups.items[lines]
        start = int(groups.events[lines[-1]])
        case = SimilarCase(
            user=int(groups.log.users[start]),
            start=start,
            targets=items[is_target],
            given=items[:given_count],
            excluded=items[~is_target],
        )
        cases.append(case)
    return cases


def sample_cut_cases(
    groups: ItemGroups, is_held_out: Bools, length: int, seed: int, max_cases: int
) -> list[SimilarCase]:
    """Draw cases that give `length` lines in a row, and whose targets are all the lines after them.

    They are a group's earliest lines after which only held-out ones come. The mask is [events].
    """
    is_held_out_line = is_held_out[groups.events]
    usable = _find_usable_groups(groups, is_held_out_line, min_lines=length + 1)
    if len(usable) < MIN_VALIDATION_CASES:
        return []

    cases = []
    for group in np.random.default_rng(seed).permutation(usable)[:max_cases].tolist():
        lines = slice(groups.offsets[group], groups.offsets[group + 1])
        # A user's held-out events are their last, so a group's are too.
        cut = max(length, int(is_held_out_line[lines].argmax()))
        items = groups.items[lines]
        start = int(groups.events[lines][cut])
        case = SimilarCase(
            user=int(groups.log.users[start]),
            start=start,
            targets=items[cut:],
            given=items[cut - length : cut],
            excluded=items[:cut],
        )
        cases.append(case)
    return cases


def build_similar_batches(
    cases: Sequence[SimilarCase], item_count: int
) -> Iterator[tuple[Sequence[SimilarCase], Batch]]:
    """Yield some cases at a time, with the requests that `/similar` would make of the paths."""
    for batch_cases in split_into_batches(cases):
        contexts = [
            RecallContext(UNKNOWN, case.given, np.full(len(case.given), NO_TIME), is_basket=True)
            for case in batch_cases
        ]
        masks = [ItemMask.all_except(item_count, case.excluded) for case in batch_cases]
        yield batch_cases, Batch(contexts, masks)


def _find_usable_groups(groups: ItemGroups, is_held_out_line: Bools, min_lines: int) -> Ints:
    """Return the groups that have a held-out line, and are neither too short nor too long."""
    has_held_out = np.bincount(groups.line_groups[is_held_out_line], minlength=len(groups)) > 0
    has_usable_size = (groups.sizes >= min_lines) & (groups.sizes <= MAX_CASE_LINES)
    return np.flatnonzero(has_held_out & has_usable_size)
