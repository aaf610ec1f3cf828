"""The syntax of filters, which follows MongoDB's."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

MAX_DEPTH, MAX_CONDITIONS, MAX_OPERANDS = 8, 100, 10_000
COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "$lt": operator.lt,
    "$lte": operator.le,
    "$gt": operator.gt,
    "$gte": operator.ge,
}
OPERATORS = ("$eq", "$ne", *COMPARISONS, "$in", "$nin", "$exists")


@dataclass(frozen=True)
class FilterCondition:
    name: str
    operator: str
    operands: list[Any]


@dataclass(frozen=True)
class FilterGroup:
    is_conjunction: bool
    parts: list["FilterCondition | FilterGroup"]


def check_filter_syntax(document: dict[str, Any]) -> dict[str, Any]:
    parse_filter(document)
    return document


def parse_filter(document: Any) -> FilterGroup:
    """Raises ValueError, which names the fault."""
    return _Parser().group(document, 1)


class _Parser:
    def __init__(self) -> None:
        self._parts = self._operands = 0

    def group(self, document: Any, depth: int) -> FilterGroup:
        if not isinstance(document, dict) or not all(isinstance(key, str) for key in document):
            raise ValueError('A filter is an object, such as {"price": {"$lt": 20}}.')
        if depth > MAX_DEPTH:
            raise ValueError(f"The filter is nested more than {MAX_DEPTH} deep.")
        parts: list[FilterCondition | FilterGroup] = []
        for key, value in document.items():
            if key in ("$and", "$or"):
                parts.append(self._joined(key, value, depth))
            elif key.startswith("$"):
                raise ValueError(f"There is no operator {key!r} here. Use $and, $or or a name.")
            elif value == {}:
                raise ValueError(f"{key!r} has no operator. Choose from {', '.join(OPERATORS)}.")
            else:
                tests = value if isinstance(value, dict) else {"$eq": value}
                parts += [self._condition(key, *test) for test in tests.items()]
        self._count(0 if parts else 1, 0)
        return FilterGroup(True, parts)

    def _joined(self, key: str, value: Any, depth: int) -> FilterGroup:
        if not isinstance(value, list) or not value:
            raise ValueError(f"{key} takes a list of one or more filters.")
        return FilterGroup(key == "$and", [self.group(each, depth + 1) for each in value])

    def _condition(self, name: str, test: str, operand: Any) -> FilterCondition:
        if test not in OPERATORS:
            raise ValueError(f"There is no operator {test!r}. Choose from {', '.join(OPERATORS)}.")
        if isinstance(operand, list) != (test in ("$in", "$nin")):
            wanted = "one value; use $in for several" if isinstance(operand, list) else "a list"
            raise ValueError(f"{test} on {name!r} takes {wanted}.")
        if test == "$exists" and not isinstance(operand, bool):
            raise ValueError(f"$exists on {name!r} takes true or false.")
        operands = operand if isinstance(operand, list) else [operand]
        self._count(1, len(operands))
        if not all(each is None or isinstance(each, str | int | float) for each in operands):
            raise ValueError(f"{test} on {name!r} takes text, numbers, true, false or null.")
        return FilterCondition(name, test, operands)

    def _count(self, parts: int, operands: int) -> None:
        self._parts, self._operands = self._parts + parts, self._operands + operands
        if self._parts > MAX_CONDITIONS or self._operands > MAX_OPERANDS:
            raise ValueError(
                f"A filter may have {MAX_CONDITIONS} conditions and {MAX_OPERANDS:,} values."
            )
