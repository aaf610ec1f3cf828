"""`nextpick serve`."""

import os
from typing import Annotated

import uvicorn
from typer import Option

from nextpick.cli.address import Address, check_address
from nextpick.cli.options import Common
from nextpick.config import Settings
from nextpick.live.live import open_live
from nextpick.live.warming import warm_up
from nextpick.terminal import note
from nextpick_service.app import SETTINGS_VARIABLE

SHUTDOWN_SECONDS = 10
KEEP_ALIVE_SECONDS = 75
"""Longer than the usual proxy's 60, so that the proxy never sends on a connection being closed."""


def serve(
    address: Address,
    common: Common,
    workers: Annotated[int | None, Option(help="Worker processes.", show_default="1")] = None,
) -> None:
    """Serve the live version over HTTP, and each new one as it goes live."""
    settings = common.settings(address, workers=workers)
    check_address(settings)
    note(f"Serving version {_rehearse(settings)} at {settings.url}, with API docs at /docs")
    os.environ[SETTINGS_VARIABLE] = settings.model_dump_json()
    uvicorn.run(
        "nextpick_service.app:worker_app",
        factory=True,
        host=settings.host,
        port=settings.port,
        workers=settings.workers,
        loop="uvloop",
        http="httptools",
        ws="none",
        access_log=False,
        log_level="warning",
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
    )


def _rehearse(settings: Settings) -> str:
    """Start as a worker would, here where a fault becomes a message and kernels compile once."""
    with open_live(settings) as live:
        warm_up(live.view)
        return live.view.version.name
