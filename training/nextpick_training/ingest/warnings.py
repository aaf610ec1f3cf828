"""Warns about input that can be read, but may not mean what was intended."""

import re
from collections.abc import Callable, Iterable
from unicodedata import normalize

import numpy as np

from nextpick.config.rules import EventRules, SiteRules
from nextpick.data.attributes import AttributeTable, normalise_name
from nextpick.data.events import DAY, NO_TIME, SECOND, EventLog, now_micros, to_iso
from nextpick.data.ids import UNKNOWN
from nextpick.users.ratings import is_rating_column, with_rating_scale
from nextpick.util.console import warn
from nextpick_training.ingest.raw_table import quote_value

MAX_LISTED_TYPES = 20
QUANTITY_COLUMN_PATTERN = re.compile("quantity|qty|amount|price")
COMMON_TOP_RATINGS = (5, 10)
YEAR = 365 * DAY
MAX_CLOCK_DRIFT = 300 * SECOND
"""Two working clocks may differ by this much."""


def warn_of_near_duplicates(
    description: str, values: Iterable[str], canonicalise: Callable[[str], str]
) -> None:
    """Warn of the first two values that differ but have the same canonical form.

    They are not merged, because the API takes IDs, types and labels exactly as they are sent.
    `description` says what the values are, in the plural.
    """
    first_spellings: dict[str, str] = {}
    for value in values:
        canonical = canonicalise(normalize("NFKC", value))
        first = first_spellings.setdefault(canonical, value)
        if first == value:
            continue
        pair = f"{quote_value(first)} and {quote_value(value)}"
        if normalize("NFC", first) == normalize("NFC", value):
            # The two would look the same on screen, so show their code points.
            pair = pair.encode("ascii", "backslashreplace").decode()
        warn(f"{pair} count as two {description}. If they are one, spell them alike.")
        return


def canonical_id(id_: str) -> str:
    """Return an ID without the `.0` that a spreadsheet may have added."""
    return id_.removesuffix(".0")


def canonical_label(label: str) -> str:
    """Return a label without its case, extra spaces or final full stop.

    Other punctuation is kept, since it tells `A+` from `A-`.
    """
    words = label.casefold().split()
    return " ".join(words).removesuffix(".")


def warn_of_few_matches(
    source_name: str, role: str, table: AttributeTable, ids_with_events: list[str]
) -> None:
    """Warn if an items or users table lacks most of the IDs that the events have."""
    missing = np.flatnonzero(table.ids.rows(ids_with_events) == UNKNOWN)
    id_count = len(ids_with_events)
    if len(missing) > id_count / 2:
        table_example = quote_value(table.ids.id(0))
        event_example = quote_value(ids_with_events[missing[0]])
        warn(
            f"{source_name} matches only {id_count - len(missing):,} of the {id_count:,} "
            f"{role}s with events. Its IDs look like {table_example}, and the events' like "
            f"{event_example}. Check that both files use the same IDs."
        )


def warn_of_odd_times(events: EventLog) -> None:
    """Warn if only some events have times, if some lie ahead, or if all lie in 1970."""
    if not events.has_times:
        return
    if (events.times == NO_TIME).any():
        warn("Only some files have times. Events without one count as older than all the others.")
    last_time = int(events.times.max())
    ahead_count = int((events.times > now_micros() + MAX_CLOCK_DRIFT).sum())
    if ahead_count:
        subject = "1 event lies" if ahead_count == 1 else f"{ahead_count:,} events lie"
        warn(
            f"{subject} ahead of this machine's clock, up to {to_iso(last_time)}. "
            "Such events are kept, since a local time without its zone is read as UTC. "
            "Export times with their zone, or check the clocks."
        )
    elif 0 <= last_time < YEAR:
        warn(
            f"The times are read as epoch seconds, and end at {to_iso(last_time)}. "
            "Their order holds, but if they are day numbers from a spreadsheet, "
            "export them as ISO 8601 dates."
        )


def warn_of_unclear_events(events: EventLog, value_name: str, rules: EventRules) -> None:
    """Warn of values that could be ratings, and of event types that the config leaves out."""
    if rules.infer and rules.value is None:
        _warn_of_possible_ratings(events, value_name, rules)
    if not rules.types:
        return
    unlisted_types = [name for name in events.type_names if name not in rules.types]
    if unlisted_types:
        names = ", ".join(quote_value(name) for name in unlisted_types[:MAX_LISTED_TYPES])
        warn(
            f"The config does not list the event types {names}. "
            "In files they have the weight 1, but live ones are refused."
        )


def _warn_of_possible_ratings(events: EventLog, name: str, rules: EventRules) -> None:
    """Suggest a config if the values look like ratings, but are not read as such.

    Values from 1 to 5 under a name such as `value` could as well be quantities.
    """
    values = events.extra_column("values")
    values = values[~np.isnan(values)]
    if not len(values):
        return
    if with_rating_scale(SiteRules(events=rules), events, name).rating_scale:
        return
    low = values.min()
    high = values.max()
    in_half_steps = bool((values * 2 % 1 == 0).all())
    fits_a_scale = low >= 0 and high in COMMON_TOP_RATINGS and in_half_steps
    could_be_ratings = fits_a_scale and not QUANTITY_COLUMN_PATTERN.search(normalise_name(name))
    if low < high and (could_be_ratings or is_rating_column(name)):
        warn(
            f"{quote_value(name)} runs from {low:g} to {high:g}, and could hold ratings or counts. "
            "Low values are no dislikes unless the config says:\n"
            "    [events]\n"
            '    value = "rating"\n'
            f"    threshold = {high / 2:g}  # lower is a dislike\n"
        )
