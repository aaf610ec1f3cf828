"""The objects that all of a worker's requests share, and the helpers that routes have in common."""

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
from nextpick.schemas.page import Page, PageQuery, page_to_json
from nextpick.schemas.records import StrictBody
from nextpick.schemas.requests import ListQuery
from nextpick.schemas.responses import recommendation_to_json
from nextpick_service.batching import EventWriteBatcher, RecommendationBatcher
from nextpick_service.store_reads import StoreReadScheduler
from nextpick_service.telemetry.logs import current_request_id


class AppContext:
    """A worker's runtime, experiment router, impression recorder and batchers."""

    def __init__(self, router: ExperimentRouter, recorder: ImpressionRecorder) -> None:
        self.runtime = router.runtime
        self.experiment_router = router
        self.recorder = recorder
        max_wait_seconds = self.runtime.settings.max_wait_ms / 1000
        store_reads = StoreReadScheduler(self.runtime.store)
        self.recommendation_batcher = RecommendationBatcher(max_wait_seconds, store_reads)
        self.event_batcher = EventWriteBatcher()
        self.runtime.on_events = recorder.record_events

    async def answer_query(
        self, query: ListQuery, request_state: dict[str, Any], size: int = 1
    ) -> bytes:
        """Compute a list in the next batch, record it as an impression, and return its JSON.

        The answer is also left in `request_state`, where the request log reads it. `size` is how
        much of a batch's capacity the query takes.
        """
        batchable = self.experiment_router.answer(query)
        answer = await self.recommendation_batcher.submit(batchable, size)
        request_state["answer"] = answer
        answer.request_id = current_request_id.get()
        self.recorder.record_list(query, answer)
        # The recorder may have changed the ID, and the response's header must match its body.
        current_request_id.set(answer.request_id)
        return recommendation_to_json(answer)

    async def answer_page(
        self, query: PageQuery, request_state: dict[str, Any], size: int
    ) -> bytes:
        """Compute a page, record each row as an impression, and return its JSON."""
        page = await self.compute_page(query, request_state, size)
        for row_query, row in zip(query.row_queries, page.rows, strict=True):
            self.recorder.record_list(row_query, row)
        return page_to_json(page)

    async def compute_page(
        self, query: PageQuery, request_state: dict[str, Any], size: int
    ) -> Page:
        """Compute a page in the next batch. The request log gets the most degraded row."""
        batchable = self.experiment_router.page(query)
        page = await self.recommendation_batcher.submit(batchable, size)
        request_state["answer"] = max(page.rows, key=lambda row: len(row.degraded))
        return page


@contextmanager
def open_app_context(settings: Settings) -> Iterator[AppContext]:
    """Load the live version, and run the store sync and the recorder in the background."""
    with open_runtime(settings, serving=True) as runtime:
        router = ExperimentRouter(runtime)
        with (
            router.sync_in_background(),
            open_recorder(router) as recorder,
            recorder.run_in_background(),
        ):
            yield AppContext(router, recorder)


class ItemIdQuery(StrictBody):
    """A query string that names one item."""

    item: Id


class UserIdQuery(StrictBody):
    """A query string that names one user."""

    user: Id


def get_app_context(request: Request) -> AppContext:
    """Return the context of the worker that handles this request."""
    app_context: AppContext = request.state.app_context
    return app_context


def get_runtime(request: Request) -> Runtime:
    """Return the runtime of the worker that handles this request."""
    return get_app_context(request).runtime


def reject_query_string(
    request: Request, message: str = "This route takes its fields in the body."
) -> None:
    """Raise a ParameterError that names the URL's first parameter, if it has any."""
    if request.query_params:
        first_name = next(iter(request.query_params))
        raise ParameterError(first_name, message, request_part="query")


def reject_parameters(request: Request) -> None:
    """Raise a ParameterError if a route that takes no parameters was given one."""
    reject_query_string(request, "This route takes no parameters.")
