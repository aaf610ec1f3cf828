"""The routes of model versions."""

from typing import Any

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from nextpick.config.types import Id
from nextpick.registry.overview import describe_versions
from nextpick.registry.restoring import CatalogueRestoration
from nextpick.schemas.records import StrictBody
from nextpick_service.context import get_runtime, reject_parameters, reject_query_string
from nextpick_service.http.body import JsonRoute

router = APIRouter(route_class=JsonRoute, tags=["Models"])


class Models(BaseModel):
    live: str | None
    previous: str | None = Field(description="What a rollback would go to.")
    serving: str = Field(description="What this worker answers from.")
    versions: list[dict[str, Any]] = Field(description="Oldest first, as `models list` gives them.")


class RolledBack(Models):
    restored_catalogue: str | None = Field(
        description="The earlier catalogue that came back, if a later items file had lost columns "
        "or most of its rows."
    )
    notice: str | None = Field(description="Why it came back, for people.")


class Promotion(StrictBody):
    version: Id


class Rollback(StrictBody):
    leaving: Id = Field(alias="from", description="The live version, so that a retry is safe.")


@router.get("/models")
def list_models(request: Request) -> Models:
    """The published versions, with their scores and the gate's verdicts."""
    reject_parameters(request)
    live = get_runtime(request)
    return Models(serving=live.state.version.name, **describe_versions(live.registry))


@router.post("/models/promote")
def promote(request: Request, body: Promotion) -> Models:
    """Make a published version live, whatever the gate said. Workers then switch to it."""
    reject_query_string(request)
    get_runtime(request).registry.promote(body.version)
    return list_models(request)


@router.post("/models/rollback")
def roll_back(request: Request, body: Rollback) -> RolledBack:
    """Go back to the version that was live before. Live events stay.

    So does the catalogue, unless an items file has since lost columns or most of its rows.
    """
    reject_query_string(request)
    restored: list[CatalogueRestoration] = []
    get_runtime(request).registry.rollback(body.leaving, restored.append)
    return RolledBack(
        restored_catalogue=restored[0].source if restored else None,
        notice=restored[0].describe() if restored else None,
        **dict(list_models(request)),
    )
