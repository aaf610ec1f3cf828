"""The routes of model versions."""

from typing import Any

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from nextpick.versions.overview import overview
from nextpick_service.front.bodies import JsonRoute
from nextpick_service.routes.common import live_of, refuse_query_string

router = APIRouter(route_class=JsonRoute, tags=["Models"])


class Models(BaseModel):
    live: str | None
    serving: str = Field(description="What this worker answers from.")
    versions: list[dict[str, Any]] = Field(description="Oldest first, as `models list` gives them.")


@router.get("/models")
def list_models(request: Request) -> Models:
    """The published versions, with their scores and the gate's verdicts."""
    refuse_query_string(request, "This route takes no parameters.")
    live = live_of(request)
    return Models(serving=live.view.version.name, **overview(live.registry))
