"""What a run starts from: event files, the live version, or an items file alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from nextpick.config.rules import SiteRules
from nextpick.config.settings import Settings
from nextpick.data.attributes import AttributeKind, AttributeTable
from nextpick.data.dataset import Dataset
from nextpick.data.events import EventLog
from nextpick.errors import InputError
from nextpick.registry.layout import VersionLayout, Watermark
from nextpick.registry.registry import Registry
from nextpick.users.ratings import with_rating_scale
from nextpick_training.ingest.dataset import read_dataset, read_table

INHERITED_METADATA_KEYS = ("columns", "demo")


@dataclass(frozen=True)
class TrainingSource:
    data: Dataset
    item_file: AttributeTable | None
    rules: SiteRules
    guest_prefix: str | None = None
    watermark: Watermark | None = None
    """How much of the store the data holds, if it is a version's snapshot."""
    metadata: dict[str, Any] = field(default_factory=dict)


def read_source_from_files(
    paths: Sequence[Path], registry: Registry, settings: Settings
) -> TrainingSource:
    data, report = read_dataset(paths, settings, _firm_kinds(registry))
    facts = {"columns": report.columns, "from_files": True}
    return TrainingSource(
        data, report.item_file, report.rules(settings), report.guest_prefix, metadata=facts
    )


def read_source_from_live_version(registry: Registry, settings: Settings) -> TrainingSource:
    source = (
        _nothing(settings)
        if (live := registry.live_version()) is None
        else _snapshot(registry, live, settings)
    )
    columns, data = source.metadata.get("columns", {}), source.data
    if settings.users is not None:
        file = read_table(settings.users, "user", settings, columns)
        owners = data.users.ids.ids(np.arange(data.events.user_count))
        data = replace(data, users=Dataset.build(owners, [], data.events, file).users)
    kinds = {**_firm_kinds(registry), **source.rules.catalogue.attributes}
    items = read_table(settings.items, "item", settings, columns, kinds) if settings.items else None
    return replace(
        source, data=data, item_file=items, metadata=source.metadata | {"from_files": False}
    )


def _firm_kinds(registry: Registry) -> dict[str, AttributeKind]:
    """One odd export must not turn these into text, which would break the filters on them."""
    kinds = registry.load_catalogue().items.kinds
    return {name: kind for name, kind in kinds.items() if kind not in ("category", "text")}


def _snapshot(registry: Registry, name: str, settings: Settings) -> TrainingSource:
    layout, facts = VersionLayout(registry.verified_folder(name)), registry.manifest(name).facts
    watermark, rules = (
        Watermark.load(layout.watermark),
        settings.rules(SiteRules.load(layout.rules)),
    )
    inherited = {key: facts[key] for key in INHERITED_METADATA_KEYS if key in facts}
    data = Dataset.load(layout.data)
    rules = with_rating_scale(rules, data.events, facts.get("columns", {}).get("value"))
    return TrainingSource(data, None, rules, watermark.stand_in, watermark, inherited)


def _nothing(settings: Settings) -> TrainingSource:
    if settings.items is None:
        raise InputError(
            f"There is no live model in {settings.registry_url} to continue from. Name an event "
            "file, or start a site that has no history with --items FILE, or check --home."
        )
    none = np.empty(0, np.int64)
    data = Dataset.build([], [], EventLog.from_rows(none, none))
    return TrainingSource(data, None, settings.rules(), watermark=Watermark())
