from contextlib import ExitStack

import pytest

from nextpick.answering.query import Query
from nextpick.answering.steps import completed
from nextpick.data.events import DAY
from nextpick.live.dispatch import Dispatcher
from nextpick.measuring.outcomes import result_of
from nextpick.measuring.rates import RatesQuery, results
from nextpick.measuring.recorder import open_recorder
from tests.support.views import Site


class MeasuredSite(Site):
    def __init__(self, stack, **settings):
        super().__init__(stack, **settings)
        self.dispatcher = Dispatcher(self.live)
        self.recorder = stack.enter_context(open_recorder(self.dispatcher))
        self.journal, self.live.on_events = self.recorder.journal, self.recorder.note_events

    def show(self, kind=Query, **fields):
        self.now += 1000
        answer = completed(self.dispatcher.answer(query := kind(**fields)))
        answer.request_id = f"{self.now:014x}{answer.request_id[14:]}"
        self.recorder.note_list(query, answer)
        self.now += 1000
        return answer

    def results(self, **query):
        self.recorder.write(delay=0)
        return results(self.journal, RatesQuery(**query), self.now // DAY)

    def experiment(self, name):
        self.recorder.write(delay=0)
        return result_of(self.dispatcher.trials[name], self.journal)


@pytest.fixture
def open_site(tmp_path, trained, store_url):
    places = {"home": tmp_path, "registry": str(trained[0]), "store": store_url}
    with ExitStack() as stack:
        yield lambda **settings: MeasuredSite(stack, **places | settings)
