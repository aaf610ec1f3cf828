"""uvicorn's HTTP protocol, with load shedding and limits on connections and requests' heads.

The head of a request or a response is its first line and its headers. Each request that the
worker has room for goes to the application that `app.create_app` builds.
"""

import asyncio
import resource
from contextlib import suppress
from functools import cache
from typing import Any, NoReturn

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from starlette.responses import Response
from uvicorn.protocols.http.httptools_impl import (
    STATUS_LINE,
    HttpToolsProtocol,
    RequestResponseCycle,
)

from nextpick_service.http.errors import OVERLOADED_RESPONSE, error_response
from nextpick_service.http.permissions import UNKNOWN_ROUTE
from nextpick_service.server.fast_path import FAST_PATH_ROUTES
from nextpick_service.server.refusals import RefusalQueue, encode_headers
from nextpick_service.server.shedding import LoadShedder
from nextpick_service.telemetry import metrics

MAX_URL_BYTES = 2**16 - 1
"""The longest URL that httptools can parse."""

MAX_HEADER_BYTES = 2**16
MAX_UNFINISHED_BYTES = MAX_URL_BYTES + 2 * MAX_HEADER_BYTES
HEADER_TIMEOUT_SECONDS = 10
MAX_OPEN_FILES = 10_240
RESERVED_FILES = 2048
COMMON_STATUS_LINES = (STATUS_LINE[200], STATUS_LINE[503])
UNUSED_EVENT = asyncio.Event()
"""It is shared by the refused requests, for whose bodies nothing waits."""

MALFORMED_RESPONSE = error_response(400, "That is no HTTP/1.1 request.")
LONG_URL_RESPONSE = error_response(
    414, f"The URL is over {MAX_URL_BYTES:,} bytes. Send long lists by POST."
)
LONG_HEADERS_RESPONSE = error_response(431, f"The headers are over {MAX_HEADER_BYTES:,} bytes.")
HEADER_TIMEOUT_RESPONSE = error_response(
    408, f"The request's headers took over {HEADER_TIMEOUT_SECONDS} seconds."
)


