"""Turns exceptions into HTTP error responses."""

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
    """Build a response whose JSON body is `{"detail": ...}`, as FastAPI's own errors are."""
    return JSONResponse({"detail": detail}, status, headers)


def _retry_later_response(reason: str, detail: str) -> JSONResponse:
    return JSONResponse({"detail": detail, "reason": reason}, 503, headers={"Retry-After": "1"})


OVERLOADED_RESPONSE = _retry_later_response(
    "overloaded", "The service is overloaded, and did not take this request. Send it again later."
)
STORE_UNAVAILABLE_RESPONSE = _retry_later_response(
    "store_unavailable",
    "The store is unavailable. Send the same request again, with any IDs unchanged.",
)
NO_ROUTE_RESPONSE = error_response(
    404, "There is no such route. The console is at /console, and the API docs are at /docs."
)
INTERNAL_ERROR_RESPONSE = error_response(
    500, "The request failed. The service's log says why, under its X-Request-ID."
)


def register_error_handlers(app: FastAPI) -> None:
    """Tell FastAPI which response an unknown path and each kind of exception become."""
    app.router.default = NO_ROUTE_RESPONSE
    app.exception_handler(RequestValidationError)(_handle_validation_error)
    app.exception_handler(ParameterError)(_handle_parameter_error)
    app.exception_handler(StoreUnavailableError)(_handle_store_unavailable)
    app.exception_handler(InputError)(_handle_conflict)
    app.exception_handler(OverloadedError)(_handle_overload)
    app.exception_handler(Exception)(_handle_unexpected_error)


async def _handle_validation_error(request: Request, error: RequestValidationError) -> JSONResponse:
    problems = error.errors()[:MAX_VALIDATION_ERRORS]
    return JSONResponse({"detail": [_describe_problem(problem) for problem in problems]}, 422)


def _describe_problem(problem: Mapping[str, Any]) -> dict[str, Any]:
    """Describe a validation error as FastAPI does, but without echoing the input.

    The input can be huge, or impossible to encode.
    """
    message = validation_message(problem)
    if isinstance(problem.get("input"), bytes):
        message = "Send the body as JSON, with the header Content-Type: application/json"
    location = [part for part in problem["loc"] if part not in BODY_SHAPE_TAGS]
    return {"type": problem["type"], "loc": location, "msg": message}


async def _handle_parameter_error(request: Request, error: ParameterError) -> JSONResponse:
    default_part = "query" if request.method == "GET" else "body"
    location = [error.request_part or default_part, *error.location]
    problem = {"type": "value_error", "loc": location, "msg": str(error)}
    return JSONResponse({"detail": [problem]}, 422)


async def _handle_store_unavailable(request: Request, error: StoreUnavailableError) -> JSONResponse:
    log.warning("%s", error)
    return STORE_UNAVAILABLE_RESPONSE


async def _handle_conflict(request: Request, error: InputError) -> JSONResponse:
    """Answer a valid request that the registry's present state does not allow."""
    return error_response(409, str(error))


async def _handle_overload(request: Request, error: OverloadedError) -> JSONResponse:
    return OVERLOADED_RESPONSE


async def _handle_unexpected_error(request: Request, error: Exception) -> JSONResponse:
    """Answer with a 500. Starlette then raises the error again, and the middleware logs it."""
    return INTERNAL_ERROR_RESPONSE
