"""The supervisor, which keeps the right number of workers serving.

uvicorn's own supervisor does not notice a stuck event loop, and stops all workers if one of them
cannot start.
"""

import logging
import select
import signal
import socket
import time
from collections import deque
from itertools import count

from nextpick.config.settings import Settings
from nextpick.errors import NextpickError
from nextpick_service.worker_process import WorkerProcess

POLL_SECONDS = 0.05
MAX_COUNTED_PAUSE_SECONDS = 1.0
"""If the supervisor itself was paused, so were the workers, and their silence does not count."""

REPLACEMENT_START_SECONDS = 1800
"""A replacement may take this long to load its version. The first workers have no limit."""

EXIT_SECONDS = 15
"""How long a worker may take to exit, after the time that its open requests are given."""

FIRST_RETRY_SECONDS = 1.0
MAX_RETRY_SECONDS = 60.0

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
CONTROL_SIGNALS = (signal.SIGHUP, signal.SIGTTIN, signal.SIGTTOU)
"""With several workers, these restart them all, add one and remove one."""

log = logging.getLogger("nextpick")


class Supervisor:
    """Starts the workers, and replaces those that die or whose event loop is stuck."""

    def __init__(self, settings: Settings, listeners: list[socket.socket]) -> None:
        self._settings = settings
        self._listeners = listeners
        self._wanted_count = settings.workers
        self._workers: list[WorkerProcess] = []
        """The workers, oldest first."""
        self._signals = deque[int]()
        self._has_started = False
        """Whether the wanted number of workers has ever been serving."""
        self._was_complete = False
        """Whether that number was serving at the last poll."""
        self._retry_seconds = FIRST_RETRY_SECONDS
        self._next_start = 0.0

    def run(self) -> None:
        """Serve until a signal says to stop. Raise if the service cannot start or cannot go on."""
        control_signals = CONTROL_SIGNALS if self._wanted_count > 1 else ()
        for number in (*STOP_SIGNALS, *control_signals):
            signal.signal(number, lambda received, _: self._signals.append(received))
        try:
            self._start_worker(is_first=True)
            while True:
                self._poll_workers()
                if any(number in self._signals for number in STOP_SIGNALS):
                    return
                self._handle_control_signal()
                self._kill_silent_workers()
                for worker, status in self._remove_ended_workers():
                    self._handle_end(worker, status)
                self._adjust_workers()
        finally:
            self._stop_all_workers()

    def _poll_workers(self) -> None:
        """Wait for one interval, and read the workers' heartbeats."""
        started = time.monotonic()
        # `time.sleep` fails under libfaketime, with which the benchmarks replay old logs.
        select.select([], [], [], POLL_SECONDS)
        seconds = min(time.monotonic() - started, MAX_COUNTED_PAUSE_SECONDS)
        for worker in self._workers:
            worker.silent_seconds += seconds
            was_starting = worker.is_starting
            worker.read_reports()
            if was_starting and worker.is_serving:
                self._retry_seconds = FIRST_RETRY_SECONDS

    def _handle_control_signal(self) -> None:
        if not self._signals or self._signals[0] in STOP_SIGNALS:
            return
        number = self._signals.popleft()
        if number == signal.SIGHUP:
            log.info("Restarting the workers, one at a time.")
            for worker in self._workers:
                worker.is_outdated = True
        elif number == signal.SIGTTIN:
            self._wanted_count += 1
        else:
            self._wanted_count = max(self._wanted_count - 1, 1)

    def _kill_silent_workers(self) -> None:
        for worker in self._workers:
            if worker.is_stopping:
                limit = self._settings.shutdown_seconds + EXIT_SECONDS
                problem = "has not exited"
            elif worker.has_served:
                limit = self._settings.worker_timeout_seconds
                problem = "has been stuck"
            elif self._has_started:
                limit = REPLACEMENT_START_SECONDS
                problem = "has not started"
            else:
                continue
            if worker.silent_seconds > limit:
                log.error("Worker %s %s for %g s, and is killed.", worker.pid, problem, limit)
                worker.kill()

    def _remove_ended_workers(self) -> list[tuple[WorkerProcess, int]]:
        """Remove the workers that have ended, and return each with its exit status."""
        ended = []
        for worker in list(self._workers):
            status = worker.exit_status
            if status is not None:
                worker.read_reports()
                worker.clean_up()
                self._workers.remove(worker)
                ended.append((worker, status))
        return ended

    def _handle_end(self, worker: WorkerProcess, status: int) -> None:
        cause = f"signal {-status}" if status < 0 else f"status {status}"
        if worker.is_serving:
            log.error("Worker %s ended with %s, and is replaced.", worker.pid, cause)
        elif worker.is_starting:
            message = f"A worker ended with {cause} before it could serve."
            self._handle_failed_start(worker.start_error or NextpickError(message))

    def _handle_failed_start(self, error: Exception) -> None:
        """Put off the next start, or raise the error if the service is new or has no worker."""
        if not self._has_started or all(worker.is_stopping for worker in self._workers):
            raise error
        if any(worker.is_outdated for worker in self._workers):
            log.error("The restart is given up, and the old workers keep serving.")
            for worker in self._workers:
                worker.is_outdated = False
        log.error("A new worker could not start: %s", error)
        self._next_start = time.monotonic() + self._retry_seconds
        self._retry_seconds = min(2 * self._retry_seconds, MAX_RETRY_SECONDS)

    def _adjust_workers(self) -> None:
        """Stop the oldest workers if too many are serving, and start those that are missing."""
        serving = [worker for worker in self._workers if worker.is_serving]
        is_complete = len(serving) >= self._wanted_count
        if is_complete and not self._was_complete and self._wanted_count > 1:
            log.info("All %d workers are serving.", self._wanted_count)
        self._was_complete = is_complete
        self._has_started |= is_complete
        for worker in serving[: -self._wanted_count]:
            worker.stop()

        # The first worker compiles the kernels and fetches the version for all the others.
        if not serving and any(worker.is_starting for worker in self._workers):
            return
        if time.monotonic() < self._next_start and self._workers:
            return
        try:
            for _ in range(self._missing_count()):
                self._start_worker(is_first=False)
        except OSError as error:
            self._handle_failed_start(error)

    def _missing_count(self) -> int:
        """Return how many workers to start. A restart runs one more than is wanted."""
        active = [worker for worker in self._workers if not worker.is_stopping]
        is_settled = all(worker.is_serving for worker in self._workers)
        needs_spare = is_settled and any(worker.is_outdated for worker in active)
        return self._wanted_count + needs_spare - len(active)

    def _start_worker(self, *, is_first: bool) -> None:
        taken_numbers = {worker.number for worker in self._workers}
        number = next(number for number in count() if number not in taken_numbers)
        worker = WorkerProcess(self._settings, self._listeners, number, is_first=is_first)
        self._workers.append(worker)

    def _stop_all_workers(self) -> None:
        # The port refuses connections only once every process has closed it.
        for listener in self._listeners:
            listener.close()
        for worker in self._workers:
            worker.stop()
        while self._workers:
            self._poll_workers()
            self._kill_silent_workers()
            self._remove_ended_workers()
