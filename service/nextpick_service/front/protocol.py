"""uvicorn's HTTP, with the limits that it lacks: on connections, and on a request's head."""

import asyncio
import resource
from contextlib import suppress
from functools import cache

from starlette.responses import Response
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from nextpick_service.front.refusals import OVERLOADED, refusal

MAX_URL_BYTES = 2**16 - 1
"""All that httptools can parse."""

MAX_HEADER_BYTES, HEAD_SECONDS = 2**16, 10
OPEN_FILES = 10_240

LONG_URL = refusal(414, f"The URL is over {MAX_URL_BYTES:,} bytes. Send long lists by POST.")
LONG_HEADERS = refusal(431, f"The headers are over {MAX_HEADER_BYTES:,} bytes.")
SLOW_HEAD = refusal(408, f"The request's headers took over {HEAD_SECONDS} seconds.")


@cache
def most_connections() -> int:
    """Some descriptors must be left for the next version's files, and for the store."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(OPEN_FILES, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    return min(resource.getrlimit(resource.RLIMIT_NOFILE)[0], OPEN_FILES) * 4 // 5


class BoundedProtocol(HttpToolsProtocol):
    _refusal: Response | None = None
    _head_timer: asyncio.TimerHandle | None = None
    _head_bytes: int | None = None
    """While a head is unfinished: how much has come after the read in which it began."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if len(self.connections) > most_connections():
            self._refuse(OVERLOADED)
        else:
            self._close_if_idle()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._unset_keepalive_if_required()
        self._end_head()

    def data_received(self, data: bytes) -> None:
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes is None:
            if self.cycle is None or self.cycle.response_complete:
                self._close_if_idle()
        elif self._head_bytes > MAX_URL_BYTES + 2 * MAX_HEADER_BYTES:
            self._refuse(LONG_HEADERS)
        elif self._head_timer is None:
            self._head_timer = self.loop.call_later(HEAD_SECONDS, self._refuse, SLOW_HEAD)

    def on_url(self, url: bytes) -> None:
        super().on_url(url)
        self._head_bytes = self._head_bytes or 0
        if len(self.url) > MAX_URL_BYTES:
            self._stop_parsing(LONG_URL)

    def on_headers_complete(self) -> None:
        self._end_head()
        if sum(len(name) + len(value) for name, value in self.headers) > MAX_HEADER_BYTES:
            self._stop_parsing(LONG_HEADERS)
        super().on_headers_complete()

    def send_400_response(self, msg: str) -> None:
        self._refuse(self._refusal or refusal(400, msg))

    def _close_if_idle(self) -> None:
        """uvicorn starts this timer only on answering, and any byte that comes stops it."""
        self._unset_keepalive_if_required()
        if not self.transport.is_closing():
            seconds, close = self.timeout_keep_alive, self.timeout_keep_alive_handler
            self.timeout_keep_alive_task = self.loop.call_later(seconds, close)

    def _end_head(self) -> None:
        if self._head_timer is not None:
            self._head_timer.cancel()
        self._head_timer = self._head_bytes = None

    def _stop_parsing(self, response: Response) -> None:
        """uvicorn answers any error in a callback with `send_400_response`."""
        self._refusal = response
        raise ValueError(response.status_code)

    def _refuse(self, response: Response) -> None:
        if not self.transport.is_closing():
            headers = b"".join(b"%s: %s\r\n" % each for each in response.raw_headers)
            head = STATUS_LINE[response.status_code] + headers + b"connection: close\r\n\r\n"
            self.transport.write(head + response.body)
            self.transport.close()
