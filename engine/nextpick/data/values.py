"""Converts attribute values between JSON and the form in which columns hold them."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from nextpick.data.attributes import BOOLEANS, AttributeKind, AttributeValue, is_text_name
from nextpick.data.dates import standardise_date
from nextpick.data.time_spellings import ISO_DATE

MAX_EXACT_INTEGER = 2**53
MAX_NUMBER = 1e308
"""About the largest float. A JSON integer can be larger."""
MAX_QUOTED_LENGTH = 80
"""How many characters of a value an error message shows."""
MAX_COORDINATE = float(np.finfo(np.float32).max)
EXPECTED_BY_KIND = {
    "number": "a number",
    "boolean": "true or false",
    "date": "a date such as 2024-01-05 or 2024-01-05T09:00:00Z",
    "list": "a list of text",
    "category": "one text",
    "text": "one text",
}

AttributeShape = tuple[AttributeKind, int]
"""An attribute's kind, and the length of its vectors if it has any."""

PLAIN_PRICE = re.compile(r"(?:[$€£¥]|[A-Z]{3} )?(\d{1,15}(?:\.\d\d?)?)(?: ?[$€£¥]| [A-Z]{3})?")
"""A price whose amount is clear without the rest of its column."""

TITLE_WORDS = ("title", "name", "description")


def infer_shape(name: str, value: Any) -> AttributeShape:
    """Infer a new attribute's kind, and its vector length, from its first value.

    As in files, a list of whole numbers is a list of codes, not a vector.
    """
    if isinstance(value, list):
        all_numbers = all(type(element) in (int, float) for element in value)
        is_vector = all_numbers and len(value) > 1 and float in map(type, value)
        return ("vector", len(value)) if is_vector else ("list", 0)
    if isinstance(value, str):
        if is_text_name(name):
            return ("text", 0)
        is_date = re.match(ISO_DATE, value) and standardise_date(value)
        return ("date", 0) if is_date else ("category", 0)
    return ("boolean", 0) if isinstance(value, bool) else ("number", 0)


def value_from_json(name: str, shape: AttributeShape, value: Any) -> AttributeValue:
    """Convert a JSON value for a column of this shape. Null and empty values give None.

    Raises ValueError, which names the attribute, for a value of another kind.
    """
    kind, length = shape
    parts = value if isinstance(value, list) else [value]
    if value is None or not parts:
        return None
    if kind == "number" and type(value) in (int, float) and abs(value) <= MAX_NUMBER:
        return float(value)
    if kind == "boolean" and str(value).lower() in BOOLEANS:
        return BOOLEANS[str(value).lower()]
    if kind == "date" and isinstance(value, str):
        date = standardise_date(value)
        if date or not value:
            return date
    if kind == "vector" and len(parts) == length and all(map(_is_coordinate, parts)):
        return np.array(parts, np.float32)
    if kind in ("list", "category", "text") and all(type(part) in (str, int) for part in parts):
        labels = list(dict.fromkeys(str(part) for part in parts if part != ""))
        if kind == "list" or not labels:
            return labels or None
        if len(labels) == 1:
            return labels[0]
    expected = EXPECTED_BY_KIND.get(kind, f"a list of {length:,} numbers")
    raise ValueError(f"{name!r} takes {expected}, not {repr(value)[:MAX_QUOTED_LENGTH]}.")


def convert_value(name: str, shape: AttributeShape, value: Any) -> AttributeValue:
    """Convert a value that may have been stored under another kind. Return None if it cannot be."""
    kind, _ = shape
    if kind == "number" and isinstance(value, str):
        price = PLAIN_PRICE.fullmatch(value)
        return float(price[1]) if price else None
    try:
        return value_from_json(name, shape, value)
    except ValueError:
        return None


def coerce_attributes(
    shapes: dict[str, AttributeShape], attributes: Mapping[str, Any]
) -> dict[str, AttributeValue]:
    """Convert stored JSON values for their columns, and add any new attribute to `shapes`.

    A value becomes None if a later file has given its attribute a kind that it does not fit.
    """
    values: dict[str, AttributeValue] = {}
    for name, value in attributes.items():
        if name not in shapes and value in (None, []):
            continue
        if name not in shapes:
            shapes[name] = infer_shape(name, value)
        values[name] = convert_value(name, shapes[name], value)
    return values


def value_to_json(value: AttributeValue) -> Any:
    """Convert a column's value for JSON. A whole number is written without a fraction."""
    if isinstance(value, np.ndarray):
        # By way of text, a float32 0.1 stays 0.1 instead of becoming 0.10000000149.
        return [float(str(coordinate)) for coordinate in value]
    if isinstance(value, float) and value.is_integer() and abs(value) < MAX_EXACT_INTEGER:
        return int(value)
    return value


def _is_coordinate(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= MAX_COORDINATE


def find_title_attribute(
    kinds: Mapping[str, AttributeKind], preferred: str | None = None
) -> str | None:
    """Choose the attribute to show as an item's title, or None if none suits.

    The order is `preferred`, a text named like a title, any text, and a category named like one.
    """
    if preferred in kinds:
        return preferred
    candidates = [name for name, kind in kinds.items() if kind in ("text", "category")]
    title_like = [name for word in TITLE_WORDS for name in candidates if word in name.lower()]
    for name in (*title_like, *candidates):
        if kinds[name] == "text":
            return name
    return title_like[0] if title_like else None
