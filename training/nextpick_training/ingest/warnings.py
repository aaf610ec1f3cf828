"""Warnings about input that can be read, but may not mean what was intended.

They are not merged: the API takes IDs, types and labels exactly as they are sent.
"""

import re
from collections.abc import Callable, Iterable
from unicodedata import normalize

import numpy as np

from nextpick.config.rules import EventRules, SiteRules
from nextpick.data.attributes import normalise_name
from nextpick.data.events import EventLog
from nextpick.users.ratings import is_rating_column, with_rating_scale
from nextpick.util.console import warn
from nextpick_training.ingest.raw_table import quote_value

MAX_LISTED_TYPES = 20
QUANTITY_COLUMN_PATTERN = re.compile("quantity|qty|amount|price")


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


def warn_of_unclear_events(events: EventLog, value_name: str, rules: EventRules) -> None:
    if rules.infer and rules.value is None:
        _advise_on_values(events, value_name, rules)
    unlisted = [name for name in events.type_names if rules.types and name not in rules.types]
    if unlisted:
        names = ", ".join(map(quote_value, unlisted[:MAX_LISTED_TYPES]))
        warn(
            f"The config does not list the event types {names}. "
            "In files they have the weight 1, but live ones are refused."
        )


def _advise_on_values(events: EventLog, name: str, rules: EventRules) -> None:
    """Values from 1 to 5 under a name such as `value` could as well be quantities."""
    values = events.extra_column("values")
    values = values[~np.isnan(values)]
    if not len(values) or with_rating_scale(SiteRules(events=rules), events, name).rating_scale:
        return
    low = values.min()
    high = values.max()
    on_a_scale = low >= 0 and high in (5, 10) and bool((values * 2 % 1 == 0).all())
    could_be_ratings = on_a_scale and not QUANTITY_COLUMN_PATTERN.search(normalise_name(name))
    if low < high and (could_be_ratings or is_rating_column(name)):
        warn(
            f"{quote_value(name)} runs from {low:g} to {high:g}, and could hold ratings or counts. "
            "Low values are no dislikes unless the config says:\n"
            "    [events]\n"
            '    value = "rating"\n'
            f"    threshold = {high / 2:g}  # lower is a dislike\n"
        )
