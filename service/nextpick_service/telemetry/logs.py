"""The service's log: JSON lines on standard error, or plain ones on a terminal.

It can neither flood a disk nor, if nobody reads it, hold up a request.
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

MAX_QUEUED_RECORDS, MAX_SIMILAR_RECORDS_PER_SECOND, FLUSH_TIMEOUT_SECONDS = 1000, 10, 1.0
MAX_CALLER_REQUEST_ID_LENGTH = 128
POLLED_ROUTES = ("/healthz", "/readyz", "/metrics")

current_request_id = ContextVar("request_id", default="")
request_logger = logging.getLogger("nextpick.requests")
_waiting = queue.Queue[logging.LogRecord](MAX_QUEUED_RECORDS)


class RateLimiter:
    def __init__(self, per_second: int = MAX_SIMILAR_RECORDS_PER_SECOND) -> None:
        self._per_second, self._second, self._taken = per_second, 0, 0

    def try_acquire(self) -> bool:
        if (second := int(time.monotonic())) != self._second:
            self._second, self._taken = second, 0
        self._taken += 1
        return self._taken <= self._per_second


class RequestLog:
    """Only the route is told: a query string holds users' IDs, and could hold a misplaced key."""

    def __init__(self, per_second: int) -> None:
        self._allowances = defaultdict[int, RateLimiter](lambda: RateLimiter(per_second))

    def add(self, scope: Scope, route: str, status: int, seconds: float) -> None:
        """Each status has an allowance of its own, so that rare ones are always seen."""
        if (status == 200 and route in POLLED_ROUTES) or not self._allowances[status].try_acquire():
            return
        fields = {"method": scope["method"], "route": route, "status": status}
        fields["ms"] = round(1000 * seconds, 1)
        if answer := scope["state"].get("answer"):
            fields |= {"model": answer.model, "degraded": answer.degraded}
        if trace := dict(scope["headers"]).get(b"x-request-id"):
            fields["caller_request_id"] = trace[:MAX_CALLER_REQUEST_ID_LENGTH].decode("latin-1")
        level = logging.WARNING if status >= 500 else logging.INFO
        request_logger.log(
            level, "%s %s %s", scope["method"], route, status, extra={"fields": fields}
        )


class JsonLinesFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "message": record.getMessage().encode(errors="replace").decode(),
            "pid": record.process,
            **({"request_id": own} if (own := current_request_id.get()) else {}),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["error"] = self.formatException(record.exc_info).encode(errors="replace").decode()
        return orjson.dumps(line, option=orjson.OPT_UTC_Z).decode()


class DroppingQueueHandler(QueueHandler):
    def __init__(self) -> None:
        super().__init__(_waiting)
        self._allowances = defaultdict[tuple[str, int], RateLimiter](RateLimiter)

    def emit(self, record: logging.LogRecord) -> None:
        if (
            record.name == request_logger.name
            or self._allowances[record.pathname, record.lineno].try_acquire()
        ):
            super().emit(record)

    def enqueue(self, record: logging.LogRecord) -> None:
        with suppress(queue.Full):
            super().enqueue(record)


@cache
def start_logging() -> None:
    handler = DroppingQueueHandler()
    handler.setFormatter(logging.Formatter() if sys.stderr.isatty() else JsonLinesFormatter())
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("nextpick").setLevel(logging.INFO)
    logging.captureWarnings(True)
    # Python ends by flushing standard error and every handler, which a stuck writer would block.
    QueueListener(_waiting, _Unbuffered()).start()  # type: ignore[arg-type]


class _Unbuffered:
    def __init__(self) -> None:
        self._file = open(sys.stderr.fileno(), "wb", 0, closefd=False)  # noqa: SIM115

    def handle(self, record: logging.LogRecord) -> None:
        with suppress(OSError):
            self._file.write(f"{record.getMessage()}\n".encode(errors="replace"))


def flush_logs() -> None:
    deadline = time.monotonic() + FLUSH_TIMEOUT_SECONDS
    while _waiting.unfinished_tasks and time.monotonic() < deadline:
        time.sleep(0.01)
