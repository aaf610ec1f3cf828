"""A file after parsing, whatever its format was."""

from dataclasses import dataclass, field
from pathlib import Path

from nextpick.errors import InputError

NESTED = "\x1f"
"""Starts a cell that holds a native list or object, written as JSON."""

MOST_COLUMNS = 1_000


@dataclass(frozen=True)
class Skipped:
    """Rows left out for one reason."""

    reason: str
    count: int
    example: str
    cure: str

    def describe(self) -> str:
        rows = "1 row" if self.count == 1 else f"{self.count:,} rows"
        return f'{rows} skipped as "{self.reason}", such as {self.example}. {self.cure}'


@dataclass(frozen=True)
class Source:
    """The column `names[n]` is the text column `c<n>` of `table`. A blank cell is NULL."""

    path: Path
    table: str
    names: list[str]
    skipped: list[Skipped] = field(default_factory=list)
    delimiter: str | None = None


def check_width(path: Path, width: int) -> None:
    if width > MOST_COLUMNS:
        raise InputError(
            f"{path} has {width:,} columns or keys, and may have {MOST_COLUMNS:,}. "
            "Leave some out, or write the elements of a vector as one list."
        )


def cells(width: int) -> list[str]:
    return [f"c{place}" for place in range(width)]


def quoted(text: str, limit: int = 80) -> str:
    """A value as a message shows it: short, and with control characters made visible."""
    text = text.replace(NESTED, "")
    return repr(text if len(text) <= limit else f"{text[:limit]}...")
