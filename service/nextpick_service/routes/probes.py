"""The routes for health checks and for Prometheus."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from nextpick_service.context import get_runtime
from nextpick_service.http.permissions import public, requires
from nextpick_service.telemetry.metrics import render_metrics

router = APIRouter(tags=["Probes"])


@router.get("/healthz")
@public
async def alive() -> dict[str, str]:
    """Report that the process is alive."""
    return {"status": "ok"}


@router.get("/readyz")
@public
async def ready(request: Request) -> dict[str, str]:
    """Report that a version is loaded and warm. A worker takes no connection before that."""
    return {"status": "ready", "model": get_runtime(request).state.version.name}


@router.get("/metrics", response_class=PlainTextResponse)
@requires("metrics")
async def metrics() -> Response:
    """Return the metrics of all workers, in Prometheus's format."""
    return Response(render_metrics(), media_type=CONTENT_TYPE_PLAIN_0_0_4)
