"""The routes that return recommendations.

They run on the event loop: the work is short, and a thread would cost more than it saves.
"""

import math
from typing import Annotated

import orjson
from fastapi import APIRouter, Request, Response
from fastapi import Query as InQuery

from nextpick.schemas.page import Page, PageQuery
from nextpick.schemas.requests import ExplainQuery, ListQuery, Query, RankQuery, SimilarQuery
from nextpick.schemas.responses import Explanation, Recommendation
from nextpick_service.context import get_app_context, reject_query_string
from nextpick_service.http.body import JsonRoute
from nextpick_service.http.permissions import requires

ITEMS_PER_BATCH_SLOT = 100
"""Ranking this many items costs about as much as one usual list."""

ROWS_PER_BATCH_SLOT = 4
"""A usual page takes one slot. With more, fewer pages would share each call to the models."""

router = APIRouter(route_class=JsonRoute, tags=["Recommendations"])


async def _list_response(request: Request, query: ListQuery, size: int = 1) -> Response:
    app_context = get_app_context(request)
    body = await app_context.answer_query(query, request.scope["state"], size)
    return Response(body, media_type="application/json")


@router.get("/recommend", response_model=Recommendation)
@requires("recommend")
async def recommend(request: Request, query: Annotated[Query, InQuery()]) -> Response:
    """Recommend items for a user, from their history as it stands now."""
    return await _list_response(request, query)


@router.post("/recommend", response_model=Recommendation)
@requires("recommend")
async def recommend_by_body(request: Request, query: Query) -> Response:
    """Recommend as GET does, with the fields in the body. Use it if a URL would be too long."""
    reject_query_string(request)
    return await _list_response(request, query)


@router.get("/similar", response_model=Recommendation)
@requires("recommend")
async def similar(request: Request, query: Annotated[SimilarQuery, InQuery()]) -> Response:
    """List items that go with an item or a basket. With `user`, their seen items are left out."""
    return await _list_response(request, query)


@router.post("/page", response_model=Page)
@requires("recommend")
async def page(request: Request, query: PageQuery) -> Response:
    """Fill all the rows of a page for one user. No product is in two rows."""
    reject_query_string(request)
    size = math.ceil(len(query.rows) / ROWS_PER_BATCH_SLOT)
    body = await get_app_context(request).answer_page(query, request.scope["state"], size)
    return Response(body, media_type="application/json")


@router.post("/rank", response_model=Recommendation)
@requires("recommend")
async def rank(request: Request, query: RankQuery) -> Response:
    """Order the given items for a user, best first. Hidden items are left out."""
    reject_query_string(request)
    size = 1 + len(query.items) // ITEMS_PER_BATCH_SLOT
    return await _list_response(request, query, size)


@router.get("/explain", response_model=Explanation)
@requires("recommend")
async def explain(request: Request, query: Annotated[ExplainQuery, InQuery()]) -> Response:
    """Say where an item ranks in what /recommend would give, or which stage dropped it."""
    app_context = get_app_context(request)
    batchable = app_context.experiment_router.explain(query)
    explanation = await app_context.recommendation_batcher.submit(batchable)
    return Response(orjson.dumps(explanation), media_type="application/json")
