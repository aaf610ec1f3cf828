"""The service's log: JSON lines on standard error, or plain ones on a terminal.

Records are rate-limited, so that they cannot flood a disk. A background thread writes them, so that
a log that nobody reads cannot block a request.
"""

import logging
import queue
import sys
import time
from collections import defaultdict
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import cache
from logging.handlers import QueueHandler, QueueListener
from typing import Any

import orjson
from starlette.types import Scope

MAX_QUEUED_RECORDS = 1000
MAX_SIMILAR_RECORDS_PER_SECOND = 10
FLUSH_TIMEOUT_SECONDS = 1.0
FLUSH_POLL_SECONDS = 0.01
MAX_CALLER_REQUEST_ID_LENGTH = 128

POLLED_ROUTES = ("/healthz", "/readyz", "/metrics")
"""Machines call these all the time, so only their failures are logged."""

current_request_id = ContextVar("request_id", default="")
request_logger = logging.getLogger("nextpick.requests")
_record_queue = queue.Queue[logging.LogRecord](MAX_QUEUED_RECORDS)


@cache
def start_logging() -> None:
    """Send all of the process's logging through the queue. Later calls do nothing."""
    handler = DroppingQueueHandler()
    handler.setFormatter(logging.Formatter() if sys.stderr.isatty() else JsonLinesFormatter())
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("nextpick").setLevel(logging.INFO)
    logging.captureWarnings(capture=True)
    QueueListener(_record_queue, _UnbufferedStderrWriter()).start()  # type: ignore[arg-type]


def flush_logs() -> None:
    """Wait a short while for the queued records to be written."""
    deadline = time.monotonic() + FLUSH_TIMEOUT_SECONDS
    while _record_queue.unfinished_tasks and time.monotonic() < deadline:
        time.sleep(FLUSH_POLL_SECONDS)


class RateLimiter:
    """Allows a fixed number of actions in each second of the clock."""

    def __init__(self, per_second: int = MAX_SIMILAR_RECORDS_PER_SECOND) -> None:
        self._per_second = per_second
        self._current_second = 0
        self._attempts = 0

    def try_acquire(self) -> bool:
        """Count an attempt, and say whether it is within this second's limit."""
        second = int(time.monotonic())
        if second != self._current_second:
            self._current_second = second
            self._attempts = 0
        self._attempts += 1
        return self._attempts <= self._per_second


class RequestLog:
    """Logs a line for each request, up to a limit per second.

    It logs the route but not the query string, which holds users' IDs and could hold a misplaced
    key. Each status has a limit of its own, so that rare ones are always seen.
    """

    def __init__(self, per_second: int) -> None:
        self._limiters = defaultdict[int, RateLimiter](lambda: RateLimiter(per_second))

    def add(self, scope: Scope, route: str, status: int, seconds: float) -> None:
        """Log a finished request, unless it is a successful poll or is over the limit."""
        if status == 200 and route in POLLED_ROUTES:
            return
        if not self._limiters[status].try_acquire():
            return
        method = scope["method"]
        milliseconds = round(1000 * seconds, 1)
        fields = {"method": method, "route": route, "status": status, "ms": milliseconds}
        answer = scope["state"].get("answer")
        if answer:
            fields["model"] = answer.model
            fields["degraded"] = answer.degraded
        caller_id = dict(scope["headers"]).get(b"x-request-id")
        if caller_id:
            fields["caller_request_id"] = caller_id[:MAX_CALLER_REQUEST_ID_LENGTH].decode("latin-1")
        level = logging.WARNING if status >= 500 else logging.INFO
        request_logger.log(level, "%s %s %s", method, route, status, extra={"fields": fields})


class JsonLinesFormatter(logging.Formatter):
    """Formats a record as one line of JSON, with the current request's ID and any `fields`."""

    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "message": _replace_surrogates(record.getMessage()),
            "pid": record.process,
        }
        request_id = current_request_id.get()
        if request_id:
            line["request_id"] = request_id
        line.update(getattr(record, "fields", {}))
        if record.exc_info:
            line["error"] = _replace_surrogates(self.formatException(record.exc_info))
        return orjson.dumps(line, option=orjson.OPT_UTC_Z).decode()


class DroppingQueueHandler(QueueHandler):
    """Queues records, but drops them if the queue is full or one line of code logs too often."""

    def __init__(self) -> None:
        super().__init__(_record_queue)
        self._limiters = defaultdict[tuple[str, int], RateLimiter](RateLimiter)

    def emit(self, record: logging.LogRecord) -> None:
        already_limited = record.name == request_logger.name
        if already_limited or self._limiters[record.pathname, record.lineno].try_acquire():
            super().emit(record)

    def enqueue(self, record: logging.LogRecord) -> None:
        with suppress(queue.Full):
            super().enqueue(record)


class _UnbufferedStderrWriter:
    """Writes records to standard error's file descriptor.

    It uses neither `logging.Handler` nor `sys.stderr`. Python flushes both when it exits, and would
    then hang if a write were stuck.
    """

    def __init__(self) -> None:
        self._file = open(sys.stderr.fileno(), "wb", buffering=0, closefd=False)  # noqa: SIM115

    def handle(self, record: logging.LogRecord) -> None:
        with suppress(OSError):
            self._file.write(f"{record.getMessage()}\n".encode(errors="replace"))


def _replace_surrogates(text: str) -> str:
    """Replace the characters that UTF-8 cannot encode, which orjson would refuse."""
    return text.encode(errors="replace").decode()
