"""What runs in each worker process: uvicorn's server, with a heartbeat for the supervisor."""

import gc
import logging
import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from multiprocessing import parent_process
from multiprocessing.connection import Connection
from pathlib import Path

import uvicorn
from threadpoolctl import threadpool_limits

from nextpick.config.settings import Settings
from nextpick.errors import NextpickError
from nextpick.runtime.runtime import open_runtime
from nextpick.runtime.warmup import warm_up
from nextpick.util.temporary import remove_folder
from nextpick_service.app import create_app
from nextpick_service.server.protocol import BoundedProtocol
from nextpick_service.telemetry.logs import flush_logs, start_logging
from nextpick_service.telemetry.variables import METRICS_DIR_ENV_VAR

GC_THRESHOLD = 20_000
"""Waiting requests alone hold enough objects to trigger a collection at Python's default."""

KEEP_ALIVE_SECONDS = 75
"""Longer than the usual proxy's 60, so that the proxy never sends on a connection being closed."""

LISTEN_BACKLOG = 4096
HEARTBEAT_SECONDS = 0.5

ORPHAN_EXIT_SECONDS = 15
"""How long a worker without a supervisor may take to exit, after its open requests' time."""

log = logging.getLogger("nextpick")


class HeartbeatServer(uvicorn.Server):
    """uvicorn's server, which sends heartbeats from its event loop once it is serving."""

    def __init__(self, config: uvicorn.Config, reports: Connection) -> None:
        super().__init__(config)
        self._reports = reports
        self._next_heartbeat = 0.0
        # A supervisor that does not read must not block the loop.
        os.set_blocking(reports.fileno(), False)

    async def on_tick(self, counter: int) -> bool:
        now = time.monotonic()
        if now >= self._next_heartbeat:
            self._next_heartbeat = now + HEARTBEAT_SECONDS
            with suppress(OSError):
                self._reports.send(None)
        return await super().on_tick(counter)


def run_worker(
    settings: Settings, listeners: list[socket.socket], reports: Connection, *, is_first: bool
) -> None:
    """Serve on the supervisor's sockets until SIGTERM, and send it reports through a pipe."""
    gc.set_threshold(GC_THRESHOLD)
    start_logging()
    # uvicorn raises SIGTERM again after a clean shutdown, which should not count as a failure.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    threading.Thread(target=_stop_with_supervisor, args=(settings,), daemon=True).start()
    # Where SciPy is installed, numba would load its linear algebra, which no kernel uses.
    sys.modules.setdefault("scipy.linalg", None)  # type: ignore[arg-type]
    try:
        if is_first:
            _check_start_up(settings)
        # A matrix product is too small to parallelise, and idle BLAS threads spin on others' cores.
        threadpool_limits(1)
        # What has been imported lives as long as the worker, and a full collection would scan it.
        gc.freeze()
        HeartbeatServer(_server_config(settings), reports).run(listeners)
    except (NextpickError, OSError) as error:
        reports.send(error)
        sys.exit(1)
    finally:
        flush_logs()
        gc.freeze()  # The process is ending, and need not look through all its objects first.


def _check_start_up(settings: Settings) -> None:
    """Load and warm up the live version outside uvicorn, so that an error is a plain message."""
    with open_runtime(settings, serving=True) as runtime:
        warm_up(runtime.state)
        version = runtime.state.version.name
    log.info(
        "Serving version %s at %s, with the console at /console and API docs at /docs",
        version,
        settings.url,
    )


def _server_config(settings: Settings) -> uvicorn.Config:
    return uvicorn.Config(
        create_app(settings),
        loop="nextpick_service.server.accept_loop:BatchAcceptLoop",
        http=BoundedProtocol,
        ws="none",
        lifespan="on",
        backlog=LISTEN_BACKLOG,
        access_log=False,
        log_config=None,
        log_level="warning",
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=settings.shutdown_seconds,
    )


def _stop_with_supervisor(settings: Settings) -> None:
    """Stop this worker once its supervisor has died, so that the next service can have the port."""
    supervisor = parent_process()
    if supervisor is None:
        return
    supervisor.join()
    os.kill(os.getpid(), signal.SIGTERM)
    if METRICS_DIR_ENV_VAR in os.environ:
        remove_folder(Path(os.environ[METRICS_DIR_ENV_VAR]))
    # A stuck event loop never acts on the signal.
    time.sleep(settings.shutdown_seconds + ORPHAN_EXIT_SECONDS)
    os._exit(1)
