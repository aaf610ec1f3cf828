"""The 503s of an overloaded worker, which are sent without the application and at a limited pace.

A caller that is refused at once asks again at once, and thousands of them would leave no time for
answers. One that is still waiting for its refusal costs nothing. The delay comes before the
response and not after it, so it also slows a caller that opens a new connection each time, and a
proxy never sends a probe on a connection that is being held.
"""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Iterable
from contextvars import Context
from typing import Protocol

from starlette.types import Scope

from nextpick.config.settings import Settings
from nextpick.storage.impressions import new_request_id
from nextpick_service.http.errors import OVERLOADED_RESPONSE
from nextpick_service.http.origins import CorsPolicy
from nextpick_service.http.permissions import RouteTable
from nextpick_service.telemetry import metrics
from nextpick_service.telemetry.logs import RequestLog, current_request_id

REFUSALS_PER_SECOND = 500
"""Up to this rate, refusals take about 2% of a worker's time, and are not held back."""

MAX_DELAY_SECONDS = 1.0
SEND_INTERVAL_SECONDS = 0.01


def encode_headers(headers: Iterable[tuple[bytes, bytes]]) -> bytes:
    """Return headers as the lines of a request's or a response's head."""
    return b"".join(b"%s: %s\r\n" % header for header in headers)


OVERLOADED_HEAD = b"HTTP/1.1 503 Service Unavailable\r\n" + encode_headers(
    OVERLOADED_RESPONSE.raw_headers
)
OVERLOADED_BODY = bytes(OVERLOADED_RESPONSE.body)


class RefusedConnection(Protocol):
    """A connection whose current request is waiting for its refusal."""

    @property
    def is_open(self) -> bool:
        """Whether neither side has closed the connection."""

    def send_refusal(self, head: bytes, body: bytes, *, close: bool) -> None:
        """Send the response. The head lacks its Connection header and its closing empty line."""


class RefusalQueue:
    """Holds refused requests, and answers the oldest at `REFUSALS_PER_SECOND`.

    It goes faster if a request would otherwise wait over `MAX_DELAY_SECONDS`, or if more than
    `max_held` are waiting.
    """

    def __init__(self, settings: Settings, routes: RouteTable, max_held: int) -> None:
        self._routes = routes
        self._cors_policy = CorsPolicy(settings, routes) if settings.cors_origins else None
        self._request_log = RequestLog(settings.logged_requests_per_second)
        self._max_held = max_held
        self._loop = asyncio.get_running_loop()
        # Each entry is the time of the refusal, the connection, the route, the head and the body.
        self._held = deque[tuple[float, RefusedConnection, str, bytes, bytes]]()
        self._is_scheduled = False
        self._last_sent_at = 0.0

    def add(self, connection: RefusedConnection, scope: Scope) -> None:
        """Log and queue the refusal of a connection's current request. The scope is not kept."""
        request_id = new_request_id()
        head = b"%sx-request-id: %s\r\n" % (OVERLOADED_HEAD, request_id.encode())
        if self._cors_policy is not None:
            head += encode_headers(self._cors_policy.response_headers(scope))
        body = b"" if scope["method"] == "HEAD" else OVERLOADED_BODY

        route = self._routes.route_name(scope["path"])
        token = current_request_id.set(request_id)
        self._request_log.add(scope, route, OVERLOADED_RESPONSE.status_code, seconds=0.0)
        current_request_id.reset(token)

        now = time.monotonic()
        self._held.append((now, connection, route, head, body))
        if not self._is_scheduled:
            self._schedule(now)

    def close_oldest(self) -> bool:
        """Refuse and close the oldest connection that is open, and say whether there was one."""
        while self._held:
            _, connection, *_ = self._held[0]
            was_open = connection.is_open
            route = Context().run(self._send_oldest, close=True)
            metrics.increment_counter("requests", route, OVERLOADED_RESPONSE.status_code)
            if was_open:
                return True
        return False

    def _schedule(self, now: float) -> None:
        self._is_scheduled = True
        self._last_sent_at = now
        self._loop.call_later(SEND_INTERVAL_SECONDS, self._send_due, context=Context())

    def _send_due(self) -> None:
        now = time.monotonic()
        paced_count = (now - self._last_sent_at) * REFUSALS_PER_SECOND
        due_count = max(paced_count, len(self._held) - self._max_held)
        overdue_before = now - MAX_DELAY_SECONDS
        sent_by_route = Counter[str]()
        try:
            while self._held and (due_count > 0 or self._held[0][0] <= overdue_before):
                sent_by_route[self._send_oldest(close=False)] += 1
                due_count -= 1
        finally:
            self._is_scheduled = False
            if self._held:
                self._schedule(now)
        for route, count in sent_by_route.items():
            status = OVERLOADED_RESPONSE.status_code
            metrics.increment_counter("requests", route, status, times=count)

    def _send_oldest(self, *, close: bool) -> str:
        """Send the oldest refusal, and return the name of its route."""
        _, connection, route, head, body = self._held.popleft()
        connection.send_refusal(head, body, close=close)
        return route
