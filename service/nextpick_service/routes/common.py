"""What the routes share."""

from fastapi import Request

from nextpick.errors import ParameterError
from nextpick.live.live import Live


def live_of(request: Request) -> Live:
    live: Live = request.state.live
    return live


def refuse_query_string(
    request: Request, message: str = "This route takes its fields in the body."
) -> None:
    for name in request.query_params:
        raise ParameterError(name, message, place="query")
