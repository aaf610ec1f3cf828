"""A minimal HTTP client, because httpx sends fewer requests a second than one worker answers."""

import asyncio
from collections import deque

import httptools
import httpx

MAX_CONNECTIONS = 256
READ_BYTES = 2**16


class ParsedResponse:
    """An HTTP response, which httptools' parser fills in through the `on_*` callbacks."""

    def __init__(self) -> None:
        self.body = b""
        self.status = 0
        self.is_complete = False
        self.keeps_alive = False
        self.parser = httptools.HttpResponseParser(self)

    def on_body(self, part: bytes) -> None:
        self.body += part

    def on_message_complete(self) -> None:
        self.status = self.parser.get_status_code()
        self.keeps_alive = self.parser.should_keep_alive()
        self.is_complete = True


class HttpConnectionPool:
    """Keep-alive connections to one service, each carrying one request at a time."""

    def __init__(self, url: httpx.URL, max_connections: int | None = None) -> None:
        self._secure = url.scheme == "https"
        default_port = 443 if self._secure else 80
        self._host = url.host
        self._port = url.port or default_port
        self._idle: deque[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = deque()
        self._connection_limit = asyncio.Semaphore(max_connections or MAX_CONNECTIONS)

    async def send(self, request: bytes) -> ParsedResponse:
        """Send the bytes of a whole request, and wait for its response."""
        async with self._connection_limit:
            reader, writer = await self._take_connection()
            response = ParsedResponse()
            try:
                writer.write(request)
                while not response.is_complete:
                    data = await reader.read(READ_BYTES)
                    if not data:
                        raise ConnectionResetError
                    response.parser.feed_data(data)
            finally:
                # Break the reference cycle, as garbage collections would stall the generator.
                del response.parser
                if response.keeps_alive:
                    self._idle.append((reader, writer))
                else:
                    writer.close()
            return response

    def close(self) -> None:
        for _, writer in self._idle:
            writer.close()

    async def _take_connection(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        while self._idle:
            reader, writer = self._idle.pop()
            if not reader.at_eof():
                return reader, writer
            writer.close()
        return await asyncio.open_connection(self._host, self._port, ssl=self._secure or None)
