"""Scores the draft and the live version on held-out events that neither was tuned on.

Under a split by time the measure is the replay's: a mean over cases, first visits included. No user
has more than MAX_CASES_PER_USER cases, so a very busy one cannot decide the result.
"""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from nextpick.catalogue.mask import ItemMask
from nextpick.config.rules import SeenMode
from nextpick.data.arrays import Array, Bools, Ints, load_array, save_arrays, stack_padded
from nextpick.data.dataset import Dataset
from nextpick.data.events import EventLog
from nextpick.recommender.state import ServingState
from nextpick.registry.metadata import ScoreComparison
from nextpick.registry.version import Version
from nextpick.stages.workspace import Workspace
from nextpick_training.common.metrics import K, build_hit_matrix, ndcg
from nextpick_training.common.splits import (
    MAX_VALIDATION_CASES,
    MIN_VALIDATION_CASES,
    HeldOutCase,
    Split,
)
from nextpick_training.evaluation.intervals import INTERVAL_QUANTILES, bootstrap_means
from nextpick_training.evaluation.later_items import state_with_later_items
from nextpick_training.evaluation.scorer import VersionScorer

MIN_GATE_USERS = 200
MAX_GATE_USERS = 2000
MAX_CASES_PER_USER = 3
MAX_GATE_CASES = 3000

OVERLAP_CASES = 128
"""How many lists are saved before the draft catches up, to see how much that changes them."""
OVERLAP_DEPTH = 100
"""A saved item counts as kept if it is still within this many positions of the top."""
MIN_SCORE = 1e-9
"""The floor for a score that is divided by."""


@dataclass(frozen=True)
class GateCases:
    """The held-out cases that are set aside for comparing the draft with the live version."""

    cases: list[HeldOutCase]
    skip_reason: str = ""
    """Why there are no cases, in words for the user."""

    def remove_from(
        self, validation: dict[SeenMode, list[HeldOutCase]]
    ) -> dict[SeenMode, list[HeldOutCase]]:
        """Return the validation cases without the gate's, so that nothing is tuned on those."""
        reserved_starts = {case.start for case in self.cases}
        remaining = {}
        for seen, cases in validation.items():
            remaining[seen] = [case for case in cases if case.start not in reserved_starts]
        return remaining


def reserve_gate_cases(
    log: EventLog,
    split: Split,
    fresh: Bools,
    validation: list[HeldOutCase],
    seen: SeenMode,
    seed: int,
) -> GateCases:
    """Set aside cases for the gate, from the held-out events that the live version lacks.

    `fresh` marks those events. About half of the users with such cases each give half of theirs.
    """
    fresh_split = replace(split, baskets=_find_fresh_baskets(log, split, fresh))
    cases_by_user = defaultdict[int, list[HeldOutCase]](list)
    for case in fresh_split.sample_cases(log, seen, seed, MAX_VALIDATION_CASES):
        cases_by_user[case.user].append(case)
    if len(cases_by_user) < MIN_GATE_USERS:
        reason = (
            f"{len(cases_by_user):,} users have held-out cases that the live version lacks, "
            f"and a comparison needs {MIN_GATE_USERS}"
        )
        return GateCases([], skip_reason=reason)

    reserved = GateCases(_choose_cases(list(cases_by_user.values())))
    left_for_tuning = reserved.remove_from({seen: validation})[seen]
    if len(left_for_tuning) < MIN_VALIDATION_CASES:
        return GateCases([], skip_reason="it would have left no held-out events to tune on")
    return reserved


def _find_fresh_baskets(log: EventLog, split: Split, fresh: Bools) -> Ints:
    """Return the [baskets, 2] held-out baskets that are entirely fresh.

    A user's first basket counts only under a split by time, where it has a moment to be judged at.
    """
    starts, ends = split.baskets.T
    stale_events_before = np.append(0, np.cumsum(~fresh))
    is_all_fresh = stale_events_before[starts] == stale_events_before[ends]
    is_predictable = (log.positions[starts] > 0) | split.is_by_time
    return np.asarray(split.baskets[is_all_fresh & is_predictable])


