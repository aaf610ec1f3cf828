"""Finds the items that match a parsed filter. `nextpick.config.filter_syntax` does the parsing."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nextpick.catalogue.columns import LayeredColumn
from nextpick.config.filter_syntax import COMPARISONS, FilterCondition, FilterGroup
from nextpick.data.arrays import Bools, Ints
from nextpick.data.attributes import BOOLEANS, AttributeKind, Column, LabelColumn, NumberColumn
from nextpick.data.dates import parse_period
from nextpick.data.values import MAX_NUMBER, MAX_QUOTED_LENGTH

KIND_DESCRIPTIONS = {
    "number": "numbers",
    "boolean": "true or false",
    "date": "dates such as 2024-01-05",
    "vector": "vectors",
}
"""How an error message describes each kind of attribute that does not hold text."""


def require_attribute(attributes: Mapping[str, LayeredColumn], name: str) -> LayeredColumn:
    """Return an attribute's column, or raise a ValueError that lists the attributes there are."""
    if name not in attributes:
        known = ", ".join(attributes) or "none"
        raise ValueError(f"There is no item attribute {name!r}. The catalogue has: {known}.")
    return attributes[name]


def evaluate_filter(
    node: FilterCondition | FilterGroup, attributes: Mapping[str, LayeredColumn], size: int
) -> Bools:
    """Mark which of the catalogue's `size` items match a filter.

    A missing value matches only `$ne`, `$nin`, null and `$exists: false`.
    """
    if isinstance(node, FilterCondition):
        return _evaluate_condition(node, require_attribute(attributes, node.name), size)
    # An AND starts from all items, and an OR from none.
    matches = np.full(size, node.is_conjunction)
    combine = np.logical_and if node.is_conjunction else np.logical_or
    for part in node.parts:
        combine(matches, evaluate_filter(part, attributes, size), out=matches)
    return matches


def _evaluate_condition(condition: FilterCondition, attribute: LayeredColumn, size: int) -> Bools:
    operator = condition.operator
    if operator == "$exists":
        return np.asarray(attribute.evaluate(_present, size) == condition.operands[0])
    operands = [_coerce(condition, attribute.kind, operand) for operand in condition.operands]
    values = [operand for operand in operands if operand is not None]
    matches = attribute.evaluate(lambda column: _compare(column, operator, values), size)
    has_null_operand = len(values) < len(operands)
    if has_null_operand:
        matches |= ~attribute.evaluate(_present, size)
    return ~matches if operator in ("$ne", "$nin") else matches


def _coerce(condition: FilterCondition, kind: AttributeKind, operand: Any) -> Any:
    """Convert an operand to the form that a column of this kind holds, or raise ValueError."""
    is_ordering = condition.operator in COMPARISONS
    if operand is None and not is_ordering:
        return None
    if kind == "number" and type(operand) in (int, float):
        return float(max(min(operand, MAX_NUMBER), -MAX_NUMBER))
    if kind == "boolean" and not is_ordering and str(operand).lower() in BOOLEANS:
        return str(operand).lower()
    if kind == "date" and isinstance(operand, str) and (period := parse_period(operand)):
        return period
    holds_text = kind not in KIND_DESCRIPTIONS
    if holds_text and isinstance(operand, str):
        return operand
    raise ValueError(
        f"{condition.name!r} holds {KIND_DESCRIPTIONS.get(kind, 'text')}, "
        f"so {condition.operator} cannot compare it with {repr(operand)[:MAX_QUOTED_LENGTH]}."
    )


def _present(column: Column) -> Bools:
    return column.present


def _compare(column: Column, operator: str, values: list[Any]) -> Bools:
    """Mark the rows that pass an ordering such as `$lt` or, otherwise, that equal any value."""
    if isinstance(column, NumberColumn):
        if operator in COMPARISONS:
            return np.asarray(COMPARISONS[operator](column.numbers, values[0]))
        return np.isin(column.numbers, values)
    if not isinstance(column, LabelColumn):
        return np.zeros(len(column.vectors), bool)
    if column.kind == "date":
        return column.has_any_label(_compare_dates(column.label_times, operator, values))
    if operator in COMPARISONS:
        return column.has_any_label(COMPARISONS[operator](column.label_texts, values[0]))
    # A value that is no label has the row UNKNOWN, and so marks the extra last entry.
    wanted = np.zeros(len(column.labels) + 1, bool)
    wanted[column.labels.rows(values)] = True
    return column.has_any_label(wanted)


def _compare_dates(times: Ints, operator: str, periods: list[tuple[int, int]]) -> Bools:
    """Compare times with periods, so that `$lte` a day includes the whole of that day."""
    if operator in COMPARISONS:
        first, last = periods[0]
        bound = first if operator in ("$lt", "$gte") else last
        return np.asarray(COMPARISONS[operator](times, bound))
    # A time is in some period if more periods have started by then than have ended.
    starts = np.sort([first for first, _ in periods])
    ends = np.sort([last for _, last in periods])
    return np.asarray(starts.searchsorted(times, side="right") > ends.searchsorted(times))
