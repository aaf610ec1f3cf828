"""The entry point of each worker process."""

import gc
import os
import signal
import sys
import threading
from multiprocessing import parent_process
from multiprocessing.process import BaseProcess
from pathlib import Path

from starlette.types import ASGIApp
from threadpoolctl import threadpool_limits

from nextpick.config.settings import Settings
from nextpick.util.temporary import remove_folder
from nextpick_service.app import create_app
from nextpick_service.telemetry.logs import start_logging
from nextpick_service.telemetry.variables import METRICS_DIR_ENV_VAR, SETTINGS_ENV_VAR

GC_THRESHOLD = 20_000
"""Waiting requests alone hold enough objects to trigger a collection at Python's default."""


def worker_app() -> ASGIApp:
    """Set up this process as a worker, and return its application.

    uvicorn starts workers from an import string, so the settings come through the environment.
    """
    start_logging()
    supervisor = parent_process()
    if supervisor is not None:
        threading.Thread(target=_stop_with_supervisor, args=(supervisor,), daemon=True).start()
    # Where SciPy is installed, numba would load its linear algebra, which no kernel uses.
    sys.modules.setdefault("scipy.linalg", None)  # type: ignore[arg-type]
    # A matrix product is too small to parallelise, and idle BLAS threads spin on others' cores.
    threadpool_limits(1)
    # What has been imported lives as long as the worker, and a full collection would scan it all.
    gc.freeze()
    gc.set_threshold(GC_THRESHOLD)
    settings = Settings.model_validate_json(os.environ[SETTINGS_ENV_VAR])
    return create_app(settings)


def _stop_with_supervisor(supervisor: BaseProcess) -> None:
    """Stop this worker once its supervisor has died, so that the next service can have the port."""
    supervisor.join()
    os.kill(os.getpid(), signal.SIGTERM)
    if METRICS_DIR_ENV_VAR in os.environ:
        remove_folder(Path(os.environ[METRICS_DIR_ENV_VAR]))
