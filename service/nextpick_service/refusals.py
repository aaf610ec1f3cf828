"""How errors become HTTP answers."""

import logging
from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from nextpick.errors import ParameterError, StoreUnavailableError
from nextpick_service.bodies import SHAPES

MOST_FAULTS = 20

log = logging.getLogger("nextpick")


def handle_errors(app: FastAPI) -> None:
    app.exception_handler(RequestValidationError)(_invalid)
    app.exception_handler(ParameterError)(_unusable)
    app.exception_handler(StoreUnavailableError)(_store_away)


async def _invalid(request: Request, error: RequestValidationError) -> JSONResponse:
    return JSONResponse({"detail": list(map(_fault, error.errors()[:MOST_FAULTS]))}, 422)


def _fault(fault: Mapping[str, Any]) -> dict[str, Any]:
    """FastAPI's shape without the echoed input, which can be huge or impossible to encode."""
    message = fault["msg"].removeprefix("Value error, ")
    if isinstance(fault.get("input"), bytes):
        message = "Send the body as JSON, with the header Content-Type: application/json"
    place = [part for part in fault["loc"] if part not in SHAPES]
    return {"type": fault["type"], "loc": place, "msg": message}


async def _unusable(request: Request, error: ParameterError) -> JSONResponse:
    place = error.place or ("query" if request.method == "GET" else "body")
    fault = {"type": "value_error", "loc": [place, *error.location], "msg": str(error)}
    return JSONResponse({"detail": [fault]}, 422)


async def _store_away(request: Request, error: StoreUnavailableError) -> JSONResponse:
    log.warning("%s", error)
    detail = "The store is unavailable. Send the same request again, with any IDs unchanged."
    return JSONResponse({"detail": detail}, 503, {"Retry-After": "1"})
