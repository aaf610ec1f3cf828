"""The live version, and how a run's events compare with those that it holds."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nextpick.data.arrays import Bools, Ints, save_arrays
from nextpick.data.dataset import Dataset
from nextpick.data.events import DAY
from nextpick.data.ids import UNKNOWN, IdMap
from nextpick.data.span import data_end
from nextpick.errors import InputError
from nextpick.making.material import Material
from nextpick.making.workspace import Workspace
from nextpick.terminal import warn
from nextpick.users.ledger import Ledger, Move
from nextpick.versions.holds import Hold
from nextpick.versions.layout import Layout
from nextpick.versions.origin import Origin
from nextpick.versions.overview import served_score
from nextpick.versions.registry import Registry
from nextpick_training.gating.coverage import Coverage, Period, from_files
from nextpick_training.gating.streak import Evidence, Streak, beats_popular
from nextpick_training.gating.surges import Surge, carried_on, is_undone, surges_of
from nextpick_training.gating.verdict import (
    MOST_MISSING,
    Findings,
    data_reasons,
    has_shrunk,
    is_thinned,
    reasons_of,
    verdict_on,
)
from nextpick_training.learning.meetings import first_meetings


@dataclass(frozen=True)
class Snapshot:
    """A published version's events and facts."""

    hold: Hold
    facts: dict[str, Any]

    @cached_property
    def data(self) -> Dataset:
        return Dataset.load(Layout(self.hold.folder).data)

    def moves_since(self, ledger: Ledger) -> list[Move]:
        """The merges and erasures that it does not reflect."""
        since = Origin.load(Layout(self.hold.folder).origin).position
        return [move for own in ledger.moves.values() for move in own if move[0] > since]

    def coverage_by(self, material: Material) -> Coverage:
        departed = [move[1] for move in self.moves_since(material.ledger)]
        return Coverage(self.data, material.data, departed)


@dataclass(frozen=True)
class Baseline:
    """What the gate compares a run with."""

    live: Snapshot
    surges: list[Surge]
    refused: Snapshot | None
    """The run before this one, if the gate refused it."""

    @classmethod
    def of(cls, registry: Registry) -> "Baseline | None":
        """A damaged live version gives way, as in the workers, to one that was live before."""
        state = registry.state()
        for name in (state.live, *reversed(state.earlier)):
            try:
                if name in registry.names():
                    live = Snapshot(registry.hold(name), registry.manifest(name).facts)
                    return cls(live, surges_of(registry, live.facts), _last_refused(registry))
            except InputError as error:
                warn(f"The gate cannot compare with {name}: {error}")
        return None

    def prepare(self, workspace: Workspace, material: Material) -> Findings:
        """Leave what the stages need in the workspace, and give what the data alone shows."""
        live = self.live
        heirs = [move[2] for move in live.moves_since(material.ledger)]
        workspace.baseline.mkdir()
        (workspace.baseline / "version").symlink_to(live.hold.folder)
        save_arrays(workspace.baseline, fresh=Known(live.data, heirs).lacks(material.lessons))

        events = material.data.events
        coverage = live.coverage_by(material)
        was_sound = not live.facts.get("gate", {}).get("reasons")
        surges = carried_on(self.surges, live.data.events, events, coverage, was_sound)
        workspace.record(surges=[each.model_dump() for each in surges])
        findings = {
            "against": live.hold.folder.name,
            "events": {
                "candidate": len(material.lessons.events),
                "live": live.facts["data"]["events"],
            },
            "live_validation": served_score(live.facts["validation"]),
            **coverage.findings(),
        }
        if data_reasons(findings):
            if is_undone(self.surges, events, coverage):
                findings["explained_by"] = "the removal of users who came in a surge"
            elif not has_shrunk(findings) and coverage.lacks_only_early_rows():
                findings["explained_by"] = "a window that has moved on"
        return findings

    def verdict(self, facts: dict[str, Any], material: Material, force: bool) -> Findings:
        """Judge a finished draft by its `facts`, and by the refused runs before it."""
        run = self._evidence(facts, material)
        findings = facts["gate"] | {"beats_popular": run.beats_popular}
        if self.refused is not None:
            findings["follows_bad_export"] = bool(data_reasons(self.refused.facts["gate"]))
        if not reasons_of(findings):
            return verdict_on(findings, force)
        streak = self._streak(run, material, has_shrunk(findings))
        findings["streak"] = streak.model_dump(mode="json")
        return verdict_on(findings, force, is_lasting=streak.is_convincing(run))

    def _evidence(self, facts: dict[str, Any], material: Material) -> Evidence:
        findings = facts["gate"]
        log = material.data.events
        if has_shrunk(findings):
            # Live events must not make the same truncated file look as if it moved on.
            period = Period.of(log)
            end = None if period is None else period.end
        else:
            end = data_end(log) if log.has_times else None
        own_scores = {
            "candidate": served_score(facts["validation"]),
            "live": findings["live_validation"],
        }
        scores = findings.get("comparison", own_scores)
        return Evidence(
            end=end,
            is_thinned=is_thinned(findings),
            beats_popular=beats_popular(facts["validation"], self.live.facts["validation"]),
            score=scores["candidate"],
            live_score=scores["live"],
        )

    def _streak(self, run: Evidence, material: Material, is_smaller: bool) -> Streak:
        if self.refused is None or "streak" not in self.refused.facts["gate"]:
            return Streak.begun_by(run)
        coverage = self.refused.coverage_by(material)
        findings = coverage.findings()
        # A mended export holds all that a truncated one did, but is no more of the same.
        has_grown = (findings["size_in_period"] or 1) > 1 / (1 - MOST_MISSING)
        # Some sound exports never agree, as when each one has its own pseudonyms for users.
        is_proven = run.score is not None and run.beats_popular and not is_smaller
        if has_grown or (data_reasons(findings) and not is_proven):
            return Streak.begun_by(run)
        log = material.data.events
        counted = from_files(log) if is_smaller else np.ones(len(log), bool)
        streak = Streak.model_validate(self.refused.facts["gate"]["streak"])
        return streak.continued_by(run, coverage.share_of_new_rows(counted))


def _last_refused(registry: Registry) -> Snapshot | None:
    manifest = registry.last_refused()
    if manifest is None:
        return None
    try:
        return Snapshot(registry.hold(manifest.version), manifest.facts)
    except InputError as error:
        warn(f"The gate cannot compare with the run that it refused last: {error}")
        return None


@dataclass(frozen=True)
class Known:
    """The user-item pairs of a snapshot, and the users into whom others were merged since."""

    data: Dataset
    heirs: list[int | None]

    def lacks(self, new: Dataset) -> Bools:
        """For each new event, whether the snapshot surely does not hold it.

        A pair that it knows must have come again a day later, as exports can shift time zones.
        """
        pairs, latest = self._pairs
        keys = self._keys_of(new)
        places = pairs.searchsorted(keys).clip(max=len(pairs) - 1)
        again = ~first_meetings(new.events) & (new.events.times > latest[places] + DAY)
        inherited = np.isin(new.events.users, _rows(new.users.ids, self.heirs))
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
