"""The live version, and how a run's events compare with those that it holds."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nextpick.data.arrays import Bools, Ints, save_arrays
from nextpick.data.dataset import Dataset
from nextpick.data.events import DAY
from nextpick.data.ids import UNKNOWN, IdMap
from nextpick.data.time_span import data_end
from nextpick.errors import InputError
from nextpick.registry.layout import VersionLayout, Watermark
from nextpick.registry.locks import VersionLock
from nextpick.registry.overview import served_ndcg
from nextpick.registry.registry import Registry
from nextpick.stages.inputs import TrainingInput
from nextpick.stages.workspace import Workspace
from nextpick.users.identity import IdentityChange, IdentityLog
from nextpick.util.console import warn
from nextpick_training.common.interactions import first_interactions
from nextpick_training.promotion.coverage import ExportPeriod, SnapshotCoverage, is_from_file
from nextpick_training.promotion.streak import RefusalStreak, RunEvidence, beats_popular
from nextpick_training.promotion.surges import (
    DataSurge,
    is_surge_undone,
    load_surges,
    update_surges,
)
from nextpick_training.promotion.verdict import (
    MAX_MISSING_PAIR_SHARE,
    GateFindings,
    build_verdict,
    find_data_problems,
    find_refusal_reasons,
    has_shrunk,
    is_thinned,
)


@dataclass(frozen=True)
class PublishedSnapshot:
    """A published version's events and facts."""

    lock: VersionLock
    metadata: dict[str, Any]

    @cached_property
    def data(self) -> Dataset:
        return Dataset.load(VersionLayout(self.lock.folder).data)

    def later_identity_changes(self, identity_log: IdentityLog) -> list[IdentityChange]:
        """The merges and erasures that it does not reflect."""
        since = Watermark.load(VersionLayout(self.lock.folder).watermark).position
        return [
            move for own in identity_log.changes_by_user.values() for move in own if move[0] > since
        ]

    def measure_coverage(self, training_input: TrainingInput) -> SnapshotCoverage:
        departed = [move[1] for move in self.later_identity_changes(training_input.identity_log)]
        return SnapshotCoverage(self.data, training_input.data, departed)