def _choose_cases(cases_per_user: list[list[HeldOutCase]]) -> list[HeldOutCase]:
    """Take every chosen user's first case, then their second and so on, up to the limits."""
    user_count = min(max(len(cases_per_user) // 2, MIN_GATE_USERS), MAX_GATE_USERS)
    chosen = []
    for index in range(MAX_CASES_PER_USER):
        for user_cases in cases_per_user[:user_count]:
            quota = max(len(user_cases) // 2, 1)
            if index < quota:
                chosen.append(user_cases[index])
    return chosen[:MAX_GATE_CASES]


class VersionComparer:
    """Compares a workspace's draft with the live version, and with itself before catching up."""

    def __init__(self, workspace: Workspace, data: Dataset, split: Split) -> None:
        self._workspace = workspace
        self._data = data
        self._split = split
        draft = Version.open(workspace.draft.root)
        self._draft_state = ServingState.from_version(draft, workspace.plan.settings)
        self._draft_scorer = self._build_scorer(self._draft_state)

    def compare(self, cases: list[HeldOutCase]) -> ScoreComparison:
        """Score both versions on the same cases, and return what `compare_scores` gives."""
        live_scorer = self._build_scorer(self._load_live_state())
        draft_scores = _ndcg_by_user(self._draft_scorer, cases)
        live_scores = _ndcg_by_user(live_scorer, cases)
        scores = np.column_stack([draft_scores, live_scores])
        weights = None
        if self._split.is_by_time:
            _, weights = np.unique([case.user for case in cases], return_counts=True)
        return compare_scores(scores, self._workspace.plan.settings.seed, weights)

    def save_lists(self, cases: list[HeldOutCase]) -> None:
        """Save some of the draft's lists in the workspace, for `measure_overlap` to read later."""
        lists = self._draft_scorer.recommend(cases[:OVERLAP_CASES], K, self._trained_item_mask())
        save_arrays(self._workspace.baseline, lists=stack_padded(lists))

    def measure_overlap(self, cases: list[HeldOutCase]) -> float:
        """Return the share of the saved lists' items that the draft still ranks near the top."""
        saved_lists = load_array(self._workspace.baseline, "lists")
        new_lists = self._draft_scorer.recommend(
            cases[:OVERLAP_CASES], OVERLAP_DEPTH, self._trained_item_mask()
        )
        kept_count = sum(
            np.isin(saved, new).sum() for saved, new in zip(saved_lists, new_lists, strict=True)
        )
        saved_count = (saved_lists >= 0).sum()
        if not saved_count:
            return 1.0
        return round(float(kept_count / saved_count), 3)

    def _trained_item_mask(self) -> ItemMask:
        """Return a mask of the items that have training events.

        The overlap counts only these, since items that first appear in the held-out events may
        rightly push all others aside.
        """
        training_items = self._data.events.items[self._split.is_training]
        event_counts = np.bincount(training_items, minlength=len(self._data.items))
        return ItemMask.from_bools(event_counts > 0, keep_rows_if_few=False)

    def _load_live_state(self) -> ServingState:
        """Load the live version with the draft's catalogue, as it would serve after a rollback.

        Otherwise it would score with items that have been hidden since, and the draft could not.
        """
        settings = self._workspace.plan.settings
        version = Version.open(self._workspace.baseline / "version")
        draft_items = self._draft_state.version.data.item_snapshot
        draft_texts = self._draft_state.version.text_vectors
        return state_with_later_items(version, settings, draft_items, draft_texts)

    def _build_scorer(self, state: ServingState) -> VersionScorer:
        return VersionScorer(state, self._data, self._split, self._workspace.plan.settings.seen)


def compare_scores(scores: Array, seed: int, weights: Array | None = None) -> ScoreComparison:
    """Return both mean scores, and the candidate's relative change with its 95% interval.

    `scores` is [users, 2]: each user's NDCG under the candidate and under the live version. The
    bootstrap is paired, so a resample has the same users on both sides. `weights` [users] says how
    much each user counts. Without it, all count equally.
    """
    candidate, live = np.average(scores, axis=0, weights=weights)
    resampled_candidate, resampled_live = bootstrap_means(scores, seed, weights).T
    changes = (resampled_candidate - resampled_live) / resampled_live.clip(min=MIN_SCORE)
    return ScoreComparison(
        users=len(scores),
        candidate=round(float(candidate), 5),
        live=round(float(live), 5),
        change=round(float((candidate - live) / max(live, MIN_SCORE)), 4),
        interval=np.quantile(changes, INTERVAL_QUANTILES).round(4).tolist(),
    )


def _ndcg_by_user(scorer: VersionScorer, cases: list[HeldOutCase]) -> Array:
    """Return [users]: each user's mean NDCG over their cases."""
    targets = [case.targets for case in cases]
    target_counts = np.array([len(case.targets) for case in cases])
    hits = build_hit_matrix(scorer.recommend(cases, K), targets)
    case_scores = ndcg(hits, target_counts)
    _, user_of_case = np.unique([case.user for case in cases], return_inverse=True)
    return np.asarray(np.bincount(user_of_case, case_scores) / np.bincount(user_of_case))
