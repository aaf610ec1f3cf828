"""The routes that a supervisor asks."""

from fastapi import APIRouter, Request

from nextpick_service.routes.common import live_of

router = APIRouter(tags=["Probes"])


@router.get("/healthz")
async def alive() -> dict[str, str]:
    """The process is alive."""
    return {"status": "ok"}


@router.get("/readyz")
async def ready(request: Request) -> dict[str, str]:
    """A version is loaded and warm. A worker takes no connection before that."""
    return {"status": "ready", "model": live_of(request).view.version.name}
