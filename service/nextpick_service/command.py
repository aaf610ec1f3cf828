"""`nextpick serve`."""

import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Annotated

import uvicorn
from typer import Option

from nextpick.cli.address import Address, check_address
from nextpick.cli.options import Common
from nextpick.config import Settings
from nextpick.terminal import note

SETTINGS_VARIABLE = "_NEXTPICK_WORKER_SETTINGS"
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
    version = _rehearse(settings) if settings.workers == 1 else _rehearse_apart(settings)
    note(f"Serving version {version} at {settings.url}, with API docs at /docs")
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
    from nextpick.live.live import open_live
    from nextpick.live.warming import warm_up

    with open_live(settings) as live:
        warm_up(live.view)
        return live.view.version.name


def _rehearse_apart(settings: Settings) -> str:
    """This process only watches the workers, and should not keep as much memory as one."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_rehearse, settings).result()
