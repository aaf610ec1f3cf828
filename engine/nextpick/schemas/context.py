"""The context that callers send with an event or a request, such as a country or a device."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer

from nextpick.data.events import ContextPairs
from nextpick.data.segments import MAX_CONTEXT_LENGTH, MAX_CONTEXT_NAMES, context_pairs

SEPARATOR = ":"
"""Stands between a name and its value in a query string or a flag."""

ContextValues = Mapping[str, str | int | bool | None]


def _from_object(context: Any) -> ContextPairs:
    if context is None:
        return ()
    if not isinstance(context, Mapping):
        raise ValueError('should be an object, such as {"country": "DE"}')
    return _checked_pairs(context.items())


def _from_object_or_texts(context: Any) -> ContextPairs:
    """Read an object, or a list of texts such as "country:DE", which is a query string's form."""
    if not isinstance(context, list | tuple):
        return _from_object(context)
    if not all(isinstance(text, str) and SEPARATOR in text for text in context):
        raise ValueError("should be NAME:VALUE, such as country:DE")
    return _checked_pairs(text.split(SEPARATOR, 1) for text in context)


def _checked_pairs(entries: Iterable[Any]) -> ContextPairs:
    """Spell names and values as they are stored, or raise ValueError if they cannot be."""
    texts: dict[str, str] = {}
    for given_name, value in entries:
        name = _checked_text(given_name) if isinstance(given_name, str) else ""
        if not name or SEPARATOR in name:
            raise ValueError("a name should be text that is not blank and has no colon")
        if name in texts:
            raise ValueError(f"{name!r} is given twice")
        if len(texts) == MAX_CONTEXT_NAMES:
            raise ValueError(f"should have at most {MAX_CONTEXT_NAMES} names")
        if not isinstance(value, str | int | None):
            raise ValueError(f"{name!r} should be text, an integer, a boolean or null")
        texts[name] = "" if value is None else _checked_text(str(value))
    return context_pairs(texts)


def _checked_text(text: str) -> str:
    plain = text.strip().casefold()
    if len(plain) > MAX_CONTEXT_LENGTH:
        raise ValueError(f"a name or a value should have at most {MAX_CONTEXT_LENGTH} characters")
    plain.encode()  # Half of a surrogate pair could not be stored, and raises a ValueError here.
    return plain


def _to_object(context: ContextPairs) -> dict[str, str]:
    return dict(context)


EventContext = Annotated[
    ContextPairs,
    BeforeValidator(_from_object, json_schema_input_type=ContextValues | None),
    PlainSerializer(_to_object),
]
RequestContext = Annotated[
    ContextPairs,
    BeforeValidator(_from_object_or_texts, json_schema_input_type=list[str] | ContextValues | None),
    PlainSerializer(_to_object),
]