@dataclass(frozen=True)
class GateBaseline:
    """What the gate compares a run with."""

    live: PublishedSnapshot
    surges: list[DataSurge]
    last_refused: PublishedSnapshot | None
    """The run before this one, if the gate refused it."""

    @classmethod
    def from_registry(cls, registry: Registry) -> "GateBaseline | None":
        """A damaged live version gives way, as in the workers, to one that was live before."""
        state = registry.pointer()
        for name in (state.live, *reversed(state.earlier)):
            try:
                if name in registry.version_names():
                    live = PublishedSnapshot(
                        registry.lock_version(name), registry.manifest(name).facts
                    )
                    return cls(live, load_surges(registry, live.metadata), _last_refused(registry))
            except InputError as error:
                warn(f"The gate cannot compare with {name}: {error}")
        return None

    def prepare(self, workspace: Workspace, training_input: TrainingInput) -> GateFindings:
        """Leave what the stages need in the workspace, and give what the data alone shows."""
        live = self.live
        heirs = [move[2] for move in live.later_identity_changes(training_input.identity_log)]
        workspace.baseline.mkdir()
        (workspace.baseline / "version").symlink_to(live.lock.folder)
        save_arrays(
            workspace.baseline,
            fresh=BaselinePairs(live.data, heirs).mark_new_events(training_input.training_data),
        )

        events = training_input.data.events
        coverage = live.measure_coverage(training_input)
        was_sound = not live.metadata.get("gate", {}).get("reasons")
        surges = update_surges(self.surges, live.data.events, events, coverage, was_sound)
        workspace.record_metadata(surges=[each.model_dump() for each in surges])
        findings = {
            "against": live.lock.folder.name,
            "events": {
                "candidate": len(training_input.training_data.events),
                "live": live.metadata["data"]["events"],
            },
            "live_validation": served_ndcg(live.metadata["validation"]),
            **coverage.findings(),
        }
        if find_data_problems(findings):
            if is_surge_undone(self.surges, events, coverage):
                findings["explained_by"] = "the removal of users who came in a surge"
            elif not has_shrunk(findings) and coverage.lacks_only_early_rows():
                findings["explained_by"] = "a window that has moved on"
        return findings

    def decide_verdict(
        self, facts: dict[str, Any], training_input: TrainingInput, force: bool
    ) -> GateFindings:
        """Judge a finished draft by its `facts`, and by the refused runs before it."""
        run = self._evidence(facts, training_input)
        findings = facts["gate"] | {"beats_popular": run.beats_popular}
        if self.last_refused is not None:
            findings["follows_bad_export"] = bool(
                find_data_problems(self.last_refused.metadata["gate"])
            )
        if not find_refusal_reasons(findings):
            return build_verdict(findings, force)
        streak = self._streak(run, training_input, has_shrunk(findings))
        findings["streak"] = streak.model_dump(mode="json")
        return build_verdict(findings, force, is_lasting=streak.is_lasting_change(run))

    def _evidence(self, facts: dict[str, Any], training_input: TrainingInput) -> RunEvidence:
        findings = facts["gate"]
        log = training_input.data.events
        if has_shrunk(findings):
            # Live events must not make the same truncated file look as if it moved on.
            period = ExportPeriod.from_log(log)
            end = None if period is None else period.end
        else:
            end = data_end(log) if log.has_times else None
        own_scores = {
            "candidate": served_ndcg(facts["validation"]),
            "live": findings["live_validation"],
        }
        scores = findings.get("comparison", own_scores)
        return RunEvidence(
            end=end,
            is_thinned=is_thinned(findings),
            beats_popular=beats_popular(facts["validation"], self.live.metadata["validation"]),
            score=scores["candidate"],
            live_score=scores["live"],
        )

    def _streak(
        self, run: RunEvidence, training_input: TrainingInput, is_smaller: bool
    ) -> RefusalStreak:
        if self.last_refused is None or "streak" not in self.last_refused.metadata["gate"]:
            return RefusalStreak.from_first_run(run)
        coverage = self.last_refused.measure_coverage(training_input)
        findings = coverage.findings()
        # A mended export holds all that a truncated one did, but is no more of the same.
        has_grown = (findings["size_in_period"] or 1) > 1 / (1 - MAX_MISSING_PAIR_SHARE)
        # Some sound exports never agree, as when each one has its own pseudonyms for users.
        is_proven = run.score is not None and run.beats_popular and not is_smaller
        if has_grown or (find_data_problems(findings) and not is_proven):
            return RefusalStreak.from_first_run(run)
        log = training_input.data.events
        counted = is_from_file(log) if is_smaller else np.ones(len(log), bool)
        streak = RefusalStreak.model_validate(self.last_refused.metadata["gate"]["streak"])
        return streak.with_run(run, coverage.share_of_new_rows(counted))


def _last_refused(registry: Registry) -> PublishedSnapshot | None:
    manifest = registry.last_refused_manifest()
    if manifest is None:
        return None
    try:
        return PublishedSnapshot(registry.lock_version(manifest.version), manifest.facts)
    except InputError as error:
        warn(f"The gate cannot compare with the run that it refused last: {error}")
        return None


@dataclass(frozen=True)
class BaselinePairs:
    """The user-item pairs of a snapshot, and the users into whom others were merged since."""

    data: Dataset
    merge_targets: list[int | None]

    def mark_new_events(self, new: Dataset) -> Bools:
        """For each new event, whether the snapshot surely does not hold it.

        A pair that it knows must have come again a day later, as exports can shift time zones.
        """
        pairs, latest = self._pairs
        keys = self._keys_of(new)
        places = pairs.searchsorted(keys).clip(max=len(pairs) - 1)
        again = ~first_interactions(new.events) & (new.events.times > latest[places] + DAY)
        inherited = np.isin(new.events.users, _rows(new.users.ids, self.merge_targets))
        return np.asarray(((pairs[places] != keys) | again) & ~inherited)

    @cached_property
    def _keys(self) -> Ints:
        return _key(self.data.events.users, self.data.events.items)

    @cached_property
    def _pairs(self) -> tuple[Ints, Ints]:
        """Sorted, with each one's latest time. The last stands for no pair."""
        pairs, places = np.unique(self._keys[::-1], return_index=True)
        times = self.data.events.times[::-1][places]
        return np.append(pairs, np.iinfo(np.int64).max), np.append(times, 0)

    def _keys_of(self, new: Dataset) -> Ints:
        """Negative for an unknown user or item."""
        users = self.data.users.ids.rows(new.users.ids)[new.events.users]
        return _key(users, self.data.items.ids.rows(new.items.ids)[new.events.items])


def _key(users: Any, items: Any) -> Ints:
    return np.asarray(users.astype(np.int64) << 32 | items)


def _rows(users: IdMap, hashes: list[int | None]) -> list[int]:
    return [UNKNOWN if each is None else users.row_of_hash(each) for each in hashes]
