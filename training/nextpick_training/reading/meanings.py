"""How a log's types and values are understood, for `inspect`."""

import math
from typing import Any

import numpy as np

from nextpick.data.events import EventLog
from nextpick.kernels.cancelling import DISLIKE, NEUTRAL, PURCHASE, REMOVAL, RETURN
from nextpick.rules import Rules
from nextpick.users.meaning import Meaning

OTHER_KINDS = {"dislike": DISLIKE, "return": RETURN, "removal": REMOVAL, "neutral": NEUTRAL}


def describe_meanings(log: EventLog, rules: Rules) -> dict[str, Any]:
    """Give each type's meaning, that of the values, and the number of events of each kind."""
    meaning = Meaning.of(rules)
    kinds = meaning.kinds_of(meaning.rules_in(log), log.extra("values"))
    counts = {"positive": int((kinds <= PURCHASE).sum())}
    for name, kind in OTHER_KINDS.items():
        counts[name] = int((kinds == kind).sum())
    return {
        "types": {name: meaning.of_type(name).means for name in log.type_names},
        "values": _describe_values(log, meaning),
        "events": {name: count for name, count in counts.items() if count},
    }


def _describe_values(log: EventLog, meaning: Meaning) -> str | None:
    if np.isnan(log.extra("values")).all():
        return None
    rules = meaning.rules
    if rules.threshold is not None:
        return f"A rating under {rules.threshold:g} is a dislike."
    sentences = []
    rated = [name for name in log.type_names if not math.isnan(meaning.of_type(name).threshold)]
    all_rated = None in meaning.scale.types or (rated and len(rated) == len(log.type_names))
    if rated or all_rated:
        scope = "" if all_rated else f" of the type {' or '.join(rated)}"
        sentences.append(f"A rating{scope} under {meaning.scale.threshold:g} is a dislike.")
        if meaning.scale.unrated is not None:
            sentences.append(f"{meaning.scale.unrated:g} stands for no rating.")
    if rules.value is not None:
        sentences.append(f"A greater {rules.value} weighs more, and a negative one is a return.")
    elif rules.infer and not all_rated:
        sentences.append("A negative value is a return.")
    return " ".join(sentences) or "Values are ignored."
