"""The gate's entry point: loads the live version, and judges a training run against it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nextpick.data.arrays import Bools, Ints, save_arrays
from nextpick.data.dataset import Dataset
from nextpick.data.events import DAY
from nextpick.data.ids import UNKNOWN
from nextpick.data.time_span import data_end
from nextpick.errors import InputError
from nextpick.registry.layout import VersionLayout, Watermark
from nextpick.registry.locks import VersionLock
from nextpick.registry.metadata import ComparedCounts, GateFindings, RunMetadata
from nextpick.registry.registry import Registry
from nextpick.stages.inputs import TrainingInput
from nextpick.stages.workspace import Workspace
from nextpick.users.identity import IdentityLog
from nextpick.users.identity_table import IdentityChange
from nextpick.util.console import warn
from nextpick_training.common.interactions import first_interactions
from nextpick_training.promotion.coverage import (
    ExportPeriod,
    SnapshotCoverage,
    is_from_file,
    pair_keys,
)
from nextpick_training.promotion.streak import RefusalStreak, RunEvidence, beats_popular
from nextpick_training.promotion.surges import (
    DataSurge,
    is_surge_undone,
    load_surges,
    update_surges,
)
from nextpick_training.promotion.verdict import (
    MAX_MISSING_PAIR_SHARE,
    build_verdict,
    find_data_problems,
    find_refusal_reasons,
    has_shrunk,
    is_thinned,
)

MAX_GROWTH_IN_STREAK = 1 / (1 - MAX_MISSING_PAIR_SHARE)
"""A run continues a streak only if it has at most this many times the last refused run's pairs."""


@dataclass(frozen=True)
class PublishedSnapshot:
    """A published version's events and the metadata in its manifest."""

    lock: VersionLock
    metadata: RunMetadata

    @cached_property
    def data(self) -> Dataset:
        """The version's snapshot of the events, users and items."""
        return Dataset.load(VersionLayout(self.lock.folder).data)

    def later_identity_changes(self, identity_log: IdentityLog) -> list[IdentityChange]:
        """Return the merges and erasures that came after the snapshot was taken."""
        watermark = Watermark.load(VersionLayout(self.lock.folder).watermark)
        return identity_log.changes_after(watermark.position)

    def measure_coverage(self, training_input: TrainingInput) -> SnapshotCoverage:
        """Compare a run's events with this snapshot's, apart from those that are meant to be gone.

        Those are the events of users erased or merged since, and live events before the window.
        """
        changes = self.later_identity_changes(training_input.identity_log)
        departed_users = [change.user_hash for change in changes]
        expected, _ = self.data.without_live_events_before(training_input.watermark.window_start)
        return SnapshotCoverage(expected, training_input.data, departed_users)


