"""Telling what kind of attribute a column holds, and converting its cells."""

import json
import re
from collections.abc import Collection, Sequence

from nextpick.data.attributes import BOOLEANS, AttributeKind, Column, is_text_name, make_column
from nextpick.data.values import MAX_EXACT_INTEGER
from nextpick.errors import InputError
from nextpick.util.console import warn
from nextpick_training.ingest.numbers import find_non_numbers, parse_numbers
from nextpick_training.ingest.raw_table import NESTED_MARKER, RawTable, quote_value
from nextpick_training.ingest.warnings import canonical_label, warn_of_near_duplicates

LEADING_ZERO = re.compile(r"[0\uff10]\d")
NUMBER_WITH_UNIT = re.compile(r"-?[$€£¥]\s?-?[\d.,]+|-?[\d.,]+\s?[$€£¥%]")


def parse_attribute_column(
    source: RawTable, name: str, cells: Sequence[str | None], kind: AttributeKind | None
) -> Column:
    """Convert a column to `kind`, or to the kind that its values suggest."""
    present = [cell for cell in cells if cell is not None]
    texts = dict.fromkeys(present)
    numbers = parse_numbers(source, name, texts) if kind in (None, "number") else {}
    kind = kind or _kind_of(source, name, present, numbers)
    if kind == "number":
        _refuse(source, name, "numbers", find_non_numbers(texts, numbers))
        return make_column(kind, [numbers.get(cell or "") for cell in cells])
    if kind == "boolean":
        others = [each for each in texts if each.lower() not in BOOLEANS]
        _refuse(source, name, "true or false", others)
    if kind in ("category", "list"):
        labels = (label for text in texts for label in _labels(text))
        warn_of_near_duplicates(
            f"values of {quote_value(name)} in {source.path}", labels, canonical_label
        )
    convert = _labels if kind == "list" else _label
    return make_column(kind, [convert(cell) if cell else None for cell in cells])


def _refuse(source: RawTable, name: str, wanted: str, others: Sequence[str]) -> None:
    if others:
        raise InputError(
            f"{source.path}: {quote_value(name)} holds {wanted} in the live version or the config, but "
            f"here it has {quote_value(others[0])}. Correct the value or leave it blank, or train with "
            "another kind for it in [catalogue.attributes]."
        )


def _kind_of(
    source: RawTable, name: str, cells: list[str], numbers: dict[str, float]
) -> AttributeKind:
    texts = dict.fromkeys(cells)
    if any(text.startswith(f"{NESTED_MARKER}[") for text in texts):
        return "list"
    if is_text_name(name):
        return "text"
    if all(text.lower() in BOOLEANS for text in texts):
        return "boolean"
    if not any(_is_code(text, number) for text, number in numbers.items()):
        others = find_non_numbers(texts, numbers)
        if numbers and not others:
            return "number"
        with_unit = sum(bool(NUMBER_WITH_UNIT.fullmatch(text)) for text in others)
        if others and len(others) - with_unit <= (len(numbers) + with_unit) / 2:
            warn(
                f"{source.path}: {quote_value(name)} is not read as numbers because of values such "
                f"as {quote_value(others[0])}. If it should be, write plain numbers or blanks."
            )
    if any("|" in text for text in texts):
        return "list"
    return "text" if _is_prose(texts, len(cells)) else "category"


def _is_code(text: str, number: float) -> bool:
    return bool(LEADING_ZERO.match(text)) or (text.isdigit() and number >= MAX_EXACT_INTEGER)


def _is_prose(texts: Collection[str], rows: int) -> bool:
    """Values of several words that seldom repeat."""
    return len(texts) > rows / 2 and sum(len(text.split()) for text in texts) > 3 * len(texts)


def _labels(cell: str) -> list[str]:
    if cell.startswith(f"{NESTED_MARKER}["):
        elements = [each for each in json.loads(cell[1:]) if each is not None]
        parts = [each if isinstance(each, str) else json.dumps(each) for each in elements]
    else:
        parts = cell.removeprefix(NESTED_MARKER).split("|")
    return list(dict.fromkeys(filter(None, map(str.strip, parts))))


def _label(cell: str) -> str | None:
    if cell.startswith(f"{NESTED_MARKER}["):
        return "|".join(_labels(cell)) or None
    return cell.removeprefix(NESTED_MARKER)
