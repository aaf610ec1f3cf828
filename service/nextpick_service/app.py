"""The application that each worker runs."""

import gc
import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI
from threadpoolctl import threadpool_limits

from nextpick.config import Settings
from nextpick.live.live import open_live
from nextpick.live.warming import warm_up
from nextpick_service.command import SETTINGS_VARIABLE
from nextpick_service.convoy import Convoy, WritingConvoy
from nextpick_service.express import Express
from nextpick_service.refusals import handle_errors
from nextpick_service.routes import ROUTERS


def create_app(settings: Settings) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, object]]:
        with open_live(settings) as live:
            warm_up(live.view)
            with live.following():
                yield {"live": live, "convoy": Convoy(), "writing": WritingConvoy()}

    app = FastAPI(
        title="nextpick",
        summary="Recommendations from each user's latest events.",
        version=version("nextpick"),
        lifespan=lifespan,
        redoc_url=None,
    )
    for router in ROUTERS:
        app.include_router(router)
    handle_errors(app)
    return app


def worker_app() -> Express:
    """uvicorn starts workers from an import string, so settings reach them in the environment."""
    # Where SciPy is installed, numba would load its linear algebra, which no kernel uses.
    sys.modules.setdefault("scipy.linalg", None)  # type: ignore[arg-type]
    # One product is too small to share out, and idle BLAS threads spin on other workers' cores.
    threadpool_limits(1)
    # What has been imported lives as long as the worker, and a full collection would scan it all.
    gc.freeze()
    # Waiting requests alone hold more objects than the default lets pass without a collection.
    gc.set_threshold(20_000)
    return Express(create_app(Settings.model_validate_json(os.environ[SETTINGS_VARIABLE])))
