"""The routes that recommend. The work is short, and a thread would cost more than it saves."""

from typing import Annotated

import orjson
from fastapi import APIRouter, Request, Response
from fastapi import Query as InQuery

from nextpick.schemas.requests import ExplainQuery, ListQuery, Query, RankQuery, SimilarQuery
from nextpick.schemas.responses import Explanation, Recommendation
from nextpick_service.context import get_app_context, reject_query_string
from nextpick_service.http.body import JsonRoute

ITEMS_PER_BATCH_SLOT = 100
"""Ranking this many items costs about as much as one usual list."""

router = APIRouter(route_class=JsonRoute, tags=["Recommendations"])


async def _respond(request: Request, query: ListQuery, size: int = 1) -> Response:
    body = await get_app_context(request).answer_query(query, request.scope["state"], size)
    return Response(body, media_type="application/json")


@router.get("/recommend", response_model=Recommendation)
async def recommend(request: Request, query: Annotated[Query, InQuery()]) -> Response:
    """What this user wants next, from their history as it stands now."""
    return await _respond(request, query)


@router.post("/recommend", response_model=Recommendation)
async def recommend_by_body(request: Request, query: Query) -> Response:
    """The same as GET, for lists too long for a URL."""
    reject_query_string(request)
    return await _respond(request, query)


@router.get("/similar", response_model=Recommendation)
async def similar(request: Request, query: Annotated[SimilarQuery, InQuery()]) -> Response:
    """What goes with an item or a basket. With `user`, what they have seen is left out."""
    return await _respond(request, query)


@router.post("/rank", response_model=Recommendation)
async def rank(request: Request, query: RankQuery) -> Response:
    """Your own items, the best for this user first. Hidden ones are left out."""
    reject_query_string(request)
    size = 1 + len(query.items) // ITEMS_PER_BATCH_SLOT
    return await _respond(request, query, size)


@router.get("/explain", response_model=Explanation)
async def explain(request: Request, query: Annotated[ExplainQuery, InQuery()]) -> Response:
    """Where an item stands in what /recommend would give, or which stage dropped it."""
    app_context = get_app_context(request)
    explanation = await app_context.recommendation_batcher.submit(
        app_context.experiment_router.explain(query)
    )
    return Response(orjson.dumps(explanation), media_type="application/json")
