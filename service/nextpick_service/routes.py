"""The HTTP routes."""

from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Body, Request, Response
from fastapi import Query as InQuery

from nextpick.answering.live import Live
from nextpick.answering.query import Query, Recommendation
from nextpick.errors import ParameterError
from nextpick_service.bodies import JsonRoute
from nextpick_service.events import NewEvents, Receipt, to_stored

router = APIRouter(route_class=JsonRoute)
STORE_AWAY: dict[int | str, dict[str, Any]] = {
    503: {"description": "The store is away. Send the batch again with the same IDs."}
}


def _live(request: Request) -> Live:
    live: Live = request.state.live
    return live


def _answer(request: Request, query: Query) -> Response:
    """Runs on the event loop: the work is short, and a thread would cost more than it saves."""
    answer = _live(request).recommender.recommend(query)
    return Response(orjson.dumps(answer), media_type="application/json")


def _refuse_query_string(request: Request) -> None:
    for name in request.query_params:
        raise ParameterError(name, "This route takes its fields in the body.", place="query")


@router.get("/recommend", response_model=Recommendation)
async def recommend(request: Request, query: Annotated[Query, InQuery()]) -> Response:
    """What this user wants next, from their history as it stands now."""
    return _answer(request, query)


@router.post("/recommend", response_model=Recommendation)
async def recommend_by_body(request: Request, query: Query) -> Response:
    """The same as GET, for lists too long for a URL."""
    _refuse_query_string(request)
    return _answer(request, query)


@router.post("/events", responses=STORE_AWAY)
def add_events(request: Request, body: Annotated[NewEvents, Body()]) -> Receipt:
    """Store one event or a list. The user's next answer takes them into account, on any worker."""
    _refuse_query_string(request)
    live, events = _live(request), to_stored(body)
    accepted = live.store.add_events(events)
    if events:
        live.reader.resume()
    return Receipt(accepted=accepted, duplicates=len(events) - accepted)


@router.get("/healthz")
async def alive() -> dict[str, str]:
    """The process is alive."""
    return {"status": "ok"}


@router.get("/readyz")
async def ready(request: Request) -> dict[str, str]:
    """A version is loaded and warm. A worker takes no connection before that."""
    return {"status": "ready", "model": _live(request).recommender.version.name}
