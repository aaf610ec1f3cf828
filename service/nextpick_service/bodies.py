"""Reading a request's body: bounded in size, and parsed strictly."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.routing import APIRoute
from pydantic_core import from_json

MAX_BODY_BYTES = 8 * 2**20
SHAPES = ONE, MANY = "one entry", "many entries"


class JsonRequest(Request):
    async def body(self) -> bytes:
        if not hasattr(self, "_body"):
            _check_size(int(self.headers.get("content-length", 0)))
            body = bytearray()
            async for chunk in self.stream():
                body += chunk
                _check_size(len(body))
            self._body = bytes(body)
        return self._body

    async def json(self) -> Any:
        """This parser keeps long integers whole, and refuses NaN, lone surrogates and depth."""
        try:
            return from_json(await self.body(), allow_inf_nan=False)
        except ValueError as error:
            fault = {"type": "json_invalid", "loc": ["body"], "msg": f"Invalid JSON: {error}"}
            raise HTTPException(422, [fault]) from error


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise HTTPException(
            413, f"The body is over {MAX_BODY_BYTES:,} bytes. Send smaller batches."
        )


class JsonRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_strictly(request: Request) -> Response:
            return await handle(JsonRequest(request.scope, request.receive))

        return handle_strictly if self.body_field else handle
