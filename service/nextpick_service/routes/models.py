"""The routes that list, promote and roll back model versions."""

from typing import Any

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from nextpick.config.types import Id
from nextpick.registry.overview import describe_versions
from nextpick.registry.restoring import CatalogueRestoration
from nextpick.schemas.records import StrictBody
from nextpick_service.context import get_runtime, reject_parameters, reject_query_string
from nextpick_service.http.body import JsonRoute
from nextpick_service.http.permissions import requires

router = APIRouter(route_class=JsonRoute, tags=["Models"])


class Models(BaseModel):
    """The published versions, and which of them is live."""

    live: str | None
    previous: str | None = Field(description="What a rollback would go to.")
    serving: str = Field(description="What this worker answers from.")
    versions: list[dict[str, Any]] = Field(description="Oldest first, as `models list` gives them.")


class RolledBack(Models):
    """The versions after a rollback, and any catalogue that it restored."""

    restored_catalogue: str | None = Field(
        description="The earlier catalogue that came back, if a later items file had lost columns "
        "or most of its rows."
    )
    notice: str | None = Field(description="Why it came back, for people.")


class Promotion(StrictBody):
    """A request to make a version live."""

    version: Id


class Rollback(StrictBody):
    """A request to go back to the previous version."""

    from_version: Id = Field(alias="from", description="The live version, so that a retry is safe.")


@router.get("/models")
@requires("admin")
def list_models(request: Request) -> Models:
    """List the published versions, with their scores and the gate's verdicts."""
    reject_parameters(request)
    runtime = get_runtime(request)
    return Models(serving=runtime.state.version.name, **describe_versions(runtime.registry))


@router.post("/models/promote")
@requires("admin")
def promote(request: Request, body: Promotion) -> Models:
    """Make a published version live, whatever the gate said. Workers then switch to it."""
    reject_query_string(request)
    get_runtime(request).registry.promote(body.version)
    return list_models(request)


@router.post("/models/rollback")
@requires("admin")
def roll_back(request: Request, body: Rollback) -> RolledBack:
    """Go back to the version that was live before. Live events stay.

    So does the catalogue, unless an items file has since lost columns or most of its rows.
    """
    reject_query_string(request)
    restorations: list[CatalogueRestoration] = []
    get_runtime(request).registry.rollback(body.from_version, on_restore=restorations.append)
    restoration = restorations[0] if restorations else None
    return RolledBack(
        restored_catalogue=restoration.source if restoration else None,
        notice=restoration.describe() if restoration else None,
        **dict(list_models(request)),
    )
