"""What the routes share."""

from fastapi import Request

from nextpick.errors import ParameterError
from nextpick.inputs import Id
from nextpick.live.bodies import Body
from nextpick.live.live import Live
from nextpick_service.desk import Desk


class OneItem(Body):
    item: Id


class OneUser(Body):
    user: Id


def desk_of(request: Request) -> Desk:
    desk: Desk = request.state.desk
    return desk


def live_of(request: Request) -> Live:
    return desk_of(request).live


def refuse_query_string(
    request: Request, message: str = "This route takes its fields in the body."
) -> None:
    for name in request.query_params:
        raise ParameterError(name, message, place="query")


def refuse_parameters(request: Request) -> None:
    refuse_query_string(request, "This route takes no parameters.")
