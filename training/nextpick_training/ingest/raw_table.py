"""A file after parsing, whatever its format was."""

from dataclasses import dataclass, field
from pathlib import Path

from nextpick.errors import InputError

NESTED_MARKER = "\x1f"
"""Starts a cell that holds a native list or object, written as JSON."""

MAX_COLUMNS = 1_000


@dataclass(frozen=True)
class SkippedRows:
    """Rows left out for one reason."""

    reason: str
    count: int
    example: str
    hint: str

    def describe(self) -> str:
        rows = "1 row" if self.count == 1 else f"{self.count:,} rows"
        return f'{rows} skipped as "{self.reason}", such as {self.example}. {self.hint}'


@dataclass(frozen=True)
class RawTable:
    """The column `names[n]` is the text column `c<n>` of `table`. A blank cell is NULL."""

    path: Path
    table: str
    names: list[str]
    skipped: list[SkippedRows] = field(default_factory=list)
    delimiter: str | None = None


def check_column_count(path: Path, width: int) -> None:
    if width > MAX_COLUMNS:
        raise InputError(
            f"{path} has {width:,} columns or keys, and may have {MAX_COLUMNS:,}. "
            "Leave some out, or write the elements of a vector as one list."
        )


def sql_column_names(width: int) -> list[str]:
    return [f"c{place}" for place in range(width)]


def quote_value(text: str, limit: int = 80) -> str:
    """A value as a message shows it: short, and with control characters made visible."""
    text = text.replace(NESTED_MARKER, "")
    return repr(text if len(text) <= limit else f"{text[:limit]}...")
