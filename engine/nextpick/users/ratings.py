"""Inferring the scale of a log's ratings, which decides which of them are dislikes."""

import re

import numpy as np

from nextpick.config.rules import RatingScale, SiteRules
from nextpick.data.arrays import Array, Bools
from nextpick.data.attributes import normalise_name
from nextpick.data.events import MATCHED, NO_KEY, NO_TYPE, PUBLIC, EventLog
from nextpick.users.type_names import infer_meaning

RATING_COLUMN_PATTERN = re.compile("rating|stars")
COMMON_SCALE_MAXIMA = (1, 3, 5, 10, 100)
MAX_STARS = 5

TOP_QUANTILE = 0.9
"""The scale's top is judged from this quantile of the users' highest ratings.

That way one user's absurd rating does not change it.
"""

MIN_RATINGS_FOR_COUNT_CHECK = 50
"""Fewer values than this are too few to be recognised as likes or counts."""

MIN_ZERO_SHARE_FOR_UNRATED = 1 / 3
"""If more than this share of the values are 0, then 0 means "not rated"."""

MIN_LOW_SHARE_FOR_COUNTS = 0.6
"""If more than this share of the values would be dislikes, they are counts and not ratings."""


def is_rating_column(name: str | None) -> bool:
    """Return whether the name of a value column says that it holds ratings."""
    return name is not None and RATING_COLUMN_PATTERN.search(normalise_name(name)) is not None


def with_rating_scale(rules: SiteRules, log: EventLog, value_column: str | None) -> SiteRules:
    """Return the rules with the rating scale that the log shows.

    The rules are unchanged if they do not leave values to inference, or if the log has no ratings.
    Values are ratings if the name of their column or of their event's type says so. An inherited
    scale is replaced, since it may rest on a site's first few ratings.
    """
    if not rules.events.infer or rules.events.value is not None:
        return rules
    rated = _rated_events(log, is_rating_column(value_column))
    if not rated.any():
        return rules
    # Anyone can send ratings with the public key, so they decide only if there are no others.
    trusted = rated & ((log.extra_column("flags") & PUBLIC) == 0)
    if trusted.any():
        rated = trusted
    return rules.model_copy(update={"rating_scale": _infer_scale(log, rated)})


def _rated_events(log: EventLog, in_rating_column: bool) -> Bools:
    """Return a mask [events] of the events whose value is a rating."""
    if "values" not in log.extras:
        return np.zeros(len(log), bool)
    # The last entry is for NO_TYPE, which is -1.
    meanings = [*map(infer_meaning, log.type_names), None]
    types = log.extra_column("types")
    is_rating_type = np.array([meaning == "rating" for meaning in meanings])
    rated = is_rating_type[types]
    if in_rating_column:
        # A column's name says nothing of live events, whose values may be prices or quantities.
        is_only_exported = log.extra_column("prints") == NO_KEY
        is_live_and_exported = (log.extra_column("flags") & MATCHED) != 0
        is_plain_type = np.array([meaning is None for meaning in meanings])
        rated |= is_plain_type[types] & (is_only_exported | is_live_and_exported)
    return np.asarray(rated & ~np.isnan(log.extras["values"]))


def _infer_scale(log: EventLog, rated: Bools) -> RatingScale | None:
    """Return the scale of the rated events, or None if their values do not look like ratings."""
    values = log.extras["values"][rated]
    highest = np.full(log.user_count, -np.inf)
    np.maximum.at(highest, log.users[rated], values)
    usual_highest = _usual_highest(highest[np.isfinite(highest)])
    top = next((maximum for maximum in COMMON_SCALE_MAXIMA if usual_highest <= maximum), None)
    if top is None:
        return None
    # A few ones may be the worst of five stars. Many, and nothing else, are likes.
    are_many_ones = values.min() == 1 and len(values) >= MIN_RATINGS_FOR_COUNT_CHECK
    if top == 1 and values.min() == values.max() and not are_many_ones:
        return None

    unrated = _unrated_value(values, top)
    if unrated is not None:
        values = values[values != unrated]
    # On a scale such as -10 to 10, the middle is 0.
    is_signed = len(values) > 0 and (values < 0).mean() > 1 - TOP_QUANTILE
    threshold = 0.0 if is_signed else top / 2
    if top > 1 and _look_like_counts(values, threshold):
        return None
    codes = np.unique(log.extra_column("types", rated)).tolist()
    types = tuple(None if code == NO_TYPE else log.type_names[code] for code in codes)
    return RatingScale(threshold=threshold, unrated=unrated, types=types)


def _usual_highest(highest: Array) -> float:
    """Return the rating that shows the scale's top, given each user's highest rating [users].

    Among few users the quantile is the greatest value. So beyond five stars, a second user must
    have gone as high.
    """
    quantile = float(np.quantile(highest, TOP_QUANTILE, method="higher"))
    if len(highest) < 2:
        return quantile
    second_highest = float(np.partition(highest, -2)[-2])
    return min(quantile, max(second_highest, MAX_STARS))


def _unrated_value(values: Array, top: int) -> float | None:
    """Return the value, 0 or -1, that some exports write for an item used but not rated."""
    if top < MAX_STARS:
        return None
    if values.min() == -1:
        return -1.0
    if values.min() == 0 and (values == 0).mean() > MIN_ZERO_SHARE_FOR_UNRATED:
        return 0.0
    return None


def _look_like_counts(values: Array, threshold: float) -> bool:
    """Return whether the values are too often low to be ratings.

    Play counts are like that, and so are strengths such as 1 for a view and 5 for a purchase.
    """
    if len(values) < MIN_RATINGS_FOR_COUNT_CHECK:
        return False
    return bool((values < threshold).mean() > MIN_LOW_SHARE_FOR_COUNTS)
