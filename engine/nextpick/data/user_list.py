"""Reading a file of user IDs: one on each line, or a column of a CSV file.

It needs no library, so that a plain install can write a mailing.
"""

import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from nextpick.data.attributes import normalise_name
from nextpick.errors import InputError

USER_COLUMN_NAMES = (
    "userid customerid uid",
    "user customer memberid buyerid shopperid reviewerid custid customerno customernumber",
    "visitorid clientid accountid personid profileid",
    "username visitor client member buyer shopper",
)
"""Groups of equally likely names of a user column, the likeliest first, as normalised names."""

LAST_RESORT_NAME = "id"
"""Beside another user column, `id` may be a row's number, which could be somebody else's ID."""

DELIMITERS = ",;\t"
"""`|` is not one of them, because IDs such as `auth0|7` have it."""

MAX_HEADER_LINE = 5
"""A title, or Excel's line `sep=;`, may come before the header."""

BINARY_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1", b"\x1f\x8b")
"""Those of .xlsx, .xls, Parquet and gzip."""

UNDECODABLE = "\ufffd"
SPACES = " \t\n\xa0\u200b\u202f\ufeff"
TEXT_FORMULA = re.compile(r'="(.*)"')
"""How some exports keep a spreadsheet from reading an ID such as 007 as a number."""

ESCAPED_FORMULA = re.compile(r"(?:\A|(?<=[;\t\r\n]))'(?=[-+=@\t\r])")
"""The mark that nextpick's own CSV files put before text that starts like a formula."""


class _Header(NamedTuple):
    """Where a file's IDs are."""

    line_count: int
    """The number of lines up to and including the header."""
    delimiter: str
    width: int
    column: int


def read_user_list(
    path: Path,
    column: str | None = None,
    usual_column: str | None = None,
    encoding: str | None = None,
) -> list[str]:
    """Return the distinct IDs in a file, as text and in their order.

    The file must have the `column`, if that is given. Otherwise `usual_column`, which is the user
    column of the site's events, is preferred to the common names.
    """
    lines = _read_lines(path, encoding)
    if column is None:
        name_groups = [normalise_name(usual_column or ""), *USER_COLUMN_NAMES, LAST_RESORT_NAME]
    else:
        name_groups = [normalise_name(column)]
    header = _find_header(path, lines, name_groups)
    if header is not None and header.width > 1:
        cells = _read_column(path, lines, header)
    elif header is not None:
        # The lines above a lone name may be IDs too.
        cells = map(_lone_cell, lines[: header.line_count - 1] + lines[header.line_count :])
    else:
        _check_is_plain_list(path, lines, column)
        cells = map(_lone_cell, lines)

    users = [user for user in dict.fromkeys(map(_unescape, cells)) if user]
    if not users:
        raise InputError(f"{path} has no user IDs. Check the export that made it.")
    if any(UNDECODABLE in user for user in users):
        raise InputError(
            f"{path} is not {encoding or 'UTF-8'} text. "
            "Name its encoding with --encoding, such as cp1252."
        )
    return users


def _read_lines(path: Path, encoding: str | None) -> list[str]:
    """Decode a file. A byte that does not fit is kept as a mark, and matters only in an ID."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    try:
        text = content.decode(encoding or "utf-8", "replace")
    except (LookupError, ValueError) as error:
        raise InputError(
            f"There is no text encoding called {encoding!r}. "
            "Give --encoding a name such as cp1252, latin-1 or utf-16."
        ) from error
    if content.startswith(BINARY_SIGNATURES) or "\0" in text:
        raise InputError(
            f"{path} is not plain text in {encoding or 'UTF-8'}. Save it as CSV or with one ID on "
            "each line, or name its encoding with --encoding, such as utf-16."
        )
    text = text.removeprefix("\ufeff")
    return [f"{line}\n" for line in re.split(r"\r\n?|\n", text)]


def _find_header(path: Path, lines: Sequence[str], name_groups: Sequence[str]) -> _Header | None:
    """Find the first line that names a user column, with the delimiter that gives most columns."""
    for line_count, line in enumerate(lines[:MAX_HEADER_LINE], start=1):
        headers = []
        for delimiter in DELIMITERS:
            names = _split(line, delimiter)
            column = _find_column(path, names, name_groups)
            if column is not None:
                headers.append(_Header(line_count, delimiter, len(names), column))
        if headers:
            return max(headers, key=lambda header: header.width)
    return None


def _find_column(path: Path, names: Sequence[str], name_groups: Sequence[str]) -> int | None:
    for group in name_groups:
        wanted = group.split()
        indices = [index for index, name in enumerate(names) if normalise_name(name) in wanted]
        if len(indices) > 1:
            found = " and ".join(repr(names[index]) for index in indices)
            raise InputError(
                f"{path}: {found} could each be the user column. "
                "Choose with --user-col NAME, or rename one of them."
            )
        if indices:
            return indices[0]
    return None


def _read_column(path: Path, lines: Sequence[str], header: _Header) -> Iterator[str]:
    """Yield the cells of the user column, and refuse a row in which it may have moved."""
    reader = csv.reader(
        lines[header.line_count :], delimiter=header.delimiter, skipinitialspace=True, strict=True
    )
    try:
        for row in reader:
            if any(cell.strip(SPACES) for cell in row[header.width :]):
                raise csv.Error("the row has more cells than the header")
            if header.column < len(row):
                yield row[header.column]
    except csv.Error as error:
        raise InputError(
            f"{path}, line {header.line_count + reader.line_num}: {error}. Put quotes around a "
            'cell that holds the delimiter, and double any quote inside it ("").'
        ) from error


def _check_is_plain_list(path: Path, lines: Sequence[str], column: str | None) -> None:
    """Refuse a file without a user column, unless it has one ID on each line."""
    filled_lines = [line.strip(SPACES) for line in lines[:MAX_HEADER_LINE] if line.strip(SPACES)]
    is_table = any(
        all(sum(map(bool, _split(line, delimiter))) > 1 for line in filled_lines)
        for delimiter in DELIMITERS
    )
    if filled_lines and (is_table or column is not None):
        wanted = "user column that is recognised" if column is None else f"column {column!r}"
        raise InputError(
            f"{path} has no {wanted}. It begins with {filled_lines[0][:200]!r}. "
            "Choose with --user-col NAME, or add a header line if there is none."
        )


def _split(line: str, delimiter: str) -> list[str]:
    cut_line = line[: csv.field_size_limit()].rstrip("\n")
    return next(csv.reader([cut_line], delimiter=delimiter, skipinitialspace=True))


def _lone_cell(line: str) -> str:
    """Return the one cell of a line, without its quotes or a spreadsheet's empty columns."""
    cell = line.strip(SPACES).rstrip(",;")
    if len(cell) > 1 and cell[0] == cell[-1] == '"':
        return cell[1:-1].replace('""', '"')
    return cell


def _unescape(cell: str) -> str:
    """Undo what was done to an ID so that a spreadsheet would keep it as text."""
    cell = cell.strip(SPACES)
    formula = TEXT_FORMULA.fullmatch(cell)
    return formula[1] if formula else ESCAPED_FORMULA.sub("", cell)
