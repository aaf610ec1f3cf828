"""Counting the rows that cannot be used, each under the first reason that applies."""

from collections.abc import Sequence
from dataclasses import dataclass

from nextpick_training.reading.scratch import Scratch
from nextpick_training.reading.source import Skipped, Source, cells, quoted


@dataclass(frozen=True)
class Fault:
    reason: str
    condition: str
    """SQL that is true of a row with this fault."""
    cure: str
    shows: str | None = None
    """The column to quote as an example, instead of the whole row."""


def sift(
    scratch: Scratch, source: Source, query: str, faults: Sequence[Fault], **parameters: object
) -> tuple[str, list[Skipped]]:
    """A query for the sound rows, and the counts of the others. `query` must keep `position`."""
    cases = (f"WHEN {fault.condition} THEN {place}" for place, fault in enumerate(faults))
    table = scratch.store(
        f"SELECT *, CASE {' '.join(cases)} END AS fault FROM ({query})", **parameters
    )
    counts = scratch.run(
        f"SELECT fault, count(*), min(position) FROM {table} WHERE fault IS NOT NULL "
        "GROUP BY fault ORDER BY fault"
    )
    skipped = []
    for place, count, position in counts:
        fault = faults[place]
        columns = fault.shows or ", ".join(cells(len(source.names)))
        row = scratch.one(f"SELECT {columns} FROM {source.table} WHERE rowid = {position}")
        example = quoted((source.delimiter or ",").join(cell or "" for cell in row), 120)
        skipped.append(Skipped(fault.reason, count, example, fault.cure))
    return f"SELECT * EXCLUDE (fault, position) FROM {table} WHERE fault IS NULL", skipped
