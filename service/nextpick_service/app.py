"""The application that each worker runs."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from starlette.types import ASGIApp

from nextpick.config.settings import Settings
from nextpick.util.periodic import run_periodically
from nextpick_service.console import api as console_api
from nextpick_service.console import static_files
from nextpick_service.context import open_app_context
from nextpick_service.http.auth import PUBLIC_ROUTES, ROUTE_PERMISSIONS
from nextpick_service.http.errors import register_error_handlers
from nextpick_service.http.origins import PerRouteCorsMiddleware
from nextpick_service.routes import ROUTERS
from nextpick_service.server.fast_path import FastPath
from nextpick_service.server.middleware import AdmissionMiddleware
from nextpick_service.telemetry.logs import flush_logs
from nextpick_service.telemetry.metrics import WorkerGauges

ALL_ROUTERS = (*ROUTERS, static_files.router, console_api.router)


def create_app(settings: Settings) -> ASGIApp:
    """Build the ASGI application.

    A request passes the CORS middleware (if origins are configured), the admission middleware and
    the fast path, in that order. What the fast path does not answer goes on to FastAPI's routes.
    """
    paths = [route.path for router in ALL_ROUTERS for route in router.routes]  # type: ignore[attr-defined]
    app: ASGIApp = FastPath(create_api(settings))
    app = AdmissionMiddleware(app, settings, [*paths, *PUBLIC_ROUTES])
    if settings.cors_origins:
        app = PerRouteCorsMiddleware(app, settings)
    return app


def create_api(settings: Settings) -> FastAPI:
    """Build the FastAPI application, which loads the live version when it starts."""

    @asynccontextmanager
    async def lifespan(api: FastAPI) -> AsyncIterator[dict[str, object]]:
        with open_app_context(settings) as app_context:
            gauges = WorkerGauges(app_context.runtime, app_context.recorder)
            with run_periodically(gauges.update):
                # The server copies this into each request's `scope["state"]`.
                yield {"app_context": app_context}
        flush_logs()

    api_class = ApiWithKeyDocs if settings.keys else FastAPI
    api = api_class(
        title="nextpick",
        summary="Recommendations from each user's latest events.",
        version=version("nextpick"),
        lifespan=lifespan,
        redoc_url=None,
    )
    for router in ALL_ROUTERS:
        api.include_router(router)
    register_error_handlers(api)
    return api


class ApiWithKeyDocs(FastAPI):
    """A FastAPI application whose OpenAPI document says which routes need an API key.

    This only lets the /docs page send a key. `AdmissionMiddleware` is what checks it.
    """

    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        for path, operations in document["paths"].items():
            needs_key = ROUTE_PERMISSIONS.get(path, "admin") is not None
            for operation in operations.values():
                operation["security"] = [{"key": []}] if needs_key else []
        return document
