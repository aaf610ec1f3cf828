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
    routes = [route.path for router in ALL_ROUTERS for route in router.routes]  # type: ignore[attr-defined]
    app = AdmissionMiddleware(FastPath(create_api(settings)), settings, [*routes, *PUBLIC_ROUTES])
    return PerRouteCorsMiddleware(app, settings) if settings.cors_origins else app


def create_api(settings: Settings) -> FastAPI:
    @asynccontextmanager
    async def lifespan(api: FastAPI) -> AsyncIterator[dict[str, object]]:
        with (
            open_app_context(settings) as app_context,
            run_periodically(WorkerGauges(app_context.runtime, app_context.recorder).update),
        ):
            yield {"desk": app_context}
        flush_logs()

    api = (ApiWithKeyDocs if settings.keys else FastAPI)(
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
    """The door checks keys. This only describes them, so that /docs can send one."""

    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        for route, operations in document["paths"].items():
            for operation in operations.values():
                operation["security"] = (
                    [{"key": []}] if ROUTE_PERMISSIONS.get(route, "admin") else []
                )
        return document
