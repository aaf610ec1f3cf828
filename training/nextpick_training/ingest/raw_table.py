"""The table of text cells that every input format is parsed into."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from nextpick.data.values import MAX_QUOTED_LENGTH
from nextpick.errors import InputError

NESTED_MARKER = "\x1f"
"""The first character of a cell that holds a native list or object. The rest is JSON."""

MAX_COLUMNS = 1_000
MAX_SEARCHED_LENGTH = 10_000
EMAIL_ADDRESS = re.compile(r"[\w.%+'-]{1,64}@[\w-]{1,63}(\.[\w-]+)+")

Cells = list[str | None]
"""The cells of one row or one column. A blank cell is None."""

HeaderScorer = Callable[[list[str]], int]
"""Counts the required columns among some names. It finds the header in a file with a title."""


@dataclass(frozen=True)
class SkippedRows:
    """The rows of one table that were left out for one reason."""

    reason: str
    count: int
    example: str
    """Where the first such row is. It quotes no cell but the one at fault."""
    hint: str
    """Tells the user how to correct such rows."""

    def describe(self) -> str:
        rows = "1 row" if self.count == 1 else f"{self.count:,} rows"
        return f'{rows} skipped as "{self.reason}", such as {self.example}. {self.hint}'


@dataclass(frozen=True)
class RawTable:
    """Input rows in the staging database, before any column has been given a meaning.

    Every cell is text, and a blank cell is NULL. The SQL columns are called `c0`, `c1` and so on,
    so that no name that a user chose appears in SQL. The table's `rowid` follows the input's order.
    """

    source_name: str
    """Says in messages where the rows came from."""
    sql_name: str
    """The name of the table in the staging database."""
    column_names: list[str]
    """The user's name for each column: `column_names[n]` is the SQL column `c<n>`."""
    skipped: list[SkippedRows] = field(default_factory=list)
    """The rows that could not be parsed, and so are not in the table."""
    delimiter: str | None = None
    """The separator of the cells, if the input was CSV."""
    role_columns: dict[str, str] = field(default_factory=dict)
    """The column of each role, if the table is a known export. The user's flags come first."""
    notes: list[str] = field(default_factory=list)
    """Sentences about how the table was read, which `inspect` shows."""


def check_column_count(source_name: str, column_count: int) -> None:
    """Raise an `InputError` if a table has too many columns."""
    if column_count > MAX_COLUMNS:
        raise InputError(
            f"{source_name} has {column_count:,} columns or keys, and may have {MAX_COLUMNS:,}. "
            "Leave some out, or write the elements of a vector as one list."
        )


def sql_column_name(index: int) -> str:
    """Return the SQL name of the raw table's column with this index."""
    return f"c{index}"


def sql_column_names(column_count: int) -> list[str]:
    """Return the SQL names of all the columns of a raw table."""
    return [sql_column_name(index) for index in range(column_count)]


def describe_row(rowid: int) -> str:
    """Name a raw table's row for a message. Its cells may be personal, and messages reach logs."""
    return f"data row {rowid + 1:,}"


def quote_value(text: str) -> str:
    """Format a value for a message: quoted, shortened, and with control characters made visible.

    Email addresses are masked, because they are often the users' IDs.
    """
    masked = EMAIL_ADDRESS.sub("<email>", text.replace(NESTED_MARKER, "")[:MAX_SEARCHED_LENGTH])
    if len(masked) > MAX_QUOTED_LENGTH:
        masked = f"{masked[:MAX_QUOTED_LENGTH]}..."
    return repr(masked)
