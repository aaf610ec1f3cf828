"""The routes of the services that nextpick is compared with."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from fastapi import FastAPI, Query

RecentItems = Annotated[list[str], Query()]


def create_app(recommend: Callable[..., Awaitable[dict[str, Any]]]) -> FastAPI:
    """Serve this function as `/recommend`, beside the probe that rig.py waits for."""
    app = FastAPI()
    app.add_api_route("/readyz", _ready)
    app.add_api_route("/recommend", recommend)
    return app


async def _ready() -> dict[str, str]:
    return {}
