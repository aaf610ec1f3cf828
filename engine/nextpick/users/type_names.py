"""Inferring what an event type means from its name, such as `Order Refunded` or `thumbs_up`."""

import re
from functools import lru_cache
from typing import Literal

from nextpick.data.attributes import normalise_name

InferredMeaning = Literal[
    "purchase", "like", "rating", "dislike", "return", "removal", "skip", "impression"
]

# Names are matched after `normalise_name`, so these have no capitals, spaces or punctuation.
_NOUN = "(orders?|purchase|transaction|payment|sale|product|item|article|content|video|track|song)"
_LIST = "(cart|basket|bag|wishlist|watchlist|playlist|list|favou?rites?|library|saved|compare)"
_STATUS = "(completed?|created?|requested|issued|processed|placed|submitted|success|event)"

_VERBS: dict[InferredMeaning, str] = {
    "return": "(partial(ly)?|full(y)?)?(return|refund)(s|ed)?|cancel(l?ed|l?ation)?|chargeback",
    "dislike": (
        "disliked?|thumbs?down|downvoted?|votedown|notinterested|notforme|hated?|hide|"
        "dismiss(ed)?|swipe(d)?left"
    ),
    "removal": (
        f"{_LIST}?{_NOUN}?(removed?|removal|deleted?){_NOUN}?(from)?{_LIST}?|"
        "un(like|love|favou?rite|save|follow|subscribe|bookmark|star(red)?|wishlist)(e?d)?"
    ),
    "skip": "skip(ped)?",
    "impression": "impressions?|shown|viewitemlist|list(view(ed)?|filtered)",
    "rating": "rated?|ratings?|starrating|stars|review(ed)?",
    "like": "liked?|thumbs?up|upvoted?|voteup|loved?|favou?rited?|swipe(d)?right",
    "purchase": (
        "purchased?|buy|bought|(placed?|completed?)?order(ed)?|transaction|sale|paid|"
        "checkoutcompleted?"
    ),
}
"""The verbs that show each meaning. If a name fits several meanings, the first one wins."""

_PATTERNS = {
    meaning: re.compile(f"{_NOUN}?({verbs}){_NOUN}?{_STATUS}?") for meaning, verbs in _VERBS.items()
}
"""A pattern must match the entire name, so that `view_refund_policy` is not a return."""


@lru_cache(maxsize=4096)
def infer_meaning(name: str) -> InferredMeaning | None:
    """Return what a type's name usually means, whatever its case and punctuation.

    None stands for any other name, such as `view` or `add_to_cart`, which shows interest.
    """
    normalised = normalise_name(name)
    for meaning, pattern in _PATTERNS.items():
        if pattern.fullmatch(normalised):
            return meaning
    return None
