"""The interface that each kind of database implements."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

from nextpick_training.ingest.databases.url import DatabaseUrl

if TYPE_CHECKING:
    from pyarrow import RecordBatch

CONNECT_SECONDS = 30
BINARY_PREFIX = "\\x"
"""Starts a cell that holds bytes. The rest is hexadecimal, as PostgreSQL writes it."""


@dataclass(frozen=True)
class QueryResult:
    """The rows of a query, as Arrow batches whose columns are all text."""

    column_names: list[str]
    batches: Iterator["RecordBatch"]
    """Raises one of the reader's `errors` if the rows stop before their end."""
    binary_columns: set[int] = field(default_factory=set)
    """The indices of the columns that hold bytes. It is complete once all batches are read."""
    boolean_columns: set[int] = field(default_factory=set)
    """The indices of the columns that are declared as booleans, but hold numbers."""


class DatabaseReader(ABC):
    """A connection in one read-only transaction, so that all its queries see the same snapshot."""

    errors: ClassVar[tuple[type[Exception], ...]]
    """What the driver raises. The messages may hold the password."""

    def __init__(self, url: DatabaseUrl) -> None:
        self.url = url

    @abstractmethod
    def connect(self) -> None:
        """Connect, and begin the transaction."""

    @abstractmethod
    def run(self, query: str) -> QueryResult:
        """Start a query. The database refuses anything but one statement that only reads."""

    @abstractmethod
    def close(self) -> None:
        """Close the connection, without reading any rows that are left."""
