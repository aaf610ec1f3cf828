"""Reading a request's body: bounded in size and time, and parsed strictly."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, ClassVar

from fastapi import HTTPException, Request, Response
from fastapi.routing import APIRoute
from pydantic_core import from_json
from starlette.requests import ClientDisconnect

from nextpick.errors import OverloadedError

MAX_BODY_BYTES, BODY_TIMEOUT_SECONDS = 8 * 2**20, 30
SMALL_BODY_BYTES, MAX_BUFFERED_BYTES = 2**16, 32 * 2**20
"""A worker holds only so much of all bodies together, but always has room for a small one."""

MAX_FIELDS = 100
BODY_SHAPE_TAGS = ONE_ENTRY_TAG, MANY_ENTRIES_TAG = "one entry", "many entries"


class JsonRequest(Request):
    total_buffered_bytes: ClassVar[int] = 0
    buffered_bytes = 0

    async def read_body(self) -> None:
        _check_size(int(self.headers.get("content-length", 0)))
        body = bytearray()
        try:
            async with asyncio.timeout(BODY_TIMEOUT_SECONDS):
                async for chunk in self.stream():
                    self._hold(len(chunk))
                    body += chunk
        except (TimeoutError, ClientDisconnect) as error:
            detail = f"The whole body did not come within {BODY_TIMEOUT_SECONDS} seconds."
            raise HTTPException(408, detail, {"Connection": "close"}) from error
        self._body = bytes(body)

    async def json(self) -> Any:
        """This parser keeps long integers whole, and refuses NaN, lone surrogates and depth."""
        try:
            document = from_json(self._body, allow_inf_nan=False)
        except ValueError as error:
            raise _invalid("json_invalid", f"Invalid JSON: {error}") from error
        # Validation would describe each unknown field, which takes far more than the field does.
        for entry in document if isinstance(document, list) else [document]:
            if isinstance(entry, dict) and len(entry) > MAX_FIELDS:
                raise _invalid("too_long", f"An entry has {len(entry):,} fields")
        return document

    def _hold(self, size: int) -> None:
        self.buffered_bytes += size
        JsonRequest.total_buffered_bytes += size
        _check_size(self.buffered_bytes)
        if (
            self.buffered_bytes > SMALL_BODY_BYTES
            and self.total_buffered_bytes > MAX_BUFFERED_BYTES
        ):
            raise OverloadedError


def _invalid(kind: str, message: str) -> HTTPException:
    return HTTPException(422, [{"type": kind, "loc": ["body"], "msg": message}])


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise HTTPException(
            413, f"The body is over {MAX_BODY_BYTES:,} bytes. Send smaller batches."
        )


class JsonRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_strictly(request: Request) -> Response:
            strict = JsonRequest(request.scope, request.receive)
            try:
                await strict.read_body()
                return await handle(strict)
            finally:
                JsonRequest.total_buffered_bytes -= strict.buffered_bytes

        return handle_strictly if self.body_field else handle
