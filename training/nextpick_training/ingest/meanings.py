"""Describes how a log's event types and values are understood, for `nextpick inspect`."""

import math
from typing import Any

import numpy as np

from nextpick.config.rules import SiteRules
from nextpick.data.events import EventLog
from nextpick.kernels.event_kinds import DISLIKE, NEUTRAL, PURCHASE, REMOVAL, RETURN
from nextpick.users.event_meanings import EventMeanings

NON_POSITIVE_KINDS = {"dislike": DISLIKE, "return": RETURN, "removal": REMOVAL, "neutral": NEUTRAL}


def describe_meanings(log: EventLog, rules: SiteRules) -> dict[str, Any]:
    """Return each type's meaning, that of the values, and the number of events of each kind."""
    meanings = EventMeanings.from_rules(rules)
    kinds = meanings.classify(meanings.log_rule_indices(log), log.extra_column("values"))
    # The positive kinds are numbered first, and PURCHASE is the last of them.
    counts = {"positive": int((kinds <= PURCHASE).sum())}
    for name, kind in NON_POSITIVE_KINDS.items():
        counts[name] = int((kinds == kind).sum())
    return {
        "types": {name: meanings.rule_for_type(name).means for name in log.type_names},
        "values": _describe_values(log, meanings),
        "events": {name: count for name, count in counts.items() if count},
    }


def _describe_values(log: EventLog, meanings: EventMeanings) -> str | None:
    """Say in a sentence or two what the events' values mean. Return None if there are none."""
    if np.isnan(log.extra_column("values")).all():
        return None
    rules = meanings.rules
    if rules.threshold is not None:
        return f"A rating under {rules.threshold:g} is a dislike."

    scale = meanings.scale
    rated_types = [
        name for name in log.type_names if not math.isnan(meanings.rule_for_type(name).threshold)
    ]
    every_type_is_rated = bool(rated_types) and len(rated_types) == len(log.type_names)
    all_are_ratings = None in scale.types or every_type_is_rated

    sentences = []
    if rated_types or all_are_ratings:
        scope = "" if all_are_ratings else f" of the type {' or '.join(rated_types)}"
        sentences.append(f"A rating{scope} under {scale.threshold:g} is a dislike.")
        if scale.unrated is not None:
            sentences.append(f"{scale.unrated:g} stands for no rating.")
    if rules.value is not None:
        sentences.append(f"A greater {rules.value} weighs more, and a negative one is a return.")
    elif rules.infer and not all_are_ratings:
        sentences.append("A negative value is a return.")
    return " ".join(sentences) or "Values are ignored."
