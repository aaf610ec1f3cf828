"""Attribute values, between JSON and the columns that hold them."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from nextpick.data.attributes import BOOLEANS, AttributeKind, AttributeValue, is_text_name

MAX_EXACT_INTEGER = 2**53
MAX_COORDINATE = float(np.finfo(np.float32).max)
EXPECTED_BY_KIND = {
    "number": "a number",
    "boolean": "true or false",
    "list": "a list of text",
    "category": "one text",
    "text": "one text",
}

AttributeShape = tuple[AttributeKind, int]
"""An attribute's kind, and the length of its vectors if it has any."""

TITLE_WORDS = ("title", "name", "description")


def infer_shape(name: str, value: Any) -> AttributeShape:
    """What a new attribute becomes. As in files, a list of whole numbers is a list of codes."""
    if isinstance(value, list):
        numbers = all(type(each) in (int, float) for each in value)
        is_vector = numbers and len(value) > 1 and float in map(type, value)
        return ("vector", len(value)) if is_vector else ("list", 0)
    if isinstance(value, str):
        return "text" if is_text_name(name) else "category", 0
    return "boolean" if isinstance(value, bool) else "number", 0


def value_from_json(name: str, shape: AttributeShape, value: Any) -> AttributeValue:
    """Raises ValueError, which names the attribute, for a value of another kind."""
    kind, length = shape
    parts = value if isinstance(value, list) else [value]
    if value is None or not parts:
        return None
    if kind == "number" and type(value) in (int, float) and abs(value) <= 1e308:
        return float(value)
    if kind == "boolean" and str(value).lower() in BOOLEANS:
        return BOOLEANS[str(value).lower()]
    if kind == "vector" and len(parts) == length and all(map(_is_coordinate, parts)):
        return np.array(parts, np.float32)
    if kind in ("list", "category", "text") and all(type(each) in (str, int) for each in parts):
        labels = list(dict.fromkeys(str(each) for each in parts if each != ""))
        if kind == "list" or not labels:
            return labels or None
        if len(labels) == 1:
            return labels[0]
    wanted = EXPECTED_BY_KIND.get(kind, f"a list of {length:,} numbers")
    raise ValueError(f"{name!r} takes {wanted}, not {repr(value)[:80]}.")


def coerce_attributes(
    shapes: dict[str, AttributeShape], attributes: Mapping[str, Any]
) -> dict[str, AttributeValue]:
    """Stored values as columns take them. New names join `shapes`.

    A value is blank if a later file has given its attribute another kind.
    """
    values: dict[str, AttributeValue] = {}
    for name, value in attributes.items():
        if name in shapes or value not in (None, []):
            values[name] = None
            with suppress(ValueError):
                values[name] = value_from_json(
                    name, shapes.setdefault(name, infer_shape(name, value)), value
                )
    return values


def value_to_json(value: AttributeValue) -> Any:
    if isinstance(value, np.ndarray):
        return [float(str(each)) for each in value]
    whole = isinstance(value, float) and value.is_integer() and abs(value) < MAX_EXACT_INTEGER
    return int(value) if whole else value  # type: ignore[arg-type]


def _is_coordinate(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= MAX_COORDINATE


def find_title_attribute(
    kinds: Mapping[str, AttributeKind], preferred: str | None = None
) -> str | None:
    """The attribute that is named like a title, or else the first text."""
    if preferred in kinds:
        return preferred
    labelled = [name for name, kind in kinds.items() if kind in ("text", "category")]
    named = [name for word in TITLE_WORDS for name in labelled if word in name.lower()]
    texts = [name for name in (*named, *labelled) if kinds[name] == "text"]
    return next(iter(texts + named), None)
