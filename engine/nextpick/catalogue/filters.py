"""Filters in the MongoDB style: their syntax, and which items they match."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nextpick.catalogue.layers import Attribute
from nextpick.data.arrays import Bools
from nextpick.data.attributes import BOOLEANS, Column, Kind, LabelColumn, NumberColumn

MAX_DEPTH, MAX_CONDITIONS, MAX_OPERANDS = 8, 100, 10_000
ORDERS: dict[str, Callable[[Any, Any], Any]] = {
    "$lt": operator.lt,
    "$lte": operator.le,
    "$gt": operator.gt,
    "$gte": operator.ge,
}
OPERATORS = ("$eq", "$ne", *ORDERS, "$in", "$nin", "$exists")
HOLDS = {"number": "numbers", "boolean": "true or false", "vector": "vectors"}


@dataclass(frozen=True)
class Condition:
    name: str
    operator: str
    operands: list[Any]


@dataclass(frozen=True)
class Group:
    needs_all: bool
    parts: list["Condition | Group"]


def check_syntax(document: dict[str, Any]) -> dict[str, Any]:
    parse(document)
    return document


def parse(document: Any) -> Group:
    """Raises ValueError, which names the fault."""
    return _Parser().group(document, 1)


class _Parser:
    def __init__(self) -> None:
        self._parts = self._operands = 0

    def group(self, document: Any, depth: int) -> Group:
        if not isinstance(document, dict) or not all(isinstance(key, str) for key in document):
            raise ValueError('A filter is an object, such as {"price": {"$lt": 20}}.')
        if depth > MAX_DEPTH:
            raise ValueError(f"The filter is nested more than {MAX_DEPTH} deep.")
        parts: list[Condition | Group] = []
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
        return Group(True, parts)

    def _joined(self, key: str, value: Any, depth: int) -> Group:
        if not isinstance(value, list) or not value:
            raise ValueError(f"{key} takes a list of one or more filters.")
        return Group(key == "$and", [self.group(each, depth + 1) for each in value])

    def _condition(self, name: str, test: str, operand: Any) -> Condition:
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
        return Condition(name, test, operands)

    def _count(self, parts: int, operands: int) -> None:
        self._parts, self._operands = self._parts + parts, self._operands + operands
        if self._parts > MAX_CONDITIONS or self._operands > MAX_OPERANDS:
            raise ValueError(
                f"A filter may have {MAX_CONDITIONS} conditions and {MAX_OPERANDS:,} values."
            )


def attribute_named(attributes: Mapping[str, Attribute], name: str) -> Attribute:
    if name not in attributes:
        known = ", ".join(attributes) or "none"
        raise ValueError(f"There is no item attribute {name!r}. The catalogue has: {known}.")
    return attributes[name]


def matching(node: Condition | Group, attributes: Mapping[str, Attribute], size: int) -> Bools:
    """A missing value matches only `$ne`, `$nin`, null and `$exists: false`."""
    if isinstance(node, Group):
        found = np.full(size, node.needs_all)
        join = np.logical_and if node.needs_all else np.logical_or
        for part in node.parts:
            join(found, matching(part, attributes, size), out=found)
        return found
    attribute = attribute_named(attributes, node.name)
    if node.operator == "$exists":
        return np.asarray(attribute.where(_present, size) == node.operands[0])
    operands = [_typed(node, attribute.kind, each) for each in node.operands]
    values = [each for each in operands if each is not None]
    found = attribute.where(lambda column: _compare(column, node.operator, values), size)
    if len(values) < len(operands):
        found |= ~attribute.where(_present, size)
    return ~found if node.operator in ("$ne", "$nin") else found


def _typed(node: Condition, kind: Kind, operand: Any) -> Any:
    ordered = node.operator in ORDERS
    if operand is None and not ordered:
        return None
    if kind == "number" and type(operand) in (int, float):
        return float(max(min(operand, 1e308), -1e308))
    if kind == "boolean" and not ordered and str(operand).lower() in BOOLEANS:
        return str(operand).lower()
    if kind not in HOLDS and isinstance(operand, str):
        return operand
    raise ValueError(
        f"{node.name!r} holds {HOLDS.get(kind, 'text')}, "
        f"so {node.operator} cannot compare it with {repr(operand)[:80]}."
    )


def _present(column: Column) -> Bools:
    return column.present


def _compare(column: Column, test: str, values: list[Any]) -> Bools:
    if isinstance(column, NumberColumn):
        numbers = column.numbers
        return np.asarray(
            ORDERS[test](numbers, values[0]) if test in ORDERS else np.isin(numbers, values)
        )
    if not isinstance(column, LabelColumn):
        return np.zeros(len(column.vectors), bool)
    if test in ORDERS:
        return column.having(ORDERS[test](column.label_texts, values[0]))
    wanted = np.zeros(len(column.labels) + 1, bool)
    wanted[column.labels.rows(values)] = True
    return column.having(wanted)
