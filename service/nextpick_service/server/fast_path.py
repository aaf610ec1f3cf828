"""Answers valid requests to the two busiest routes without going through FastAPI.

FastAPI's routing, middleware and parsing cost more than all the recall paths do. It still
documents these routes, and takes any invalid request, so that the error is the usual one.
"""

from contextlib import suppress
from functools import cache
from typing import Any, get_origin
from urllib.parse import unquote_plus

from pydantic import BaseModel, ValidationError
from starlette.types import ASGIApp, Receive, Scope, Send

from nextpick.errors import ParameterError
from nextpick.schemas.requests import Query, SimilarQuery
from nextpick_service.http.permissions import RouteTable

FAST_PATH_ROUTES = {query_type.route: query_type for query_type in (Query, SimilarQuery)}
JSON_CONTENT_TYPE = (b"content-type", b"application/json")


class FastPath:
    """ASGI middleware that answers GET /recommend and GET /similar, and passes on the rest.

    It checks no key itself: `AdmissionMiddleware`, in front of it, has checked the permission that
    the route declares. It takes over only routes that are declared as giving lists.
    """

    def __init__(self, app: ASGIApp, routes: RouteTable) -> None:
        self._app = app
        self._query_types = {
            path: query_type
            for path, query_type in FAST_PATH_ROUTES.items()
            if path in routes.list_routes
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        body = None
        if scope.get("method") == "GET" and scope["path"] in self._query_types:
            query_type = self._query_types[scope["path"]]
            request_state = scope["state"]
            with suppress(ValidationError, ParameterError):
                fields = parse_query_string(query_type, scope["query_string"])
                query = query_type.model_validate(fields)
                body = await request_state["app_context"].answer_query(query, request_state)
        if body is None:
            await self._app(scope, receive, send)
            return
        headers = [(b"content-length", b"%d" % len(body)), JSON_CONTENT_TYPE]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": body})


def parse_query_string(query_type: type[BaseModel], query_string: bytes) -> dict[str, Any]:
    """Split a query string as FastAPI does: a list field takes every value, others the last."""
    list_fields = _list_field_names(query_type)
    fields: dict[str, Any] = {}
    for pair in query_string.decode("latin-1").split("&"):
        if not pair:
            continue
        name, _, value = pair.partition("=")
        if "%" in pair or "+" in pair:
            name = unquote_plus(name)
            value = unquote_plus(value)
        if name in list_fields:
            fields.setdefault(name, []).append(value)
        else:
            fields[name] = value
    return fields


@cache
def _list_field_names(query_type: type[BaseModel]) -> set[str]:
    fields = query_type.model_fields
    return {name for name, field in fields.items() if get_origin(field.annotation) in (list, tuple)}
