"""Reading a query string into its model in one step."""

from collections.abc import Callable, Coroutine
from typing import Any, cast, get_origin

from fastapi import Request, Response
from pydantic import BaseModel, ValidationError

from nextpick_service.bodies import JsonRoute


class QueryRoute(JsonRoute):
    """For a coroutine that takes the request and one model, and returns a Response.

    FastAPI inspects each field's type anew in every request, which costs more than a recall path.
    It still documents the route, and words every refusal.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        if not self.dependant.query_params or self.dependant.dependencies:
            return handle
        model = cast(type[BaseModel], self.dependant.query_params[0].field_info.annotation)
        lists = {
            n for n, field in model.model_fields.items() if get_origin(field.annotation) is list
        }

        async def handle_quickly(request: Request) -> Response:
            given = request.query_params
            values = {name: given.getlist(name) if name in lists else given[name] for name in given}
            try:
                query = model.model_validate(values)
            except ValidationError:
                return await handle(request)
            response: Response = await self.endpoint(request, query)
            return response

        return handle_quickly
