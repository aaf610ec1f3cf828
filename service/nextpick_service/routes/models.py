"""The routes of model versions."""

from typing import Any

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from nextpick.inputs import Id
from nextpick.live.bodies import Body
from nextpick.versions.overview import overview
from nextpick_service.front.bodies import JsonRoute
from nextpick_service.routes.common import live_of, refuse_parameters, refuse_query_string

router = APIRouter(route_class=JsonRoute, tags=["Models"])


class Models(BaseModel):
    live: str | None
    previous: str | None = Field(description="What a rollback would go to.")
    serving: str = Field(description="What this worker answers from.")
    versions: list[dict[str, Any]] = Field(description="Oldest first, as `models list` gives them.")


class Promotion(Body):
    version: Id


class Rollback(Body):
    leaving: Id = Field(alias="from", description="The live version, so that a retry is safe.")


@router.get("/models")
def list_models(request: Request) -> Models:
    """The published versions, with their scores and the gate's verdicts."""
    refuse_parameters(request)
    live = live_of(request)
    return Models(serving=live.view.version.name, **overview(live.registry))


@router.post("/models/promote")
def promote(request: Request, body: Promotion) -> Models:
    """Make a published version live, whatever the gate said. Workers then switch to it."""
    refuse_query_string(request)
    live_of(request).registry.promote(body.version)
    return list_models(request)


@router.post("/models/rollback")
def roll_back(request: Request, body: Rollback) -> Models:
    """Go back to the version that was live before. The catalogue and live events stay."""
    refuse_query_string(request)
    live_of(request).registry.rollback(body.leaving)
    return list_models(request)
