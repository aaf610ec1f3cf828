"""`nextpick serve`."""

import logging
import os
import signal
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path
from typing import Annotated

import uvicorn
from typer import Option

from nextpick.cli.address import AddressOptions, check_address
from nextpick.cli.options import CommonOptions
from nextpick.config.settings import Settings
from nextpick.util.temporary import temporary_folder
from nextpick_service.telemetry.logs import flush_logs, start_logging
from nextpick_service.telemetry.variables import METRICS_DIR_ENV_VAR, SETTINGS_ENV_VAR

SHARED_MEMORY_FOLDER = Path("/dev/shm")
KEEP_ALIVE_SECONDS = 75
"""Longer than the usual proxy's 60, so that the proxy never sends on a connection being closed."""

WORKER_HEALTHCHECK_SECONDS = 30
"""A worker that does not answer its supervisor for this long is replaced."""

log = logging.getLogger("nextpick")


def serve(
    address: AddressOptions,
    common: CommonOptions,
    workers: Annotated[int | None, Option(help="Worker processes.", show_default="1")] = None,
) -> None:
    """Serve the live version over HTTP, and each new one as it goes live."""
    settings = common.settings(address, workers=workers)
    check_address(settings)
    start_logging()
    # uvicorn passes the signal on once it has shut down, and that is no failure.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        version = _rehearse(settings) if settings.workers == 1 else _rehearse_apart(settings)
        log.info("Serving version %s at %s, with API docs at /docs", version, settings.url)
        with _shared_metrics(settings.workers):
            _run(settings)
    finally:
        flush_logs()


def _run(settings: Settings) -> None:
    os.environ[SETTINGS_ENV_VAR] = settings.model_dump_json(exclude_unset=True)
    uvicorn.run(
        "nextpick_service.worker:worker_app",
        factory=True,
        host=settings.host,
        port=settings.port,
        workers=settings.workers,
        loop="nextpick_service.server.accept_loop:SweepingLoop",
        http="nextpick_service.server.protocol:BoundedProtocol",
        ws="none",
        access_log=False,
        log_config=None,
        log_level="warning",
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=settings.shutdown_seconds,
        timeout_worker_healthcheck=WORKER_HEALTHCHECK_SECONDS,
    )


@contextmanager
def _shared_metrics(workers: int) -> Iterator[None]:
    """The files are mapped, and on a full disk a write to one would kill the worker."""
    os.environ.pop(METRICS_DIR_ENV_VAR, None)
    if workers == 1:
        yield
        return
    place = SHARED_MEMORY_FOLDER if os.access(SHARED_MEMORY_FOLDER, os.W_OK) else None
    with temporary_folder(parent=place, prefix="nextpick-metrics-") as folder:
        os.environ[METRICS_DIR_ENV_VAR] = str(folder)
        yield


def _rehearse(settings: Settings) -> str:
    """Start as a worker would, here where a fault becomes a message and kernels compile once."""
    from nextpick.runtime.runtime import open_runtime
    from nextpick.runtime.warmup import warm_up

    with open_runtime(settings, serving=True) as runtime:
        warm_up(runtime.state)
        return runtime.state.version.name


def _rehearse_apart(settings: Settings) -> str:
    """This process only watches the workers, and should not keep as much memory as one."""
    with ProcessPoolExecutor(1, get_context("spawn"), start_logging) as pool:
        return pool.submit(_rehearse, settings).result()
