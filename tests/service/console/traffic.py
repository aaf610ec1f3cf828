"""Days of made-up visits, logged as a worker would have logged them."""

import random
from contextlib import ExitStack

from nextpick.analytics.recorder import open_recorder
from nextpick.data.events import DAY, SECOND
from nextpick.runtime.router import ExperimentRouter
from nextpick.schemas.requests import Query
from nextpick.storage.impressions import TIME_DIGITS, request_id_prefix
from nextpick.util.batching import run_one
from tests.support.views import Site


def simulate(settings, users, scenarios, days, visits):
    """Up to yesterday. People click the control's items less often, and low positions too."""
    rng = random.Random(0)
    with ExitStack() as stack:
        site = Site(stack, **settings)
        router = ExperimentRouter(site.runtime)
        start = site.now // DAY - days
        recorder = stack.enter_context(open_recorder(router))
        site.runtime.on_events = recorder.record_events
        for day in range(start, start + days):
            site.now = day * DAY
            events = []
            for _ in range(visits):
                site.now += SECOND
                query = Query(user=rng.choice(users), scenario=rng.choice(scenarios))
                answer = run_one(router.answer(query))
                answer.request_id = request_id_prefix(site.now) + answer.request_id[TIME_DIGITS:]
                recorder.record_list(query, answer)
                events += _responses(answer, site.now // SECOND + 1, rng)
            site.now += 60 * SECOND
            site.send(*events)
            recorder.flush(delay=0)


def _responses(answer, time, rng):
    appeal = 0.15 if answer.variant == "control" else 0.4
    about = {"user": answer.user, "request_id": answer.request_id, "time": time}
    return [
        about | {"item": item.id} | ({"type": "buy", "value": 12} if rng.random() < 0.2 else {})
        for position, item in enumerate(answer.items, 1)
        if rng.random() < appeal / position
    ]