@cache
def max_connections() -> int:
    """Raise the process's limit on open files, and return how many connections it leaves room for.

    Some file descriptors must be left for the next version's files, and for the store.
    """
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted_limit = MAX_OPEN_FILES
    if hard_limit != resource.RLIM_INFINITY:
        wanted_limit = min(wanted_limit, hard_limit)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft_limit, wanted_limit), hard_limit))
    soft_limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    usable_files = min(soft_limit, MAX_OPEN_FILES)
    return max(usable_files - RESERVED_FILES, usable_files // 4)


class CoalescingTransport:
    """Wraps a transport, to send a response's head and body in one write.

    uvicorn writes them separately, and each write costs 4% of the time that a list takes.
    """

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._pending_head = b""
        self.close = transport.close
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        if not self._pending_head and data.startswith(COMMON_STATUS_LINES):
            self._pending_head = data
        else:
            self._transport.write(self._pending_head + data)
            self._pending_head = b""


class BoundedProtocol(HttpToolsProtocol):
    """One HTTP connection, which is closed if it is idle, too slow or sends too long a head.

    The `on_*` methods are the callbacks of httptools' parser.
    """

    _parse_error_response: Response = MALFORMED_RESPONSE
    _head_timer: asyncio.TimerHandle | None = None
    _reading_head = False
    _head_without_upgrade = b""
    """The head of a request that offered another protocol, rewritten to be parsed again."""
    _unfinished_bytes = 0
    """The bytes received since a head or a piece of a body last ended. Trailers count."""
    _refused_cycle: RequestResponseCycle | None = None
    """The request that is waiting for its refusal."""
    _idle_timer: asyncio.TimerHandle | None = None
    _idle_since: float | None = None
    """The time since which no request has been in progress and no byte has come, if so."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._load_shedder: LoadShedder = self.app_state["load_shedder"]
        self._refusal_queue: RefusalQueue = self.app_state["refusal_queue"]
        # The new connection may bring a probe, so it takes the place of one that was refused.
        if len(self.connections) > max_connections() and not self._refusal_queue.close_oldest():
            self._refuse_and_close(OVERLOADED_RESPONSE)
        else:
            self._idle_since = self.loop.time()
            self._close_if_idle()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._idle_timer is not None:
            self._idle_timer.cancel()
        self._end_head()

    def data_received(self, data: bytes) -> None:
        self._idle_since = None
        self._unfinished_bytes += len(data)
        while data:
            data = self._parse(data)
        if self._unfinished_bytes > MAX_UNFINISHED_BYTES:
            self._refuse_and_close(LONG_HEADERS_RESPONSE)
        elif not self._reading_head:
            if self.cycle is None or self.cycle.response_complete:
                self._idle_since = self.loop.time()
        elif self._head_timer is None:
            self._head_timer = self.loop.call_later(
                HEADER_TIMEOUT_SECONDS, self._refuse_and_close, HEADER_TIMEOUT_RESPONSE
            )

    def on_url(self, url: bytes) -> None:
        super().on_url(url)
        self._reading_head = True
        if len(self.url) > MAX_URL_BYTES:
            self._stop_parsing(LONG_URL_RESPONSE)

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._reading_head:
            super().on_header(name, value)

    def on_headers_complete(self) -> None:
        self._end_head()
        header_bytes = sum(len(name) + len(value) for name, value in self.headers)
        if header_bytes > MAX_HEADER_BYTES:
            self._stop_parsing(LONG_HEADERS_RESPONSE)
        if self.parser.should_upgrade():
            self._decline_upgrade()
            return
        super().on_headers_complete()
        if self.cycle is self._refused_cycle:
            return
        if self.scope["method"] == "GET" and self.scope["path"] in FAST_PATH_ROUTES:
            self.cycle.transport = CoalescingTransport(self.transport)  # type: ignore[assignment]

    def on_body(self, body: bytes) -> None:
        self._unfinished_bytes = 0
        if self.cycle is not self._refused_cycle:
            super().on_body(body)

    def on_message_complete(self) -> None:
        if not self._head_without_upgrade:
            super().on_message_complete()

    def on_response_complete(self) -> None:
        if self.pipeline:
            super().on_response_complete()
        else:
            self.flow.resume_reading()
            self._idle_since = self.loop.time()

    @property
    def is_open(self) -> bool:
        return not self.transport.is_closing()

    def send_refusal(self, head: bytes, body: bytes, *, close: bool) -> None:
        """Answer the request that was refused, and go on to the connection's next one."""
        cycle = self._refused_cycle
        self._refused_cycle = None
        if cycle is None or not self.is_open:
            return
        cycle.response_started = True
        cycle.response_complete = True
        # A caller that waits for "100 Continue" may or may not send its body now.
        if close or not cycle.keep_alive or cycle.waiting_for_100_continue:
            self.transport.write(head + b"connection: close\r\n\r\n" + body)
            self.transport.close()
        else:
            self.transport.write(head + b"\r\n" + body)
            self.on_response_complete()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        """Run the application for a request whose turn has come, or else queue its refusal."""
        scope: Any = cycle.scope
        admitted_app: Any = self._load_shedder.admit(scope, app)
        if admitted_app is None:
            self._refused_cycle = cycle
            self._refusal_queue.add(self, scope)
            # Thousands of refused requests may wait. Freeing their parts now lets the next request
            # reuse memory that is still in the processor's cache.
            scope["headers"].clear()
            scope.clear()
            cycle.message_event = UNUSED_EVENT
        else:
            super()._start_asgi_task(cycle, admitted_app)

    def _parse(self, data: bytes) -> bytes:
        """Feed data to the parser, and return whatever must be parsed again."""
        try:
            self.parser.feed_data(data)
        except HttpParserUpgrade as upgrade:
            head = self._head_without_upgrade
            self._head_without_upgrade = b""
            self.parser = HttpRequestParser(self)
            body_start: int = upgrade.args[0]
            return head + data[body_start:]
        except HttpParserError:
            self._refuse_and_close(self._parse_error_response)
        return b""

    def _decline_upgrade(self) -> None:
        """Rewrite the request's head without its Upgrade header, for `_parse` to parse again.

        Java's client offers HTTP/2 by default, and the parser would skip that request's body.
        """
        method = self.parser.get_method()
        if method == b"CONNECT":
            self._stop_parsing(MALFORMED_RESPONSE)
        headers = encode_headers(header for header in self.headers if header[0] != b"upgrade")
        self._head_without_upgrade = b"%s %s HTTP/1.1\r\n%s\r\n" % (method, self.url, headers)

    def _close_if_idle(self) -> None:
        """Close the connection if it has been idle for too long, or else check again later.

        This replaces uvicorn's timer, which is made anew after each response. That one also does
        not run before the first request, and any byte that arrives stops it.
        """
        seconds_left: float = self.timeout_keep_alive
        if self._idle_since is not None:
            seconds_left -= self.loop.time() - self._idle_since
        if seconds_left > 0:
            self._idle_timer = self.loop.call_later(seconds_left, self._close_if_idle)
        else:
            self.transport.close()

    def _end_head(self) -> None:
        if self._head_timer is not None:
            self._head_timer.cancel()
        self._head_timer = None
        self._reading_head = False
        self._unfinished_bytes = 0

    def _stop_parsing(self, response: Response) -> NoReturn:
        """Abort the parser from one of its callbacks, so that `_parse` sends this response."""
        self._parse_error_response = response
        raise ValueError(response.status_code)

    def _refuse_and_close(self, response: Response) -> None:
        if self.transport.is_closing():
            return
        headers = encode_headers(response.raw_headers)
        head = STATUS_LINE[response.status_code] + headers + b"connection: close\r\n\r\n"
        self.transport.write(head + response.body)
        self.transport.close()
        metrics.increment_counter("requests", UNKNOWN_ROUTE, response.status_code)
