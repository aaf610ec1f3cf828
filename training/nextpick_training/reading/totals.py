"""The row of sums that a spreadsheet puts below a table."""

import re

from nextpick.data.attributes import normalise_name
from nextpick_training.reading.scratch import StagingDatabase
from nextpick_training.reading.source import SkippedRows, quote_value

TOTAL_LABEL_PATTERN = re.compile(r"(grand)?totals?|gesamt(ergebnis)?|summe")
TOTAL_ROW_HINT = "Remove it from the export. If it is no total, move it up from the last line."


def drop_total_row(staging: StagingDatabase, table: str, delimiter: str) -> list[SkippedRows]:
    """It is the last row, and has no word but its label."""
    last = f"FROM {table} WHERE rowid = (SELECT max(rowid) FROM {table})"
    row = [cell or "" for found in staging.fetch_all(last) for cell in found]
    label, *others = [cell for cell in row if cell] or [""]
    if not TOTAL_LABEL_PATTERN.fullmatch(normalise_name(label)) or any(
        map(str.isalpha, "".join(others))
    ):
        return []
    staging.fetch_all(f"DELETE {last}")
    return [SkippedRows("total row", 1, quote_value(delimiter.join(row)), TOTAL_ROW_HINT)]
