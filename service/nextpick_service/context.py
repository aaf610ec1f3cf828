"""What a worker answers with, and how a route gets hold of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fastapi import Request

from nextpick.analytics.recorder import ImpressionRecorder, open_recorder
from nextpick.config.settings import Settings
from nextpick.config.types import Id
from nextpick.errors import ParameterError
from nextpick.runtime.router import ExperimentRouter
from nextpick.runtime.runtime import Runtime, open_runtime
from nextpick.schemas.records import StrictBody
from nextpick.schemas.requests import ListQuery
from nextpick.schemas.responses import recommendation_to_json
from nextpick_service.batching import EventWriteBatcher, RecommendationBatcher
from nextpick_service.telemetry.logs import current_request_id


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


class ItemIdQuery(StrictBody):
    item: Id


class UserIdQuery(StrictBody):
    user: Id


def get_app_context(request: Request) -> AppContext:
    app_context: AppContext = request.state.desk
    return app_context


def get_runtime(request: Request) -> Runtime:
    return get_app_context(request).runtime


def reject_query_string(
    request: Request, message: str = "This route takes its fields in the body."
) -> None:
    for name in request.query_params:
        raise ParameterError(name, message, request_part="query")


def reject_parameters(request: Request) -> None:
    reject_query_string(request, "This route takes no parameters.")
