from contextlib import ExitStack

import pytest

from nextpick.analytics.recorder import open_recorder
from nextpick.analytics.reports import RatesQuery, build_experiment_result, build_rates_report
from nextpick.data.events import DAY
from nextpick.runtime.router import ExperimentRouter
from nextpick.schemas.requests import Query
from nextpick.util.batching import run_one
from tests.support.views import Site


class MeasuredSite(Site):
    """A site that routes queries through experiments and records its lists and events."""

    def __init__(self, stack, **settings):
        super().__init__(stack, **settings)
        self.router = ExperimentRouter(self.runtime)
        self.recorder = stack.enter_context(open_recorder(self.router))
        self.impression_store = self.recorder.impression_store
        self.runtime.on_events = self.recorder.record_events

    def show(self, kind=Query, **fields):
        self.now += 1000
        query = kind(**fields)
        answer = run_one(self.router.answer(query))
        answer.request_id = f"{self.now:014x}{answer.request_id[14:]}"
        self.recorder.record_list(query, answer)
        self.now += 1000
        return answer

    def results(self, **query):
        self.recorder.flush(delay=0)
        return build_rates_report(self.impression_store, RatesQuery(**query), self.now // DAY)

    def experiment(self, name):
        self.recorder.flush(delay=0)
        assignment = self.router.assignments[name]
        return build_experiment_result(assignment, self.impression_store, self.now // DAY)


@pytest.fixture
def open_site(tmp_path, trained, store_url):
    locations = {"home": tmp_path, "registry": str(trained[0]), "store": store_url}
    with ExitStack() as stack:
        yield lambda **settings: MeasuredSite(stack, **locations | settings)
