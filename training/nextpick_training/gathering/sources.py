"""What a run starts from: event files, the live version, or an items file alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from nextpick.config import Settings
from nextpick.data.attributes import Kind, Table
from nextpick.data.dataset import Dataset
from nextpick.data.events import EventLog
from nextpick.errors import InputError
from nextpick.rules import Rules
from nextpick.users.ratings import with_rating_scale
from nextpick.versions.layout import Layout
from nextpick.versions.origin import Origin
from nextpick.versions.registry import Registry
from nextpick_training.reading import read_dataset, read_table

INHERITED_FACTS = ("columns", "demo")


@dataclass(frozen=True)
class Source:
    data: Dataset
    item_file: Table | None
    rules: Rules
    stand_in: str | None = None
    origin: Origin | None = None
    """How much of the store the data holds, if it is a version's snapshot."""
    facts: dict[str, Any] = field(default_factory=dict)


def from_files(paths: Sequence[Path], registry: Registry, settings: Settings) -> Source:
    data, report = read_dataset(paths, settings, _firm_kinds(registry))
    facts = {"columns": report.columns, "from_files": True}
    return Source(data, report.item_file, report.rules(settings), report.stand_in, facts=facts)


def from_live_version(registry: Registry, settings: Settings) -> Source:
    source = (
        _nothing(settings)
        if (live := registry.live()) is None
        else _snapshot(registry, live, settings)
    )
    columns, data = source.facts.get("columns", {}), source.data
    if settings.users is not None:
        file = read_table(settings.users, "user", settings, columns)
        owners = data.users.ids.ids(np.arange(data.events.user_count))
        data = replace(data, users=Dataset.build(owners, [], data.events, file).users)
    kinds = {**_firm_kinds(registry), **source.rules.catalogue.attributes}
    items = read_table(settings.items, "item", settings, columns, kinds) if settings.items else None
    return replace(source, data=data, item_file=items, facts=source.facts | {"from_files": False})


def _firm_kinds(registry: Registry) -> dict[str, Kind]:
    """One odd export must not turn these into text, which would break the filters on them."""
    kinds = registry.catalogue().items.kinds
    return {name: kind for name, kind in kinds.items() if kind not in ("category", "text")}


def _snapshot(registry: Registry, name: str, settings: Settings) -> Source:
    layout, facts = Layout(registry.verified(name)), registry.manifest(name).facts
    origin, rules = Origin.load(layout.origin), settings.rules(Rules.load(layout.rules))
    inherited = {key: facts[key] for key in INHERITED_FACTS if key in facts}
    data = Dataset.load(layout.data)
    rules = with_rating_scale(rules, data.events, facts.get("columns", {}).get("value"))
    return Source(data, None, rules, origin.stand_in, origin, inherited)


def _nothing(settings: Settings) -> Source:
    if settings.items is None:
        raise InputError(
            f"There is no live model in {settings.registry_url} to continue from. Name an event "
            "file, or start a site that has no history with --items FILE, or check --home."
        )
    none = np.empty(0, np.int64)
    data = Dataset.build([], [], EventLog.from_rows(none, none))
    return Source(data, None, settings.rules(), origin=Origin())
