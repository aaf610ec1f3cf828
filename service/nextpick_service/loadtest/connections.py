"""Kept-alive connections. httpx sends fewer requests a second than one worker answers."""

import asyncio
from collections import deque

import httptools
import httpx

MAX_CONNECTIONS = 256


class ParsedResponse:
    """Filled in by the parser."""

    def __init__(self) -> None:
        self.body, self.status, self.is_complete, self.keeps_alive = b"", 0, False, False
        self.parser = httptools.HttpResponseParser(self)

    def on_body(self, part: bytes) -> None:
        self.body += part

    def on_message_complete(self) -> None:
        self.status, self.keeps_alive = (
            self.parser.get_status_code(),
            self.parser.should_keep_alive(),
        )
        self.is_complete = True


class HttpConnectionPool:
    def __init__(self, url: httpx.URL, max_connections: int | None = None) -> None:
        self._secure = url.scheme == "https"
        self._address = url.host, url.port or (443 if self._secure else 80)
        self._idle: deque[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = deque()
        self._room = asyncio.Semaphore(max_connections or MAX_CONNECTIONS)

    async def send(self, request: bytes) -> ParsedResponse:
        async with self._room:
            reader, writer = await self._connection()
            reply = ParsedResponse()
            try:
                writer.write(request)
                while not reply.is_complete:
                    if not (data := await reader.read(2**16)):
                        raise ConnectionResetError
                    reply.parser.feed_data(data)
            finally:
                # Each holds the other, and collecting such pairs would stall the generator.
                del reply.parser
                if reply.keeps_alive:
                    self._idle.append((reader, writer))
                else:
                    writer.close()
            return reply

    def close(self) -> None:
        for _, writer in self._idle:
            writer.close()

    async def _connection(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        while self._idle:
            reader, writer = self._idle.pop()
            if not reader.at_eof():
                return reader, writer
            writer.close()
        return await asyncio.open_connection(*self._address, ssl=self._secure or None)
