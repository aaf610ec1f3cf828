"""Merges the rows of an items or users table that share an ID."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from nextpick.data.attributes import is_text_name
from nextpick.data.values import find_title_attribute
from nextpick_training.ingest.raw_table import Cells


@dataclass(frozen=True)
class RowsById:
    """A table's usable rows."""

    merged: dict[str, Cells]
    """One row for each ID, in the order in which the IDs first appear."""
    repeated: dict[str, list[Cells]]
    """The original rows of each ID that has several."""

    def column(self, index: int) -> Cells:
        """Return a column's cell for each ID."""
        return [row[index] for row in self.merged.values()]


def merge_rows(names: Sequence[str], rows: Iterable[Sequence[Any]]) -> RowsById:
    """Merge rows, each of which is an ID followed by its cells."""
    title = find_title_attribute({name: "text" for name in names if is_text_name(name)})
    title_index = None if title is None else names.index(title)
    merged: dict[str, Cells] = {}
    repeated: dict[str, list[Cells]] = {}
    for id_, *cells in rows:
        if id_ in merged:
            repeated.setdefault(id_, [merged[id_]]).append(cells)
            merged[id_] = _merge_pair(merged[id_], cells, title_index)
        else:
            merged[id_] = cells
    return RowsById(merged, repeated)


def _merge_pair(earlier: Cells, later: Cells, title_index: int | None) -> Cells:
    """Merge an ID's next row into its values so far.

    Shops export a product's further variants and pictures as rows without its title. Such a row
    only fills blanks. A row that repeats the title is a newer record, and replaces the earlier.
    """
    pairs = list(zip(earlier, later, strict=True))
    if title_index is not None and earlier[title_index]:
        if later[title_index]:
            return later
        is_continuation = True
    else:
        blanked_count = sum(1 for old, new in pairs if old and not new)
        is_continuation = blanked_count >= sum(map(bool, earlier)) / 2
    return [old or new if is_continuation else new or old for old, new in pairs]
