"""Reads a request's body within limits on size and time, and parses it strictly as JSON."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, ClassVar

from fastapi import HTTPException, Request, Response
from fastapi.routing import APIRoute
from pydantic_core import from_json
from starlette.requests import ClientDisconnect

from nextpick.errors import OverloadedError

MAX_BODY_BYTES = 8 * 2**20
BODY_LIMIT_KEY = "nextpick.max_body_bytes"
"""The key under which a request's scope may hold a lower limit."""

BODY_TIMEOUT_SECONDS = 30

MAX_BUFFERED_BYTES = 32 * 2**20
"""The limit on all the bodies that a worker has in memory at once."""

SMALL_BODY_BYTES = 2**16
"""A body up to this size is accepted even when that limit is reached."""

MAX_FIELDS = 100

ONE_ENTRY_TAG = "one entry"
MANY_ENTRIES_TAG = "many entries"
BODY_SHAPE_TAGS = (ONE_ENTRY_TAG, MANY_ENTRIES_TAG)
"""Pydantic's labels for the two forms of a body that may be one entry or a list."""


class JsonRoute(APIRoute):
    """A route that reads its body, if it takes one, through `JsonRequest`."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_with_limits(request: Request) -> Response:
            json_request = JsonRequest(request.scope, request.receive)
            try:
                await json_request.read_body()
                return await handle(json_request)
            finally:
                JsonRequest.total_buffered_bytes -= json_request.buffered_bytes

        return handle_with_limits if self.body_field else handle


class JsonRequest(Request):
    """A request whose body counts against the worker's memory limit and is parsed strictly."""

    total_buffered_bytes: ClassVar[int] = 0
    buffered_bytes = 0

    async def read_body(self) -> None:
        """Read the whole body, and raise if it is too large or arrives too slowly."""
        declared_size = int(self.headers.get("content-length", 0))
        self._check_size(declared_size)
        body = bytearray()
        try:
            async with asyncio.timeout(BODY_TIMEOUT_SECONDS):
                async for chunk in self.stream():
                    self._reserve_bytes(len(chunk))
                    body += chunk
        except (TimeoutError, ClientDisconnect) as error:
            detail = f"The whole body did not come within {BODY_TIMEOUT_SECONDS} seconds."
            raise HTTPException(408, detail, headers={"Connection": "close"}) from error
        self._body = bytes(body)

    async def json(self) -> Any:
        """Parse the body. Long integers stay exact; NaN, lone surrogates and deep nesting fail."""
        try:
            document = from_json(self._body, allow_inf_nan=False)
        except ValueError as error:
            raise _invalid_body_error("json_invalid", f"Invalid JSON: {error}") from error
        # Validation would describe each unknown field, which costs far more than sending it does.
        entries = document if isinstance(document, list) else [document]
        for entry in entries:
            if isinstance(entry, dict) and len(entry) > MAX_FIELDS:
                raise _invalid_body_error("too_long", f"An entry has {len(entry):,} fields")
        return document

    def _check_size(self, size: int) -> None:
        limit = self.scope.get(BODY_LIMIT_KEY, MAX_BODY_BYTES)
        if size > limit:
            raise HTTPException(413, f"The body is over {limit:,} bytes. Send smaller batches.")

    def _reserve_bytes(self, size: int) -> None:
        self.buffered_bytes += size
        JsonRequest.total_buffered_bytes += size
        self._check_size(self.buffered_bytes)
        is_large = self.buffered_bytes > SMALL_BODY_BYTES
        if is_large and self.total_buffered_bytes > MAX_BUFFERED_BYTES:
            raise OverloadedError


def _invalid_body_error(error_type: str, message: str) -> HTTPException:
    return HTTPException(422, [{"type": error_type, "loc": ["body"], "msg": message}])
