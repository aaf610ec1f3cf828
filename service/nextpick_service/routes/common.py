"""What the routes share."""

from fastapi import Request

from nextpick.errors import ParameterError
from nextpick.inputs import Id
from nextpick.live.bodies import StrictBody
from nextpick.live.live import Runtime
from nextpick_service.desk import AppContext


class ItemIdQuery(StrictBody):
    item: Id


class UserIdQuery(StrictBody):
    user: Id


def get_app_context(request: Request) -> AppContext:
    app_context: AppContext = request.state.desk
    return app_context


def get_runtime(request: Request) -> Runtime:
    return get_app_context(request).runtime


def reject_query_string(
    request: Request, message: str = "This route takes its fields in the body."
) -> None:
    for name in request.query_params:
        raise ParameterError(name, message, request_part="query")


def reject_parameters(request: Request) -> None:
    reject_query_string(request, "This route takes no parameters.")
