"""Finding the items that a user has often been shown in a list, and has ignored."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache

import numpy as np

from nextpick.catalogue.catalogue import Catalogue
from nextpick.data.arrays import NO_ROWS, Rows
from nextpick.data.events import DAY, NO_TIME, VISIT_GAP
from nextpick.recommender.candidates import CandidateGenerator
from nextpick.recommender.options import RequestOptions
from nextpick.recommender.sources.common import user_events
from nextpick.storage.impressions import Impression, ScenarioQuery
from nextpick.util.batching import Batchable

ROTATION_RULE = "rotated"


def find_ignored_rows(generator: CandidateGenerator, options: RequestOptions) -> Batchable[Rows]:
    """Return the items that this list has shown in `rotate_after` visits without a response.

    Only the visits after the user's last positive event on an item count. The lists of the last
    VISIT_GAP are not read, so that a page does not change while the user is looking at it. Lists
    that follow each other within that time are one visit, so a reload ignores nothing.
    """
    state = generator.state
    reader = generator.impression_reader
    min_visits = options.scenario.rotate_after
    # Without the live events, an item that the user has clicked would look ignored.
    has_events = "store_unavailable" not in generator.degraded
    if not min_visits or reader is None or options.user_hash is None or not has_events:
        return NO_ROWS

    now = generator.context.now
    since = now - int(state.settings.impressions.retention_days * DAY)
    query = ScenarioQuery(options.user_hash, options.scenario_name, since, now - VISIT_GAP)
    impressions: list[Impression] | None = yield reader, query
    if impressions is None:
        generator.degraded.append("impressions_unavailable")
        return NO_ROWS

    catalogue = state.catalogue
    recent_rows = catalogue.representatives(catalogue.find_rows(options.recent)).tolist()
    visits_by_row = {
        row: starts
        for row, starts in _find_visits_by_row(catalogue, reversed(impressions)).items()
        if len(starts) >= min_visits and row not in recent_rows
    }
    if not visits_by_row:
        return NO_ROWS
    response_times = _find_latest_positives(generator, list(visits_by_row))
    ignored = [
        row
        for row, starts in visits_by_row.items()
        if starts[-min_visits] > response_times.get(row, NO_TIME)
    ]
    return catalogue.with_variants(np.array(ignored, np.int32))


def _find_visits_by_row(
    catalogue: Catalogue, impressions: Iterable[Impression]
) -> dict[int, list[int]]:
    """Return the start of each visit that showed each product. Impressions come oldest first."""

    @cache
    def row_of(item: str) -> int:
        return int(catalogue.representatives(catalogue.ids.rows([item]))[0])

    visits_by_row = defaultdict[int, list[int]](list)
    visit_start = NO_TIME
    previous_time = NO_TIME
    for impression in impressions:
        if impression.time - previous_time > VISIT_GAP:
            visit_start = impression.time
        previous_time = impression.time
        for item in impression.items:
            starts = visits_by_row[row_of(item)]
            if not starts or starts[-1] != visit_start:
                starts.append(visit_start)
    return visits_by_row


def _find_latest_positives(generator: CandidateGenerator, rows: list[int]) -> dict[int, int]:
    """Return the time of the user's latest positive event on each of these items that has one."""
    events = user_events(generator)
    is_positive = generator.state.meanings.are_positive(events.rules, events.values)
    selected = is_positive & np.isin(events.items, rows)
    return dict(zip(events.items[selected].tolist(), events.times[selected].tolist(), strict=True))
