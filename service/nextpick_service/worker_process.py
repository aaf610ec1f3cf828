"""A worker process, as its supervisor sees it."""

import os
import signal
import socket
from contextlib import suppress
from multiprocessing import get_context
from multiprocessing.connection import Connection

from prometheus_client.multiprocess import mark_process_dead

from nextpick.config.settings import Settings
from nextpick_service.telemetry.variables import METRICS_DIR_ENV_VAR, WORKER_NUMBER_ENV_VAR


class WorkerProcess:
    """Starts a worker, and follows what it reports through a pipe.

    The worker sends None as a heartbeat once it is serving, or the error that kept it from
    starting. Its `number` names its files of metrics, which a later worker of that number takes
    over.
    """

    def __init__(
        self, settings: Settings, listeners: list[socket.socket], number: int, *, is_first: bool
    ) -> None:
        self.number = number
        self.has_served = False
        self.is_outdated = False
        """Whether a restart of all workers has yet to replace this one."""
        self.is_stopping = False
        self.silent_seconds = 0.0
        """The time since the worker was started, last sent a heartbeat, or was told to stop."""
        self.start_error: Exception | None = None

        # A forked worker could hang in a library whose threads the parent had started.
        spawn = get_context("spawn")
        self._reports, sender = spawn.Pipe(duplex=False)
        settings_json = settings.model_dump_json(exclude_unset=True)
        arguments = (settings_json, listeners, sender, is_first)
        self._process = spawn.Process(target=_run_worker, args=arguments)
        os.environ[WORKER_NUMBER_ENV_VAR] = str(number)
        # The worker inherits this, so Ctrl-C during its imports prints no traceback.
        interrupt_handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            with sender:
                self._process.start()
        finally:
            signal.signal(signal.SIGINT, interrupt_handler)
        self.pid = self._process.pid

    @property
    def is_starting(self) -> bool:
        return not self.has_served and not self.is_stopping

    @property
    def is_serving(self) -> bool:
        return self.has_served and not self.is_stopping

    @property
    def exit_status(self) -> int | None:
        """The exit status, the negated number of the fatal signal, or None while it runs."""
        return self._process.exitcode

    def read_reports(self) -> None:
        """Take in all that the worker has sent."""
        with suppress(EOFError, OSError):
            while self._reports.poll():
                report = self._reports.recv()
                if report is not None:
                    self.start_error = report
                elif not self.is_stopping:
                    self.has_served = True
                    self.silent_seconds = 0.0

    def stop(self) -> None:
        """Tell the worker to finish its open requests and exit."""
        if not self.is_stopping:
            self.is_stopping = True
            self.silent_seconds = 0.0
            self._process.terminate()

    def kill(self) -> None:
        """End the worker at once."""
        self.silent_seconds = 0.0
        self._process.kill()

    def clean_up(self) -> None:
        """Release what an ended worker held, and take its gauges out of the metrics."""
        self._reports.close()
        self._process.close()
        if METRICS_DIR_ENV_VAR in os.environ:
            mark_process_dead(self.number)  # type: ignore[no-untyped-call]


def _run_worker(
    settings_json: str, listeners: list[socket.socket], reports: Connection, is_first: bool
) -> None:
    # The import is here so that the supervisor does not hold the application in its memory.
    from nextpick_service.worker import run_worker

    run_worker(Settings.model_validate_json(settings_json), listeners, reports, is_first=is_first)
