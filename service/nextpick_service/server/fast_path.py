"""A short cut to the two busiest routes, for requests that are in order.

FastAPI's routing, middleware and parsing cost more than all the recall paths do. It still
documents these routes, and takes any request that is to be refused.
"""

from contextlib import suppress
from functools import cache
from typing import Any, get_origin
from urllib.parse import unquote_plus

from pydantic import BaseModel, ValidationError
from starlette.types import ASGIApp, Receive, Scope, Send

from nextpick.errors import ParameterError
from nextpick.schemas.requests import Query, SimilarQuery

FAST_PATH_ROUTES = {each.route: each for each in (Query, SimilarQuery)}
JSON_CONTENT_TYPE = (b"content-type", b"application/json")


class FastPath:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        body = None
        if scope.get("method") == "GET" and scope["path"] in FAST_PATH_ROUTES:
            model, state = FAST_PATH_ROUTES[scope["path"]], scope["state"]
            with suppress(ValidationError, ParameterError):
                query = model.model_validate(parse_query_string(model, scope["query_string"]))
                body = await state["desk"].answer_query(query, state)
        if body is None:
            await self.app(scope, receive, send)
            return
        headers = [(b"content-length", b"%d" % len(body)), JSON_CONTENT_TYPE]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": body})


def parse_query_string(model: type[BaseModel], query_string: bytes) -> dict[str, Any]:
    lists = _lists_of(model)
    fields: dict[str, Any] = {}
    for pair in filter(None, query_string.decode("latin-1").split("&")):
        name, _, value = pair.partition("=")
        if "%" in pair or "+" in pair:
            name, value = unquote_plus(name), unquote_plus(value)
        if name in lists:
            fields.setdefault(name, []).append(value)
        else:
            fields[name] = value
    return fields


@cache
def _lists_of(model: type[BaseModel]) -> set[str]:
    return {n for n, field in model.model_fields.items() if get_origin(field.annotation) is list}
