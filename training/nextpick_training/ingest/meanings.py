"""How a log's types and values are understood, for `inspect`."""

import math
from typing import Any

import numpy as np

from nextpick.config.rules import SiteRules
from nextpick.data.events import EventLog
from nextpick.kernels.event_kinds import DISLIKE, NEUTRAL, PURCHASE, REMOVAL, RETURN
from nextpick.users.event_meanings import EventMeanings

NON_POSITIVE_KINDS = {"dislike": DISLIKE, "return": RETURN, "removal": REMOVAL, "neutral": NEUTRAL}


def describe_meanings(log: EventLog, rules: SiteRules) -> dict[str, Any]:
    """Give each type's meaning, that of the values, and the number of events of each kind."""
    meanings = EventMeanings.from_rules(rules)
    kinds = meanings.classify(meanings.log_rule_indices(log), log.extra_column("values"))
    counts = {"positive": int((kinds <= PURCHASE).sum())}
    for name, kind in NON_POSITIVE_KINDS.items():
        counts[name] = int((kinds == kind).sum())
    return {
        "types": {name: meanings.rule_for_type(name).means for name in log.type_names},
        "values": _describe_values(log, meanings),
        "events": {name: count for name, count in counts.items() if count},
    }


def _describe_values(log: EventLog, meanings: EventMeanings) -> str | None:
    if np.isnan(log.extra_column("values")).all():
        return None
    rules = meanings.rules
    if rules.threshold is not None:
        return f"A rating under {rules.threshold:g} is a dislike."
    sentences = []
    rated = [
        name for name in log.type_names if not math.isnan(meanings.rule_for_type(name).threshold)
    ]
    all_rated = None in meanings.scale.types or (rated and len(rated) == len(log.type_names))
    if rated or all_rated:
        scope = "" if all_rated else f" of the type {' or '.join(rated)}"
        sentences.append(f"A rating{scope} under {meanings.scale.threshold:g} is a dislike.")
        if meanings.scale.unrated is not None:
            sentences.append(f"{meanings.scale.unrated:g} stands for no rating.")
    if rules.value is not None:
        sentences.append(f"A greater {rules.value} weighs more, and a negative one is a return.")
    elif rules.infer and not all_rated:
        sentences.append("A negative value is a return.")
    return " ".join(sentences) or "Values are ignored."