@dataclass(frozen=True)
class GateBaseline:
    """What the gate compares a run with: the live version, and what earlier runs recorded.

    Call `prepare` before training, and `decide_verdict` after it.
    """

    live: PublishedSnapshot
    surges: list[DataSurge]
    last_refused: PublishedSnapshot | None
    """The run before this one, if the gate refused it."""

    @classmethod
    def from_registry(cls, registry: Registry) -> "GateBaseline | None":
        """Load the baseline, or return None if there is no version to compare with.

        If the live version is damaged, this falls back on one that was live before, as workers do.
        """
        pointer = registry.pointer()
        for name in (pointer.live, *reversed(pointer.earlier)):
            try:
                if name in registry.version_names():
                    lock = registry.lock_version(name)
                    live = PublishedSnapshot(lock, registry.manifest(name).metadata)
                    surges = load_surges(registry, live.metadata)
                    return cls(live, surges, _load_last_refused(registry))
            except InputError as error:
                warn(f"The gate cannot compare with {name}: {error}")
        return None

    def prepare(self, workspace: Workspace, training_input: TrainingInput) -> GateFindings:
        """Save what the gate's stages need, and return the findings that need no trained model."""
        self._save_for_stages(workspace, training_input)

        live = self.live
        events = training_input.data.events
        coverage = live.measure_coverage(training_input)
        live_was_sound = live.metadata.gate is None or not live.metadata.gate.reasons
        surges = update_surges(self.surges, live.data.events, events, coverage, live_was_sound)
        with workspace.edit_metadata() as metadata:
            metadata.surges = [surge.model_dump() for surge in surges]

        findings = coverage.findings()
        findings.against = live.lock.folder.name
        findings.events = ComparedCounts(
            candidate=len(training_input.training_data.events), live=live.metadata.data.events
        )
        findings.live_validation = live.metadata.validation.served_ndcg
        if find_data_problems(findings):
            if is_surge_undone(self.surges, events, coverage):
                findings.explained_by = "the removal of users who came in a surge"
            elif not has_shrunk(findings) and coverage.lacks_only_early_rows():
                findings.explained_by = "a window that has moved on"
        return findings

    def decide_verdict(
        self, metadata: RunMetadata, training_input: TrainingInput, force: bool
    ) -> GateFindings:
        """Decide on a finished draft from its run's metadata and the refused runs before it."""
        evidence = self._collect_evidence(metadata, training_input)
        findings = metadata.require_gate().model_copy()
        findings.beats_popular = evidence.beats_popular
        if self.last_refused is not None:
            earlier_problems = find_data_problems(self.last_refused.metadata.require_gate())
            findings.follows_bad_export = bool(earlier_problems)
        if not find_refusal_reasons(findings):
            return build_verdict(findings, force)

        streak = self._continue_streak(evidence, training_input, is_smaller=has_shrunk(findings))
        findings.streak = streak.model_dump(mode="json")
        return build_verdict(findings, force, is_lasting=streak.is_lasting_change(evidence))

    def _save_for_stages(self, workspace: Workspace, training_input: TrainingInput) -> None:
        """Link the live version into the workspace, and save which events are new to it."""
        changes = self.live.later_identity_changes(training_input.identity_log)
        merge_targets = [change.merge_target for change in changes]
        workspace.baseline.mkdir()
        (workspace.baseline / "version").symlink_to(self.live.lock.folder)
        live_pairs = BaselinePairs(self.live.data, merge_targets)
        is_fresh = live_pairs.mark_new_events(training_input.positives)
        save_arrays(workspace.baseline, fresh=is_fresh)

    def _collect_evidence(
        self, metadata: RunMetadata, training_input: TrainingInput
    ) -> RunEvidence:
        findings = metadata.require_gate()
        log = training_input.data.events
        if has_shrunk(findings):
            # Live events must not make the same truncated file look as if it moved on.
            period = ExportPeriod.from_log(log)
            end = None if period is None else period.end
        else:
            end = data_end(log) if log.has_times else None

        if findings.comparison is None:
            # Each version's score on its own validation events is the next best evidence.
            score = metadata.validation.served_ndcg
            live_score = findings.live_validation
        else:
            score = findings.comparison.candidate
            live_score = findings.comparison.live
        return RunEvidence(
            end=end,
            is_thinned=is_thinned(findings),
            beats_popular=beats_popular(metadata.validation, self.live.metadata.validation),
            score=score,
            live_score=live_score,
        )

    def _continue_streak(
        self, evidence: RunEvidence, training_input: TrainingInput, is_smaller: bool
    ) -> RefusalStreak:
        """Add this run to the last refused run's streak if their data agree, or start a new one.

        `is_smaller` says whether the run has far fewer user-item pairs than the live version.
        """
        if self.last_refused is None:
            return RefusalStreak.from_first_run(evidence)
        stored_streak = self.last_refused.metadata.require_gate().streak
        if stored_streak is None:
            return RefusalStreak.from_first_run(evidence)

        coverage = self.last_refused.measure_coverage(training_input)
        findings = coverage.findings()
        # A repaired export holds all that a truncated one did, but does not confirm it.
        has_grown = (findings.size_in_period or 1) > MAX_GROWTH_IN_STREAK
        # Some sound exports never agree, as when each one has its own pseudonyms for users.
        is_proven = evidence.score is not None and evidence.beats_popular and not is_smaller
        if has_grown or (find_data_problems(findings) and not is_proven):
            return RefusalStreak.from_first_run(evidence)

        log = training_input.data.events
        counted_events = is_from_file(log) if is_smaller else np.ones(len(log), bool)
        streak = RefusalStreak.model_validate(stored_streak)
        return streak.with_run(evidence, coverage.share_of_new_rows(counted_events))


@dataclass(frozen=True)
class BaselinePairs:
    """The user-item pairs of a snapshot, for telling which of a run's events are new to it."""

    data: Dataset
    merge_targets: list[int | None]
    """The hashes of the users into whom others were merged since. An erasure gives None."""

    def mark_new_events(self, new: Dataset) -> Bools:
        """Return, for each event of `new`, whether the snapshot certainly does not hold it.

        An event on a known pair is new only if it is a repeat that comes over a day after the
        snapshot's latest one, because exports can shift time zones. No event of a merge target is
        new, since the snapshot may hold it under another user.
        """
        known_keys, latest_times = self._latest_time_by_pair
        keys = self._snapshot_keys(new)
        positions = known_keys.searchsorted(keys).clip(max=len(known_keys) - 1)
        is_new_pair = known_keys[positions] != keys

        is_repeat = ~first_interactions(new.events)
        is_much_later = new.events.times > latest_times[positions] + DAY

        merge_target_rows = [
            UNKNOWN if user_hash is None else new.users.ids.row_of_hash(user_hash)
            for user_hash in self.merge_targets
        ]
        is_of_merge_target = np.isin(new.events.users, merge_target_rows)
        return np.asarray((is_new_pair | (is_repeat & is_much_later)) & ~is_of_merge_target)

    @cached_property
    def _latest_time_by_pair(self) -> tuple[Ints, Ints]:
        """The sorted pair keys and each pair's latest time. The last entry matches no pair."""
        log = self.data.events
        # Reversed, a pair's first occurrence is its latest event.
        keys, latest_events = np.unique(pair_keys(log.users, log.items)[::-1], return_index=True)
        times = log.times[::-1][latest_events]
        return np.append(keys, np.iinfo(np.int64).max), np.append(times, 0)

    def _snapshot_keys(self, new: Dataset) -> Ints:
        """Return each event's pair key in the snapshot's rows. An unknown ID makes it negative."""
        users = self.data.users.ids.rows(new.users.ids)[new.events.users]
        items = self.data.items.ids.rows(new.items.ids)[new.events.items]
        return pair_keys(users, items)


def _load_last_refused(registry: Registry) -> PublishedSnapshot | None:
    manifest = registry.last_refused_manifest()
    if manifest is None:
        return None
    try:
        return PublishedSnapshot(registry.lock_version(manifest.version), manifest.metadata)
    except InputError as error:
        warn(f"The gate cannot compare with the run that it refused last: {error}")
        return None
