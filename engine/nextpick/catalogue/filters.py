"""Finding the items that match a parsed filter."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nextpick.catalogue.columns import LayeredColumn
from nextpick.config.filter_syntax import COMPARISONS, FilterCondition, FilterGroup
from nextpick.data.arrays import Bools
from nextpick.data.attributes import BOOLEANS, AttributeKind, Column, LabelColumn, NumberColumn

KIND_DESCRIPTIONS = {"number": "numbers", "boolean": "true or false", "vector": "vectors"}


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
