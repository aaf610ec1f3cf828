"""Reads the data that a run starts from: event files, the live version, or an items file alone."""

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
"""What a new version takes over from the manifest of the version whose data it continues."""


@dataclass(frozen=True)
class TrainingSource:
    """The data that a run starts from, before live events and edits are joined with it."""

    data: Dataset
    item_file: AttributeTable | None
    """The items table that was given for this run, if any."""
    rules: SiteRules
    guest_prefix: str | None = None
    """What the IDs of guest users start with. A guest is a session whose rows have no user."""
    watermark: Watermark | None = None
    """How much of the store the data already holds. It is None if the data is an export."""
    metadata: dict[str, Any] = field(default_factory=dict)
    """Entries for the new version's manifest."""


def read_source_from_files(
    paths: Sequence[Path], registry: Registry, settings: Settings
) -> TrainingSource:
    """Start from exported events, with any items and users tables."""
    data, report = read_dataset(paths, settings, _kinds_to_keep(registry))
    return TrainingSource(
        data,
        item_file=report.item_file,
        rules=report.rules(settings),
        guest_prefix=report.guest_prefix,
        metadata={"columns": report.columns, "from_files": True},
    )


def read_source_from_live_version(registry: Registry, settings: Settings) -> TrainingSource:
    """Start from the live version's data, with any new items and users tables.

    If no version is live, the run starts without events, and an items table is required.
    """
    live_version = registry.live_version()
    if live_version is None:
        source = _empty_source(settings)
    else:
        source = _load_snapshot(registry, live_version, settings)
    columns = source.metadata.get("columns", {})

    data = source.data
    if settings.users is not None:
        user_file = read_table(settings.users, "user", settings, columns)
        data = _with_user_file(data, user_file)

    item_kinds = {**_kinds_to_keep(registry), **source.rules.catalogue.attributes}
    item_file = None
    if settings.items is not None:
        item_file = read_table(settings.items, "item", settings, columns, item_kinds)

    metadata = source.metadata | {"from_files": False}
    return replace(source, data=data, item_file=item_file, metadata=metadata)


def _kinds_to_keep(registry: Registry) -> dict[str, AttributeKind]:
    """Return the kinds of the catalogue's columns that must not be inferred again.

    One odd export must not turn these into text, which would break the filters on them.
    """
    kinds = registry.load_catalogue().items.kinds
    return {name: kind for name, kind in kinds.items() if kind not in ("category", "text")}


def _with_user_file(data: Dataset, user_file: AttributeTable) -> Dataset:
    """Replace the users' attributes. Users with events keep their rows."""
    users_with_events = data.users.ids.ids(np.arange(data.events.user_count))
    rebuilt = Dataset.build(users_with_events, [], data.events, user_file)
    return replace(data, users=rebuilt.users)


def _load_snapshot(registry: Registry, version: str, settings: Settings) -> TrainingSource:
    """Load the data that a version was trained on."""
    layout = VersionLayout(registry.verified_folder(version))
    metadata = registry.manifest(version).facts
    watermark = Watermark.load(layout.watermark)
    rules = settings.rules(SiteRules.load(layout.rules))
    data = Dataset.load(layout.data)
    value_column = metadata.get("columns", {}).get("value")
    return TrainingSource(
        data,
        item_file=None,
        rules=with_rating_scale(rules, data.events, value_column),
        guest_prefix=watermark.stand_in,
        watermark=watermark,
        metadata={key: metadata[key] for key in INHERITED_METADATA_KEYS if key in metadata},
    )


def _empty_source(settings: Settings) -> TrainingSource:
    """Start a site that has no history yet."""
    if settings.items is None:
        raise InputError(
            f"There is no live model in {settings.registry_url} to continue from. Name an event "
            "file, or start a site that has no history with --items FILE, or check --home."
        )
    no_rows = np.empty(0, np.int64)
    data = Dataset.build([], [], EventLog.from_rows(no_rows, no_rows))
    return TrainingSource(data, item_file=None, rules=settings.rules(), watermark=Watermark())
