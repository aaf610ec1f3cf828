"""Putting a Recommender together from the settings."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from nextpick.answering.recommender import Recommender
from nextpick.config import Settings
from nextpick.stores.base import Store
from nextpick.stores.opening import open_store
from nextpick.stores.reader import LiveReader
from nextpick.versions.registry import Registry
from nextpick.versions.version import Version


@dataclass(frozen=True)
class Live:
    recommender: Recommender
    store: Store
    reader: LiveReader


@contextmanager
def open_live(settings: Settings) -> Iterator[Live]:
    """The live version, checked against its checksums, joined to the store."""
    registry = Registry(settings.registry_url)
    version = Version.open(registry.verified(registry.require_live()))
    with closing(open_store(settings)) as store:
        reader = LiveReader(store, settings.live_events)
        yield Live(Recommender(version, reader, settings.seen), store, reader)
