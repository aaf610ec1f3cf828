"""Chooses the lists whose elements become rows: those that lead to the item."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from nextpick.data.attributes import normalise_name
from nextpick_training.ingest.nested.cells import last_part
from nextpick_training.ingest.nested.lists import ListColumn
from nextpick_training.ingest.raw_table import MAX_COLUMNS, HeaderScorer

ITEM_LIST_NAME = re.compile(r"(line|order|cart|basket)?items|products|.*ecommerceproduct\d*")
EVENT_LIST_NAME = re.compile(r"events|hits")
ID_LIST_NAME = re.compile(r"items|products|skus|(item|product|content)ids")


@dataclass(frozen=True)
class Role:
    """Recognises the columns of one role by asking the scorer, which knows the user's flags."""

    usual_name: str
    score_header: HeaderScorer

    def is_wanted(self) -> bool:
        """Tell whether this kind of table has the role. A table of items has no user."""
        return self.score_header([self.usual_name]) > 0

    def matches(self, name: str) -> bool:
        """Tell whether a column has the role, by its whole name or by the last part of it."""
        return self.is_wanted() and any(map(self._is_name_of_role, {name, last_part(name)}))

    def is_missing(self, names: Sequence[str]) -> bool:
        return self.is_wanted() and not any(self.matches(name) for name in names)

    def _is_name_of_role(self, name: str) -> bool:
        """Tell whether the scorer counts a name, and counts no more with the usual name added."""
        score = self.score_header([name])
        return score > 0 and score >= self.score_header([name, self.usual_name])


def find_lists_with(role: Role, lists: Sequence[ListColumn], max_depth: int) -> list[ListColumn]:
    """Return the lists that hold a role's column inside the fewest lists, up to `max_depth`."""
    depths = {}
    for column in lists:
        fields = islice(_walk_fields(column.name, column.fields, depth=1), MAX_COLUMNS)
        found = [depth for name, depth in fields if depth <= max_depth and role.matches(name)]
        if found:
            depths[column.index] = min(found)
    least = min(depths.values(), default=0)
    return [column for column in lists if depths.get(column.index) == least]


def find_lists_by_name(lists: Sequence[ListColumn]) -> list[ListColumn]:
    """Return the first list whose name says that it holds items, or else events."""
    for column in lists:
        if _has_name(column, ITEM_LIST_NAME if column.fields else ID_LIST_NAME):
            return [column]
    return [column for column in lists if column.fields and _has_name(column, EVENT_LIST_NAME)][:1]


def is_list_of_ids(column: ListColumn) -> bool:
    """Tell whether a column holds lists of bare item IDs, as in `"skus": ["A", "B"]`."""
    return not column.fields and _has_name(column, ID_LIST_NAME)


def _has_name(column: ListColumn, pattern: re.Pattern[str]) -> bool:
    return bool(pattern.fullmatch(normalise_name(last_part(column.name))))


def _walk_fields(name: str, structure: Any, depth: int) -> Iterator[tuple[str, int]]:
    """Yield the dotted name of each value in a structure, and the number of lists around it."""
    if isinstance(structure, dict):
        for key, field in structure.items():
            yield from _walk_fields(f"{name}.{key}", field, depth)
    elif isinstance(structure, list):
        for element in structure:
            yield from _walk_fields(name, element, depth + 1)
    else:
        yield name, depth
