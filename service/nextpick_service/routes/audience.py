"""The route that finds an item's audience. It takes seconds, so it runs in a thread."""

import math
import threading

import orjson
from fastapi import APIRouter, Request, Response

from nextpick.errors import OverloadedError
from nextpick.runtime.audience import find_audience
from nextpick.schemas.audience import Audience, AudienceQuery
from nextpick.storage.health import request_arrival
from nextpick_service.context import get_runtime, reject_query_string
from nextpick_service.http.body import JsonRoute
from nextpick_service.http.permissions import requires

_search_lock = threading.Lock()
"""A search takes its time from the worker's lists, so only one runs at once."""

router = APIRouter(route_class=JsonRoute, tags=["Recommendations"])


@router.post("/audience", response_model=Audience)
@requires("admin")
def audience(request: Request, query: AudienceQuery) -> Response:
    """Find the users who are most likely to want an item. The worker is slower meanwhile."""
    reject_query_string(request)
    # The search waits for a store that has failed, where other requests are refused at once.
    request_arrival.set(math.inf)
    if not _search_lock.acquire(blocking=False):
        raise OverloadedError
    try:
        found = find_audience(get_runtime(request), query)
    finally:
        _search_lock.release()
    return Response(orjson.dumps(found), media_type="application/json")
