"""The application that each worker runs."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from starlette.types import ASGIApp

from nextpick.config.settings import Settings
from nextpick.util.periodic import run_periodically
from nextpick_service.api_docs import routes as api_docs
from nextpick_service.browser import script
from nextpick_service.console import api as console_api
from nextpick_service.console import static_files
from nextpick_service.context import open_app_context
from nextpick_service.http.errors import register_error_handlers
from nextpick_service.http.origins import PerRouteCorsMiddleware
from nextpick_service.http.permissions import RouteTable
from nextpick_service.routes import ROUTERS
from nextpick_service.server.fast_path import FastPath
from nextpick_service.server.middleware import AdmissionMiddleware
from nextpick_service.server.protocol import max_connections
from nextpick_service.server.refusals import RefusalQueue
from nextpick_service.server.shedding import LoadShedder
from nextpick_service.storefront import pages as storefront
from nextpick_service.telemetry.logs import flush_logs
from nextpick_service.telemetry.metrics import WorkerGauges

ALL_ROUTERS = (
    *ROUTERS,
    static_files.router,
    console_api.router,
    api_docs.router,
    script.router,
    storefront.router,
)


def create_app(settings: Settings) -> ASGIApp:
    """Build the ASGI application.

    A request passes the CORS middleware (if origins are configured), the admission middleware and
    the fast path, in that order. What the fast path does not answer goes on to FastAPI's routes.
    """
    routes = build_route_table()
    app: ASGIApp = FastPath(create_api(settings), routes)
    app = AdmissionMiddleware(app, settings, routes)
    if settings.cors_origins:
        app = PerRouteCorsMiddleware(app, settings, routes)
    return app


def build_route_table() -> RouteTable:
    """Collect the permission that each route declares, and raise if one declares none."""
    return RouteTable(ALL_ROUTERS)


def create_api(settings: Settings) -> FastAPI:
    """Build the FastAPI application, which loads the live version when it starts."""

    @asynccontextmanager
    async def lifespan(api: FastAPI) -> AsyncIterator[dict[str, object]]:
        routes = build_route_table()
        with open_app_context(settings) as app_context:
            gauges = WorkerGauges(app_context.runtime, app_context.recorder)
            with run_periodically(gauges.update):
                # The server gives this to each connection, and to each request as `scope["state"]`.
                yield {
                    "app_context": app_context,
                    "load_shedder": LoadShedder(settings, routes, app_context),
                    "refusal_queue": RefusalQueue(settings, routes, max_connections() // 2),
                }
        flush_logs()

    api_class = ApiWithKeyDocs if settings.keys else FastAPI
    api = api_class(
        title="nextpick",
        summary="Recommendations from each user's latest events.",
        version=version("nextpick"),
        lifespan=lifespan,
        redirect_slashes=False,  # `server/redirects.py` redirects without naming a scheme.
        openapi_url=None,  # `api_docs` serves the document and its page.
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
        if self.openapi_schema is not None:
            return self.openapi_schema
        routes = build_route_table()
        document = super().openapi()
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        for path, operations in document["paths"].items():
            needs_key = routes.permissions[routes.route_name(path)] is not None
            for operation in operations.values():
                operation["security"] = [{"key": []}] if needs_key else []
        return document
