"""Finding the scale of a log's ratings."""

import re

import numpy as np

from nextpick.config.rules import RatingScale, SiteRules
from nextpick.data.arrays import Array, Bools
from nextpick.data.attributes import normalise_name
from nextpick.data.events import MATCHED, NO_KEY, NO_TYPE, EventLog
from nextpick.users.type_names import infer_meaning

RATING_COLUMN_PATTERN = re.compile("rating|stars")
COMMON_SCALE_MAXIMA = (1, 3, 5, 10, 100)
MOST_STARS = 5
TOP_QUANTILE = 0.9
"""The scale's top is judged from this quantile of the users' highest ratings, so that one user's
absurd rating does not move it."""
MIN_RATINGS_FOR_COUNT_CHECK = 50


def is_rating_column(name: str | None) -> bool:
    return name is not None and RATING_COLUMN_PATTERN.search(normalise_name(name)) is not None


def with_rating_scale(rules: SiteRules, log: EventLog, value_column: str | None) -> SiteRules:
    """Give rules that leave values to inference the scale of the log's ratings, if it has any.

    Values are ratings if their column or their event's type is named so. An inherited scale is
    replaced, since it may rest on a site's first few ratings.
    """
    if not rules.events.infer or rules.events.value is not None:
        return rules
    rated = _rated_events(log, is_rating_column(value_column))
    if not rated.any():
        return rules
    return rules.model_copy(update={"rating_scale": _scale_of(log, rated)})


def _rated_events(log: EventLog, in_rating_column: bool) -> Bools:
    if "values" not in log.extras:
        return np.zeros(len(log), bool)
    meanings = [*map(infer_meaning, log.type_names), None]
    types = log.extra_column("types")
    rated = np.array([each == "rating" for each in meanings])[types]
    if in_rating_column:
        # A column's name says nothing of live events, whose values may be prices or quantities.
        is_exported = (log.extra_column("prints") == NO_KEY) | (
            log.extra_column("flags") & MATCHED != 0
        )
        rated |= np.array([each is None for each in meanings])[types] & is_exported
    return np.asarray(rated & ~np.isnan(log.extras["values"]))


def _scale_of(log: EventLog, rated: Bools) -> RatingScale | None:
    """Give None if the values do not look like ratings after all."""
    values = log.extras["values"][rated]
    highest = np.full(log.user_count, -np.inf)
    np.maximum.at(highest, log.users[rated], values)
    usual_highest = _usual_highest(highest[np.isfinite(highest)])
    top = next((each for each in COMMON_SCALE_MAXIMA if usual_highest <= each), None)
    if top is None:
        return None
    # A few ones may be the worst of five stars. Many, and nothing else, are likes.
    are_many_ones = values.min() == 1 and len(values) >= MIN_RATINGS_FOR_COUNT_CHECK
    if top == 1 and values.min() == values.max() and not are_many_ones:
        return None

    unrated = _mark_of_no_rating(values, top)
    if unrated is not None:
        values = values[values != unrated]
    is_signed = (values < 0).mean() > 1 - TOP_QUANTILE if len(values) else False
    threshold = 0.0 if is_signed else top / 2
    if top > 1 and _look_like_counts(values, threshold):
        return None
    codes = np.unique(log.extra_column("types", rated)).tolist()
    types = tuple(None if code == NO_TYPE else log.type_names[code] for code in codes)
    return RatingScale(threshold=threshold, unrated=unrated, types=types)


def _usual_highest(highest: Array) -> float:
    """Give the rating that shows the scale's top, from each user's highest.

    Among few users the quantile is the greatest value. So beyond five stars, a second user must
    have gone as high.
    """
    quantile = float(np.quantile(highest, TOP_QUANTILE, method="higher"))
    if len(highest) < 2:
        return quantile
    second = float(np.partition(highest, -2)[-2])
    return min(quantile, max(second, MOST_STARS))


def _mark_of_no_rating(values: Array, top: int) -> float | None:
    """Some exports write 0 or -1 for an item that was used and not rated."""
    if top < 5:
        return None
    if values.min() == -1:
        return -1.0
    if values.min() == 0 and (values == 0).mean() > 1 / 3:
        return 0.0
    return None


def _look_like_counts(values: Array, threshold: float) -> bool:
    """Play counts, and strengths such as 1 for a view and 5 for a purchase, are mostly low."""
    return len(values) >= MIN_RATINGS_FOR_COUNT_CHECK and bool((values < threshold).mean() > 0.6)
