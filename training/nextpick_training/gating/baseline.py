"""The live version, and how a run's events compare with those that it holds."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nextpick.data.arrays import Bools, Ints, save_arrays
from nextpick.data.dataset import Dataset
from nextpick.data.events import DAY
from nextpick.data.ids import UNKNOWN, IdMap
from nextpick.errors import InputError
from nextpick.making.material import Material
from nextpick.making.workspace import Workspace
from nextpick.terminal import warn
from nextpick.versions.holds import Hold
from nextpick.versions.layout import Layout
from nextpick.versions.origin import Origin
from nextpick.versions.overview import served_score
from nextpick.versions.registry import Registry
from nextpick_training.learning.meetings import first_meetings


@dataclass(frozen=True)
class Baseline:
    hold: Hold
    facts: dict[str, Any]

    @classmethod
    def of(cls, registry: Registry) -> "Baseline | None":
        """A damaged live version gives way, as in the workers, to one that was live before."""
        state = registry.state()
        for name in (state.live, *reversed(state.earlier)):
            try:
                if name in registry.names():
                    return cls(registry.hold(name), registry.manifest(name).facts)
            except InputError as error:
                warn(f"The gate cannot compare with {name}: {error}")
        return None

    def prepare(self, workspace: Workspace, material: Material) -> dict[str, Any]:
        """Leave what the stages need in the workspace, and give what the data alone shows."""
        layout = Layout(self.hold.folder)
        since = Origin.load(layout.origin).position
        moves = [m for own in material.ledger.moves.values() for m in own if m[0] > since]
        known = Known(Dataset.load(layout.data), [m[1] for m in moves], [m[2] for m in moves])
        workspace.baseline.mkdir()
        (workspace.baseline / "version").symlink_to(self.hold.folder)
        save_arrays(workspace.baseline, fresh=known.lacks(material.lessons))
        return {
            "against": self.hold.folder.name,
            "events": {
                "candidate": len(material.lessons.events),
                "live": self.facts["data"]["events"],
            },
            "missing_pairs": round(known.share_missing_from(material.data), 4),
            "live_validation": served_score(self.facts["validation"]),
        }


@dataclass(frozen=True)
class Known:
    """The user-item pairs of a snapshot. Users who were merged or erased since do not count."""

    data: Dataset
    departed: list[int]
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

    def share_missing_from(self, new: Dataset) -> float:
        """Of the pairs within the new events' time span, so that a rolling window may move on."""
        log, times = self.data.events, new.events.times
        wanted = ~np.isin(log.users, _rows(self.data.users.ids, self.departed))
        if log.has_times and new.events.has_times:
            wanted &= (log.times >= times.min()) & (log.times <= times.max())
        pairs = np.unique(self._keys[wanted])
        return float(np.isin(pairs, self._keys_of(new), invert=True).sum() / max(len(pairs), 1))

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


def _rows(users: IdMap, hashes: list[int] | list[int | None]) -> list[int]:
    return [UNKNOWN if each is None else users.row_of_hash(each) for each in hashes]
