"""Reads the data that a run starts from: an export, the live version, or an items table alone."""

from dataclasses import dataclass, field, replace

import numpy as np

from nextpick.config.rules import SiteRules
from nextpick.config.settings import Settings
from nextpick.data.attributes import AttributeKind, AttributeTable
from nextpick.data.dataset import Dataset
from nextpick.data.events import EventLog
from nextpick.errors import InputError
from nextpick.registry.layout import VersionLayout, Watermark
from nextpick.registry.metadata import RunMetadata
from nextpick.registry.registry import Registry
from nextpick.users.ratings import with_rating_scale
from nextpick_training.ingest.dataset import read_attribute_table, read_dataset
from nextpick_training.ingest.table_source import InputSources

INHERITED_METADATA_FIELDS = {"columns", "demo"}
"""What a new version takes over from the manifest of the version whose data it continues."""


@dataclass(frozen=True)
class BaseData:
    """The data that a run starts from, before live events and edits are joined with it."""

    data: Dataset
    item_file: AttributeTable | None
    """The items table that was given for this run, if any."""
    rules: SiteRules
    guest_prefix: str | None = None
    """What the IDs of guest users start with. A guest is a session whose rows have no user."""
    watermark: Watermark | None = None
    """How much of the store the data already holds. It is None if the data is an export."""
    metadata: RunMetadata = field(default_factory=RunMetadata)
    """What the new version's manifest will say about where its data came from."""


def read_export(sources: InputSources, registry: Registry, settings: Settings) -> BaseData:
    """Start from exported events, with any items and users tables."""
    data, report = read_dataset(sources, settings, _kinds_to_keep(registry))
    return BaseData(
        data,
        item_file=report.item_file,
        rules=report.rules(settings),
        guest_prefix=report.guest_prefix,
        metadata=RunMetadata(columns=report.columns, from_files=True),
    )


def read_live_version(sources: InputSources, registry: Registry, settings: Settings) -> BaseData:
    """Start from the live version's data, with any new items and users tables.

    If no version is live, the run starts without events, and an items table is required.
    """
    live_version = registry.live_version()
    if live_version is None:
        if sources.items is None:
            raise InputError(
                f"There is no live model in {settings.registry_url} to continue from. Name an "
                "event file, or start a site that has no history with --items FILE, "
                "or check --home."
            )
        base_data = _empty_base_data(settings)
    else:
        base_data = _load_snapshot(registry, live_version, settings)
    columns = base_data.metadata.columns

    data = base_data.data
    if sources.users is not None:
        user_ids = list(data.users.ids)
        user_file = read_attribute_table(
            sources.users, "user", settings, columns, known_ids=user_ids
        )
        data = _with_user_file(data, user_file)

    item_kinds = {**_kinds_to_keep(registry), **base_data.rules.catalogue.attributes}
    item_file = None
    if sources.items is not None:
        # The live version's rules say which columns hide items, unless the config has its own.
        settings = settings.model_copy(update={"catalogue": base_data.rules.catalogue})
        item_file = read_attribute_table(
            sources.items, "item", settings, columns, item_kinds, known_ids=list(data.items.ids)
        )

    metadata = base_data.metadata.model_copy(update={"from_files": False})
    return replace(base_data, data=data, item_file=item_file, metadata=metadata)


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


def _load_snapshot(registry: Registry, version: str, settings: Settings) -> BaseData:
    """Load the data that a version was trained on."""
    layout = VersionLayout(registry.verified_folder(version))
    metadata = registry.manifest(version).metadata
    watermark = Watermark.load(layout.watermark)
    rules = settings.rules(SiteRules.load(layout.rules))
    data = Dataset.load(layout.data)
    value_column = metadata.columns.get("value")
    return BaseData(
        data,
        item_file=None,
        rules=with_rating_scale(rules, data.events, value_column),
        guest_prefix=watermark.stand_in,
        watermark=watermark,
        metadata=RunMetadata(**metadata.model_dump(include=INHERITED_METADATA_FIELDS)),
    )


def _empty_base_data(settings: Settings) -> BaseData:
    """Start a site that has no history yet."""
    no_rows = np.empty(0, np.int64)
    data = Dataset.build([], [], EventLog.from_rows(no_rows, no_rows))
    return BaseData(data, item_file=None, rules=settings.rules(), watermark=Watermark())
