"""What a worker answers with, and the way from a query to the bytes of its list."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from nextpick.answering.answers import recommendation_to_json
from nextpick.answering.query import ListQuery
from nextpick.config import Settings
from nextpick.live.dispatch import ExperimentRouter
from nextpick.live.live import open_runtime
from nextpick.measuring.recorder import ImpressionRecorder, open_recorder
from nextpick_service.convoy import EventWriteBatcher, RecommendationBatcher
from nextpick_service.watching.logs import current_request_id


class AppContext:
    def __init__(self, router: ExperimentRouter, recorder: ImpressionRecorder) -> None:
        self.runtime, self.experiment_router, self.recorder = router.runtime, router, recorder
        self.recommendation_batcher = RecommendationBatcher(
            self.runtime.settings.max_wait_ms / 1000
        )
        self.event_batcher = EventWriteBatcher()
        self.runtime.on_events = recorder.record_events

    async def answer_query(self, query: ListQuery, state: dict[str, Any], size: int = 1) -> bytes:
        """`state` is the request's. The answer stays in it for the log."""
        answer = state["answer"] = await self.recommendation_batcher.submit(
            self.experiment_router.answer(query), size
        )
        answer.request_id = current_request_id.get()
        self.recorder.record_list(query, answer)
        current_request_id.set(answer.request_id)
        return recommendation_to_json(answer)


@contextmanager
def open_app_context(settings: Settings) -> Iterator[AppContext]:
    with open_runtime(settings, serving=True) as runtime:
        router = ExperimentRouter(runtime)
        with (
            router.sync_in_background(),
            open_recorder(router) as recorder,
            recorder.run_in_background(),
        ):
            yield AppContext(router, recorder)
