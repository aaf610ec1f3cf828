"""The row of sums that a spreadsheet puts below a table."""

import re

from nextpick.data.attributes import plain
from nextpick_training.reading.scratch import Scratch
from nextpick_training.reading.source import Skipped, quoted

LABEL = re.compile(r"(grand)?totals?|gesamt(ergebnis)?|summe")
CURE = "Remove it from the export. If it is no total, move it up from the last line."


def drop_total_row(scratch: Scratch, table: str, delimiter: str) -> list[Skipped]:
    """It is the last row, and has no word but its label."""
    last = f"FROM {table} WHERE rowid = (SELECT max(rowid) FROM {table})"
    row = [cell or "" for found in scratch.run(last) for cell in found]
    label, *others = [cell for cell in row if cell] or [""]
    if not LABEL.fullmatch(plain(label)) or any(map(str.isalpha, "".join(others))):
        return []
    scratch.run(f"DELETE {last}")
    return [Skipped("total row", 1, quoted(delimiter.join(row)), CURE)]
