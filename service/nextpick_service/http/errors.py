"""How errors become HTTP answers."""

import logging
from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from nextpick.errors import (
    InputError,
    OverloadedError,
    ParameterError,
    StoreUnavailableError,
    validation_message,
)
from nextpick_service.http.body import BODY_SHAPE_TAGS

MAX_VALIDATION_ERRORS = 20

log = logging.getLogger("nextpick")


def error_response(
    status: int, detail: str, headers: Mapping[str, str] | None = None
) -> JSONResponse:
    return JSONResponse({"detail": detail}, status, headers)


def _for_now(reason: str, detail: str) -> JSONResponse:
    return JSONResponse({"detail": detail, "reason": reason}, 503, {"Retry-After": "1"})


OVERLOADED_RESPONSE = _for_now(
    "overloaded", "The service is overloaded, and did not take this request. Send it again later."
)
STORE_UNAVAILABLE_RESPONSE = _for_now(
    "store_unavailable",
    "The store is unavailable. Send the same request again, with any IDs unchanged.",
)
INTERNAL_ERROR_RESPONSE = error_response(
    500, "The request failed. The service's log says why, under its X-Request-ID."
)


def register_error_handlers(app: FastAPI) -> None:
    app.exception_handler(RequestValidationError)(_invalid)
    app.exception_handler(ParameterError)(_unusable)
    app.exception_handler(StoreUnavailableError)(_store_away)
    app.exception_handler(InputError)(_conflict)
    app.exception_handler(OverloadedError)(_overloaded)
    app.exception_handler(Exception)(_broken)


async def _invalid(request: Request, error: RequestValidationError) -> JSONResponse:
    return JSONResponse({"detail": list(map(_fault, error.errors()[:MAX_VALIDATION_ERRORS]))}, 422)


def _fault(fault: Mapping[str, Any]) -> dict[str, Any]:
    """FastAPI's shape without the echoed input, which can be huge or impossible to encode."""
    message = validation_message(fault)
    if isinstance(fault.get("input"), bytes):
        message = "Send the body as JSON, with the header Content-Type: application/json"
    place = [part for part in fault["loc"] if part not in BODY_SHAPE_TAGS]
    return {"type": fault["type"], "loc": place, "msg": message}


async def _unusable(request: Request, error: ParameterError) -> JSONResponse:
    place = error.request_part or ("query" if request.method == "GET" else "body")
    fault = {"type": "value_error", "loc": [place, *error.location], "msg": str(error)}
    return JSONResponse({"detail": [fault]}, 422)


async def _store_away(request: Request, error: StoreUnavailableError) -> JSONResponse:
    log.warning("%s", error)
    return STORE_UNAVAILABLE_RESPONSE


async def _conflict(request: Request, error: InputError) -> JSONResponse:
    """The request is in order, and the registry's state is not what it needs."""
    return error_response(409, str(error))


async def _overloaded(request: Request, error: OverloadedError) -> JSONResponse:
    return OVERLOADED_RESPONSE


async def _broken(request: Request, error: Exception) -> JSONResponse:
    """The error goes on to the door, which logs it."""
    return INTERNAL_ERROR_RESPONSE
