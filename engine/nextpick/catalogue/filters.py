"""Filters in the MongoDB style: their syntax, and which items they match."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nextpick.catalogue.layers import LayeredColumn
from nextpick.data.arrays import Bools
from nextpick.data.attributes import BOOLEANS, AttributeKind, Column, LabelColumn, NumberColumn

MAX_DEPTH, MAX_CONDITIONS, MAX_OPERANDS = 8, 100, 10_000
COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "$lt": operator.lt,
    "$lte": operator.le,
    "$gt": operator.gt,
    "$gte": operator.ge,
}
OPERATORS = ("$eq", "$ne", *COMPARISONS, "$in", "$nin", "$exists")
KIND_DESCRIPTIONS = {"number": "numbers", "boolean": "true or false", "vector": "vectors"}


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


def require_attribute(attributes: Mapping[str, LayeredColumn], name: str) -> LayeredColumn:
    if name not in attributes:
        known = ", ".join(attributes) or "none"
        raise ValueError(f"There is no item attribute {name!r}. The catalogue has: {known}.")
    return attributes[name]


def evaluate_filter(
    node: FilterCondition | FilterGroup, attributes: Mapping[str, LayeredColumn], size: int
) -> Bools:
    """A missing value matches only `$ne`, `$nin`, null and `$exists: false`."""
    if isinstance(node, FilterGroup):
        found = np.full(size, node.is_conjunction)
        join = np.logical_and if node.is_conjunction else np.logical_or
        for part in node.parts:
            join(found, evaluate_filter(part, attributes, size), out=found)
        return found
    attribute = require_attribute(attributes, node.name)
    if node.operator == "$exists":
        return np.asarray(attribute.evaluate(_present, size) == node.operands[0])
    operands = [_typed(node, attribute.kind, each) for each in node.operands]
    values = [each for each in operands if each is not None]
    found = attribute.evaluate(lambda column: _compare(column, node.operator, values), size)
    if len(values) < len(operands):
        found |= ~attribute.evaluate(_present, size)
    return ~found if node.operator in ("$ne", "$nin") else found


def _typed(node: FilterCondition, kind: AttributeKind, operand: Any) -> Any:
    ordered = node.operator in COMPARISONS
    if operand is None and not ordered:
        return None
    if kind == "number" and type(operand) in (int, float):
        return float(max(min(operand, 1e308), -1e308))
    if kind == "boolean" and not ordered and str(operand).lower() in BOOLEANS:
        return str(operand).lower()
    if kind not in KIND_DESCRIPTIONS and isinstance(operand, str):
        return operand
    raise ValueError(
        f"{node.name!r} holds {KIND_DESCRIPTIONS.get(kind, 'text')}, "
        f"so {node.operator} cannot compare it with {repr(operand)[:80]}."
    )


def _present(column: Column) -> Bools:
    return column.present


def _compare(column: Column, test: str, values: list[Any]) -> Bools:
    if isinstance(column, NumberColumn):
        numbers = column.numbers
        return np.asarray(
            COMPARISONS[test](numbers, values[0])
            if test in COMPARISONS
            else np.isin(numbers, values)
        )
    if not isinstance(column, LabelColumn):
        return np.zeros(len(column.vectors), bool)
    if test in COMPARISONS:
        return column.has_any_label(COMPARISONS[test](column.label_texts, values[0]))
    wanted = np.zeros(len(column.labels) + 1, bool)
    wanted[column.labels.rows(values)] = True
    return column.has_any_label(wanted)
