"""Pointing out two values that are probably one, written in two ways.

They are not merged: the API takes IDs, types and labels exactly as they are sent.
"""

from collections.abc import Callable, Iterable
from unicodedata import normalize

from nextpick.terminal import warn
from nextpick_training.reading.source import quote_value


def warn_of_near_duplicates(
    things: str, values: Iterable[str], essence: Callable[[str], str]
) -> None:
    """Names the first two values that have the same essence."""
    firsts: dict[str, str] = {}
    for value in values:
        if (first := firsts.setdefault(essence(normalize("NFKC", value)), value)) != value:
            pair = f"{quote_value(first)} and {quote_value(value)}"
            if normalize("NFC", first) == normalize("NFC", value):
                pair = pair.encode("ascii", "backslashreplace").decode()
            warn(f"{pair} count as two {things}. If they are one, spell them alike.")
            return


def canonical_id(id_: str) -> str:
    return id_.removesuffix(".0")


def canonical_label(label: str) -> str:
    """Keeps most punctuation, which tells `A+` from `A-`."""
    return " ".join(label.casefold().split()).removesuffix(".")
