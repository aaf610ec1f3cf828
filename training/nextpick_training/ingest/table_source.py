"""The interface through which training gets its raw tables, wherever they are kept.

Everything after loading (columns, times, validation, joining) sees only what is defined here. To
read from a new kind of source, subclass `TableSource` and return it from `sources.choose_source`.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from nextpick_training.ingest.raw_table import HeaderScorer, RawTable
from nextpick_training.ingest.staging import StagingDatabase


class TableSource(ABC):
    """Somewhere that rows of events, items or users come from.

    Creating a source reads nothing, and each load reads it afresh. A load raises an `InputError`
    if the rows are missing or cannot be parsed.
    """

    name: str
    """Names the source in warnings and errors, and so must hold no secret."""

    @abstractmethod
    def load_table(self, staging: StagingDatabase, score_header: HeaderScorer) -> RawTable:
        """Load the rows into the staging database as one raw table.

        `score_header` helps to find the header in text. A source with named columns ignores it.
        """

    def load_events(self, staging: StagingDatabase, score_header: HeaderScorer) -> "LoadedEvents":
        """Load the rows as events. Only a source that holds more than one table overrides this."""
        return LoadedEvents([self.load_table(staging, score_header)])


@dataclass(frozen=True)
class AttributeSources:
    """Where the tables of item attributes and of user attributes come from, if there are any."""

    items: TableSource | None = None
    users: TableSource | None = None


@dataclass(frozen=True)
class LoadedEvents:
    """The raw tables of events that were loaded, in order."""

    tables: list[RawTable]
    bundled_attributes: AttributeSources | None = None
    """The attributes that come with the events, as in a MovieLens folder."""


@dataclass(frozen=True)
class InputSources:
    """All the sources of one run. Items or users that are named here replace any bundled ones."""

    events: Sequence[TableSource]
    items: TableSource | None = None
    users: TableSource | None = None


def load_all_events(
    sources: Sequence[TableSource], staging: StagingDatabase, score_header: HeaderScorer
) -> LoadedEvents:
    """Load several sources of events in order. The first that bundles attributes provides them."""
    tables = []
    bundled_attributes = None
    for source in sources:
        loaded = source.load_events(staging, score_header)
        tables += loaded.tables
        if bundled_attributes is None:
            bundled_attributes = loaded.bundled_attributes
    return LoadedEvents(tables, bundled_attributes)
