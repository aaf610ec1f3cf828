"""What a worker answers with, and the way from a query to the bytes of its list."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from nextpick.answering.answers import as_json
from nextpick.answering.query import ListQuery
from nextpick.config import Settings
from nextpick.live.dispatch import Dispatcher
from nextpick.live.live import open_live
from nextpick.measuring.recorder import Recorder, open_recorder
from nextpick_service.convoy import ListConvoy, WritingConvoy
from nextpick_service.watching.logs import request_id


class Desk:
    def __init__(self, dispatcher: Dispatcher, recorder: Recorder) -> None:
        self.live, self.dispatcher, self.recorder = dispatcher.live, dispatcher, recorder
        self.lists = ListConvoy(self.live.settings.max_wait_ms / 1000)
        self.writing = WritingConvoy()
        self.live.on_events = recorder.note_events

    async def serve(self, query: ListQuery, state: dict[str, Any], size: int = 1) -> bytes:
        """`state` is the request's. The answer stays in it for the log."""
        answer = state["answer"] = await self.lists.join(self.dispatcher.answer(query), size)
        answer.request_id = request_id.get()
        self.recorder.note_list(query, answer)
        request_id.set(answer.request_id)
        return as_json(answer)


@contextmanager
def open_desk(settings: Settings) -> Iterator[Desk]:
    with open_live(settings, serving=True) as live:
        dispatcher = Dispatcher(live)
        with dispatcher.following(), open_recorder(dispatcher) as recorder, recorder.running():
            yield Desk(dispatcher, recorder)
