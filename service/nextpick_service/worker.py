"""Setting up a process to be a worker."""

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


def worker_app() -> ASGIApp:
    """uvicorn starts workers from an import string, so settings reach them in the environment."""
    start_logging()
    if (supervisor := parent_process()) is not None:
        threading.Thread(target=_stop_with, args=(supervisor,), daemon=True).start()
    # Where SciPy is installed, numba would load its linear algebra, which no kernel uses.
    sys.modules.setdefault("scipy.linalg", None)  # type: ignore[arg-type]
    # One product is too small to share out, and idle BLAS threads spin on other workers' cores.
    threadpool_limits(1)
    # What has been imported lives as long as the worker, and a full collection would scan it all.
    gc.freeze()
    # Waiting requests alone hold more objects than the default lets pass without a collection.
    gc.set_threshold(20_000)
    return create_app(Settings.model_validate_json(os.environ[SETTINGS_ENV_VAR]))


def _stop_with(supervisor: BaseProcess) -> None:
    """A killed supervisor's workers would keep the port from the service that replaces it."""
    supervisor.join()
    os.kill(os.getpid(), signal.SIGTERM)
    remove_folder(Path(os.environ[METRICS_DIR_ENV_VAR]))
