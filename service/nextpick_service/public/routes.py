"""The four routes that the public key reaches."""

import math
from collections.abc import Iterable

import orjson
from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool

from nextpick.analytics.attribution import belongs_to_user
from nextpick.data.ids import stable_hash
from nextpick.errors import ParameterError
from nextpick.runtime import events, users
from nextpick_service.context import get_app_context, get_runtime
from nextpick_service.http.body import JsonRoute
from nextpick_service.public import callers
from nextpick_service.public.events import build_events
from nextpick_service.public.pages import build_page_query, row_to_dict, without_details
from nextpick_service.public.receipts import Receipts
from nextpick_service.public.schemas import PublicEvents, PublicMerge, PublicPage, ShownRows
from nextpick_service.routes.lists import ROWS_PER_BATCH_SLOT

router = APIRouter(route_class=JsonRoute)


@router.post("/page")
async def page(request: Request, body: PublicPage) -> Response:
    """Fill the rows of a page. None is logged until its receipt comes back."""
    user = callers.identify_caller(request, body)
    callers.count_read(request, user, units=len(body.rows))
    app_context = get_app_context(request)
    runtime = app_context.runtime
    query = build_page_query(body, user, runtime.state)
    size = math.ceil(len(query.rows) / ROWS_PER_BATCH_SLOT)
    try:
        answer = await app_context.compute_page(query, request.scope["state"], size)
    except ParameterError as error:
        raise without_details(error) from error

    receipts = Receipts(runtime)
    rows = []
    for row_query, row in zip(query.row_queries, answer.rows, strict=True):
        receipt = receipts.write(app_context.recorder.prepare_impression(row_query, row))
        rows.append(row_to_dict(row, runtime.settings.public.fields) | {"receipt": receipt})
    return Response(orjson.dumps({"rows": rows}), media_type="application/json")


@router.post("/shown", status_code=204)
async def shown(request: Request, body: ShownRows) -> None:
    """Log the rows that the caller has seen, each once however often it is reported."""
    user = callers.require_caller(request, body)
    callers.count_write(request, user, units=len(body.receipts))
    _record_seen_rows(request, user, body.receipts)


@router.post("/events", status_code=204)
async def add_events(request: Request, body: PublicEvents) -> None:
    """Store the caller's events. The answer does not say which items were known."""
    user = callers.require_caller(request, body)
    callers.count_write(request, user, units=len(body.events))
    app_context = get_app_context(request)
    new_events = build_events(body.events, user, app_context.runtime.state)
    _record_seen_rows(request, user, {event.receipt for event in body.events if event.receipt})
    if new_events:
        batchable = events.add_events(app_context.runtime, new_events)
        await app_context.event_batcher.submit(batchable, size=len(new_events))


@router.post("/users/merge", status_code=204)
async def merge_visitor(request: Request, body: PublicMerge) -> None:
    """Move a visitor's history into the token's account. A visitor is merged only once."""
    account = callers.identify_account(request, body.token)
    callers.check_visitor_id(body.visitor)
    callers.count_read(request, account, units=1)
    runtime = get_runtime(request)
    if not runtime.identity_log.is_merged_away(body.visitor):
        # Every merge is kept for ever, so invented visitors are limited here too.
        callers.count_write(request, body.visitor, units=1)
        await run_in_threadpool(users.merge_users, runtime, body.visitor, account)


def _record_seen_rows(request: Request, user: str, row_receipts: Iterable[str]) -> None:
    """Log the rows of these receipts, except any that were served to another user."""
    app_context = get_app_context(request)
    receipts = Receipts(app_context.runtime)
    identity_log = app_context.runtime.identity_log
    for impression in filter(None, map(receipts.read, row_receipts)):
        is_anonymous = impression.user_hash is None
        if is_anonymous or belongs_to_user(impression, stable_hash(user), identity_log):
            app_context.recorder.record_seen(impression)
