"""Warning of events that look as if they do not all mean "more of this"."""

import json
import re

import numpy as np

from nextpick.data.arrays import Array
from nextpick.data.attributes import plain
from nextpick.data.events import EventLog
from nextpick.rules import EventRules
from nextpick.terminal import warn
from nextpick_training.reading.source import quoted

GUESSES = {
    "dislike": re.compile(r"dislike|thumbs?down|downvote|notinterested"),
    "return": re.compile(r"^(return|refund|cancel)"),
    "purchase": re.compile(r"purchase|^buy|^bought|^order|transaction"),
}
MOST_TYPES = 20


def advise(events: EventLog, value_name: str, rules: EventRules) -> None:
    """Each warning ends with the lines of config that would settle it."""
    values = events.extra("values")
    if rules.value is None and len(values := values[~np.isnan(values)]):
        _advise_on_values(value_name, values)
    if rules.types:
        if others := [name for name in events.type_names if name not in rules.types]:
            names = ", ".join(map(quoted, others[:MOST_TYPES]))
            warn(
                f"The config does not list the event types {names}. "
                "In files they count as positives of weight 1, but live ones are refused."
            )
        return
    guesses = {name: _guess(name) for name in events.type_names[:MOST_TYPES]}
    if {"dislike", "return"} & set(guesses.values()):
        lines = [f'{json.dumps(name)} = {{ means = "{each}" }}' for name, each in guesses.items()]
        _suggest("Some event types look like dislikes or returns", "[events.types]", *lines)


def _guess(name: str) -> str:
    return next((means for means, like in GUESSES.items() if like.search(plain(name))), "interest")


def _advise_on_values(name: str, values: Array) -> None:
    low, high, words = values.min(), values.max(), plain(name)
    if low == high:
        return
    sized = re.search(r"quantity|qty|amount|price", words)
    on_a_scale = low >= 0 and high in (5, 10) and bool((values * 2 % 1 == 0).all())
    if re.search(r"rating|stars", words) or (on_a_scale and not sized):
        threshold = f"threshold = {np.ceil(low + 0.625 * (high - low)):g}  # lower is a dislike"
        cause = f"{quoted(name)} looks like ratings from {low:g} to {high:g}"
        _suggest(cause, "[events]", 'value = "rating"', threshold)
    elif low < 0 or sized:
        kind = "amount" if re.search(r"amount|price", words) or (values % 1).any() else "quantity"
        returns = (
            f", of which {(values < 0).sum():,} are negative, as returns are" if low < 0 else ""
        )
        _suggest(
            f"{quoted(name)} looks like each event's {kind}{returns}",
            "[events]",
            f'value = "{kind}"',
        )


def _suggest(cause: str, *lines: str) -> None:
    config = "".join(f"\n    {line}" for line in lines)
    warn(f"{cause}, but every event counts as a positive until the config says:\n{config}\n")
