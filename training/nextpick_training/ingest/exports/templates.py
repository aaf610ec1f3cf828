"""Column patterns and SQL templates, in which the known exports are described.

A *pattern* lists the names that a column may have, the likeliest first: `Handle|URL handle`. Case
and punctuation make no difference, unless a name starts with `=`. A `*` stands for any digits.

A *template* is a SQL expression over one row, with these placeholders:

- `{PATTERN}` is the first filled cell among the matching columns, or NULL.
- `{all:PATTERN}` is the list of those cells.
- `{has:PATTERN}` is true if the table has such a column.
- `{role:ROLE}` is the cell of the column that has this role.

Only the project writes templates, and a user's column names are replaced by `c0`, `c1` and so on.
"""

import re
from collections.abc import Sequence

from nextpick.data.attributes import normalise_name
from nextpick_training.ingest.raw_table import NESTED_MARKER, RawTable, sql_column_name

PLACEHOLDER = re.compile(r"\{(?:(?P<form>all|has|role):)?(?P<pattern>[^{}]+)\}")
NO_CELL = "NULL::VARCHAR"


def find_columns(names: Sequence[str], pattern: str) -> list[int]:
    """Return the indices of the columns that match a pattern, the likeliest first."""
    normalised_names = [normalise_name(name) for name in names]
    indices = []
    for wanted in pattern.split("|"):
        if wanted.startswith("="):
            indices += [index for index, name in enumerate(names) if name == wanted[1:]]
            continue
        regex = r"\d*".join(re.escape(normalise_name(part)) for part in wanted.split("*"))
        indices += [
            index for index, name in enumerate(normalised_names) if re.fullmatch(regex, name)
        ]
    return list(dict.fromkeys(indices))


def has_any_column(raw: RawTable, template: str) -> bool:
    """Tell whether a table has any of the columns that a template reads."""
    patterns = [match["pattern"] for match in PLACEHOLDER.finditer(template)]
    return any(find_columns(raw.column_names, pattern) for pattern in patterns)


def render(raw: RawTable, template: str) -> str:
    """Return a template's SQL for one table."""

    def fill(match: re.Match[str]) -> str:
        if match["form"] == "role":
            return sql_column_name(raw.column_names.index(raw.role_columns[match["pattern"]]))
        indices = find_columns(raw.column_names, match["pattern"])
        if match["form"] == "has":
            return str(bool(indices))
        cells = ", ".join(map(sql_column_name, indices)) or NO_CELL
        return f"[{cells}]" if match["form"] == "all" else f"coalesce({cells})"

    return PLACEHOLDER.sub(fill, template)


def cell(pattern: str) -> str:
    """Return the template for the first filled cell among the columns that match a pattern."""
    return f"{{{pattern}}}"


def is_one_of(pattern: str, *words: str) -> str:
    """Return a condition that a cell is one of these lower-case words. A blank cell is none."""
    listed = ", ".join(f"'{word}'" for word in words)
    return f"coalesce(lower({cell(pattern)}) IN ({listed}), false)"


def number(pattern: str) -> str:
    """Return the template for a cell's number, which is NULL if it holds none."""
    return f"try_cast({cell(pattern)} AS DOUBLE)"


def json_in(pattern: str) -> str:
    """Return the template for the JSON in a cell, whether it was nested or written as text."""
    return f"try_cast(ltrim({cell(pattern)}, '{NESTED_MARKER}') AS JSON)"


def of_first_row(template: str) -> str:
    """Return the template for a value in the first row of a row's order or product."""
    return f"first({template}) OVER siblings"
