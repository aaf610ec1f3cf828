"""uvicorn's HTTP, with the limits that it lacks: on connections, and on a request's head."""

import asyncio
import resource
from contextlib import suppress
from functools import cache

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from starlette.responses import Response
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from nextpick_service.http.errors import OVERLOADED_RESPONSE, error_response
from nextpick_service.server.fast_path import FAST_PATH_ROUTES
from nextpick_service.telemetry import metrics

MAX_URL_BYTES = 2**16 - 1
"""All that httptools can parse."""

MAX_HEADER_BYTES, HEADER_TIMEOUT_SECONDS = 2**16, 10
MAX_OPEN_FILES, RESERVED_FILES = 10_240, 2048
COMMON_STATUS_LINES = STATUS_LINE[200], STATUS_LINE[503]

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
    """Some descriptors must be left for the next version's files, and for the store."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        wanted = MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else min(MAX_OPEN_FILES, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    files = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0], MAX_OPEN_FILES)
    return max(files - RESERVED_FILES, files // 4)


class CoalescingTransport:
    """uvicorn sends an answer's head and its body apart, and each send costs 4% of a list."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._head = transport, b""
        self.close, self.is_closing = transport.close, transport.is_closing

    def write(self, data: bytes) -> None:
        if not self._head and data.startswith(COMMON_STATUS_LINES):
            self._head = data
        else:
            self._transport.write(self._head + data)
            self._head = b""


class BoundedProtocol(HttpToolsProtocol):
    _refusal: Response = MALFORMED_RESPONSE
    _head_timer: asyncio.TimerHandle | None = None
    _in_head, _plain_head = False, b""
    _idle_bytes = 0
    """How much has come since a head or a piece of a body last ended. Trailers count."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if len(self.connections) > max_connections():
            self._refuse(OVERLOADED_RESPONSE)
        else:
            self._close_if_idle()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._unset_keepalive_if_required()
        self._end_head()

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        self._idle_bytes += len(data)
        while data:
            data = self._parse(data)
        if self._idle_bytes > MAX_URL_BYTES + 2 * MAX_HEADER_BYTES:
            self._refuse(LONG_HEADERS_RESPONSE)
        elif not self._in_head:
            if self.cycle is None or self.cycle.response_complete:
                self._close_if_idle()
        elif self._head_timer is None:
            self._head_timer = self.loop.call_later(
                HEADER_TIMEOUT_SECONDS, self._refuse, HEADER_TIMEOUT_RESPONSE
            )

    def on_url(self, url: bytes) -> None:
        super().on_url(url)
        self._in_head = True
        if len(self.url) > MAX_URL_BYTES:
            self._stop_parsing(LONG_URL_RESPONSE)

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._in_head:
            super().on_header(name, value)

    def on_headers_complete(self) -> None:
        self._end_head()
        if sum(len(name) + len(value) for name, value in self.headers) > MAX_HEADER_BYTES:
            self._stop_parsing(LONG_HEADERS_RESPONSE)
        if not self.parser.should_upgrade():
            super().on_headers_complete()
            if self.scope["method"] == "GET" and self.scope["path"] in FAST_PATH_ROUTES:
                self.cycle.transport = CoalescingTransport(self.transport)  # type: ignore[assignment]
        elif (method := self.parser.get_method()) == b"CONNECT":
            self._stop_parsing(MALFORMED_RESPONSE)
        else:
            kept = b"".join(b"%s: %s\r\n" % each for each in self.headers if each[0] != b"upgrade")
            self._plain_head = b"%s %s HTTP/1.1\r\n%s\r\n" % (method, self.url, kept)

    def on_body(self, body: bytes) -> None:
        self._idle_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self._plain_head:
            super().on_message_complete()

    def _parse(self, data: bytes) -> bytes:
        """Gives what must be parsed again.

        Java's client offers HTTP/2 by default, and the parser would skip that request's body.
        """
        try:
            self.parser.feed_data(data)
        except HttpParserUpgrade as stop:
            head, self._plain_head, self.parser = self._plain_head, b"", HttpRequestParser(self)
            return head + data[stop.args[0] :]
        except HttpParserError:
            self._refuse(self._refusal)
        return b""

    def _close_if_idle(self) -> None:
        """uvicorn starts this timer only on answering, and any byte that comes stops it."""
        self._unset_keepalive_if_required()
        if not self.transport.is_closing():
            seconds, close = self.timeout_keep_alive, self.timeout_keep_alive_handler
            self.timeout_keep_alive_task = self.loop.call_later(seconds, close)

    def _end_head(self) -> None:
        if self._head_timer is not None:
            self._head_timer.cancel()
        self._head_timer, self._in_head, self._idle_bytes = None, False, 0

    def _stop_parsing(self, response: Response) -> None:
        self._refusal = response
        raise ValueError(response.status_code)

    def _refuse(self, response: Response) -> None:
        if not self.transport.is_closing():
            headers = b"".join(b"%s: %s\r\n" % each for each in response.raw_headers)
            head = STATUS_LINE[response.status_code] + headers + b"connection: close\r\n\r\n"
            self.transport.write(head + response.body)
            self.transport.close()
            metrics.increment_counter("requests", "other", response.status_code)
