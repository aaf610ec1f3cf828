"""Parsing item filters, whose syntax follows MongoDB's: `{"price": {"$lt": 20}}`.

Only the syntax is checked here. `catalogue.filters` applies a parsed filter to the items.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

MAX_DEPTH = 8
MAX_CONDITIONS = 100
MAX_OPERANDS = 10_000
COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "$lt": operator.lt,
    "$lte": operator.le,
    "$gt": operator.gt,
    "$gte": operator.ge,
}
OPERATORS = ("$eq", "$ne", *COMPARISONS, "$in", "$nin", "$exists")


@dataclass(frozen=True)
class FilterCondition:
    """One test of the attribute `name`. Only `$in` and `$nin` can have several operands."""

    name: str
    operator: str
    operands: list[Any]


@dataclass(frozen=True)
class FilterGroup:
    """Conditions and nested groups, of which all must hold (a conjunction), or else any."""

    is_conjunction: bool
    parts: list["FilterCondition | FilterGroup"]


def parse_filter(document: Any) -> FilterGroup:
    """Parse a filter into a tree of conditions, or raise a ValueError that says what is wrong."""
    return _Parser().parse_group(document, depth=1)


def check_filter_syntax(document: dict[str, Any]) -> dict[str, Any]:
    """Return a filter unchanged if it can be parsed. This is a pydantic validator."""
    parse_filter(document)
    return document


class _Parser:
    """Parses one filter, and keeps its total size within the limits."""

    def __init__(self) -> None:
        self._condition_count = 0
        self._operand_count = 0

    def parse_group(self, document: Any, depth: int) -> FilterGroup:
        if not isinstance(document, dict) or not all(isinstance(key, str) for key in document):
            raise ValueError('A filter is an object, such as {"price": {"$lt": 20}}.')
        if depth > MAX_DEPTH:
            raise ValueError(f"The filter is nested more than {MAX_DEPTH} deep.")
        parts: list[FilterCondition | FilterGroup] = []
        for key, value in document.items():
            if key in ("$and", "$or"):
                parts.append(self._parse_and_or(key, value, depth))
            elif key.startswith("$"):
                raise ValueError(f"There is no operator {key!r} here. Use $and, $or or a name.")
            elif value == {}:
                raise ValueError(f"{key!r} has no operator. Choose from {', '.join(OPERATORS)}.")
            else:
                tests = value if isinstance(value, dict) else {"$eq": value}
                for test, operand in tests.items():
                    parts.append(self._parse_condition(key, test, operand))
        if not parts:
            # An empty group counts too, or a filter could hold any number of them.
            self._count_condition(operand_count=0)
        return FilterGroup(is_conjunction=True, parts=parts)

    def _parse_and_or(self, key: str, filters: Any, depth: int) -> FilterGroup:
        if not isinstance(filters, list) or not filters:
            raise ValueError(f"{key} takes a list of one or more filters.")
        return FilterGroup(
            is_conjunction=key == "$and",
            parts=[self.parse_group(document, depth + 1) for document in filters],
        )

    def _parse_condition(self, name: str, test: str, operand: Any) -> FilterCondition:
        if test not in OPERATORS:
            raise ValueError(f"There is no operator {test!r}. Choose from {', '.join(OPERATORS)}.")
        takes_list = test in ("$in", "$nin")
        if takes_list and not isinstance(operand, list):
            raise ValueError(f"{test} on {name!r} takes a list.")
        if not takes_list and isinstance(operand, list):
            raise ValueError(f"{test} on {name!r} takes one value; use $in for several.")
        if test == "$exists" and not isinstance(operand, bool):
            raise ValueError(f"$exists on {name!r} takes true or false.")
        operands = operand if takes_list else [operand]
        self._count_condition(len(operands))
        if not all(value is None or isinstance(value, str | int | float) for value in operands):
            raise ValueError(f"{test} on {name!r} takes text, numbers, true, false or null.")
        return FilterCondition(name, test, operands)

    def _count_condition(self, operand_count: int) -> None:
        self._condition_count += 1
        self._operand_count += operand_count
        if self._condition_count > MAX_CONDITIONS or self._operand_count > MAX_OPERANDS:
            raise ValueError(
                f"A filter may have {MAX_CONDITIONS} conditions and {MAX_OPERANDS:,} values."
            )
