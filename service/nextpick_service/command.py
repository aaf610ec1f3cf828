"""The `nextpick serve` command, which starts uvicorn and its workers."""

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
from nextpick.util.temporary import has_room, temporary_folder
from nextpick_service.telemetry.logs import flush_logs, start_logging
from nextpick_service.telemetry.variables import METRICS_DIR_ENV_VAR, SETTINGS_ENV_VAR

SHARED_MEMORY_FOLDER = Path("/dev/shm")
METRICS_BYTES_PER_WORKER = 2**19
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
    # uvicorn raises SIGTERM again after a clean shutdown, which should not count as a failure.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        if settings.workers == 1:
            version = _check_start_up(settings)
        else:
            version = _check_start_up_in_subprocess(settings)
        log.info("Serving version %s at %s, with API docs at /docs", version, settings.url)
        with _shared_metrics_folder(settings.workers):
            _run_uvicorn(settings)
    finally:
        flush_logs()


def _run_uvicorn(settings: Settings) -> None:
    os.environ[SETTINGS_ENV_VAR] = settings.model_dump_json(exclude_unset=True)
    uvicorn.run(
        "nextpick_service.worker:worker_app",
        factory=True,
        host=settings.host,
        port=settings.port,
        workers=settings.workers,
        loop="nextpick_service.server.accept_loop:BatchAcceptLoop",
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
def _shared_metrics_folder(workers: int) -> Iterator[None]:
    """Provide the folder in which several workers keep their metrics.

    It is in shared memory if possible. The files are memory-mapped, so on a full disk a write to
    one would kill the worker.
    """
    os.environ.pop(METRICS_DIR_ENV_VAR, None)
    if workers == 1:
        yield
        return
    parent = SHARED_MEMORY_FOLDER if os.access(SHARED_MEMORY_FOLDER, os.W_OK) else None
    if not has_room(workers * METRICS_BYTES_PER_WORKER, parent):
        log.warning("There is no room for shared metrics, so each worker reports only its own.")
        yield
        return
    with temporary_folder(parent=parent, prefix="nextpick-metrics-") as folder:
        os.environ[METRICS_DIR_ENV_VAR] = str(folder)
        yield


def _check_start_up(settings: Settings) -> str:
    """Load and warm up the live version as a worker would, and return its name.

    An error here reaches the user as a plain message, and the kernels are compiled only once.
    """
    from nextpick.runtime.runtime import open_runtime
    from nextpick.runtime.warmup import warm_up

    with open_runtime(settings, serving=True) as runtime:
        warm_up(runtime.state)
        return runtime.state.version.name


def _check_start_up_in_subprocess(settings: Settings) -> str:
    """Run the check in a subprocess, so that the supervisor does not keep a worker's memory."""
    spawn = get_context("spawn")
    with ProcessPoolExecutor(max_workers=1, mp_context=spawn, initializer=start_logging) as pool:
        return pool.submit(_check_start_up, settings).result()
