"""A purchase that both a page and the backend have sent."""

import numpy as np
import pytest

from nextpick.config.rules import EventRules
from nextpick.data.events import PUBLIC, EventLog
from nextpick.users.event_meanings import EventMeanings


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ("page", [1]),
        ("page backend", [0, 1]),
        ("page backend return", [0, 0, 0]),
        ("backend page return", [0, 0, 0]),
        ("backend return page", [0, 0, 1]),
        ("page page return", [1, 0, 0]),
    ],
)
def test_the_page_s_copy_does_not_count_and_does_not_outlive_a_return(events, expected):
    # Another item, which only the page reported, comes first.
    names = np.array(["page", *events.split()])
    items = np.minimum(np.arange(len(names)), 1)
    extras = {"types": (names == "return").astype(np.int32), "flags": (names == "page") * PUBLIC}
    log = EventLog.from_rows(np.zeros_like(items), items, None, extras, ("purchase", "return"))
    meanings = EventMeanings(EventRules())
    weighed = meanings.weigh(log.items, meanings.log_rule_indices(log), log.extra_column("values"))
    assert weighed.weights.tolist() == [1, *expected]
