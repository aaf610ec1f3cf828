"""An event loop that accepts waiting connections in batches.

libuv accepts one connection in each iteration of the loop. An overloaded worker makes few
iterations, so new callers, health probes among them, would wait in the kernel for many seconds
before they could even be refused.
"""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import uvloop

from nextpick_service.server.protocol import max_connections

ACCEPT_INTERVAL_SECONDS = 0.05
"""Accepting a batch in every iteration would give a whole burst of connections to one worker."""

ACCEPT_BATCH_SIZE = 512

ProtocolFactory = Callable[[], asyncio.Protocol]


class BatchAcceptLoop(uvloop.Loop):
    """uvloop's event loop, with a timer that accepts the connections that are waiting."""

    def __init__(self) -> None:
        super().__init__()
        # The loop itself keeps only weak references to tasks.
        self._connect_tasks = set[asyncio.Task[Any]]()

    async def create_server(self, factory: ProtocolFactory, *args: Any, **options: Any) -> Any:  # type: ignore[override]
        server = await super().create_server(factory, *args, **options)
        self._accept_periodically(server, factory)
        return server

    def _accept_periodically(self, server: Any, factory: ProtocolFactory) -> None:
        if not server.is_serving():
            return
        self.call_later(ACCEPT_INTERVAL_SECONDS, self._accept_periodically, server, factory)
        for listener in server.sockets:
            for connection in _accept_waiting(listener):
                task = self.create_task(self.connect_accepted_socket(factory, connection))
                self._connect_tasks.add(task)
                task.add_done_callback(self._connect_tasks.discard)


def _accept_waiting(listener: socket.socket) -> list[socket.socket]:
    """Accept one batch of the connections that wait on a listening socket.

    Each takes a file descriptor at once, but is checked against the connection limit only an
    iteration or two later. A batch is therefore at most a quarter of that limit.
    """
    connections = []
    # `accept` raises an OSError once no connection is waiting.
    with suppress(OSError), listener.dup() as duplicate:
        batch_size = min(ACCEPT_BATCH_SIZE, max_connections() // 4)
        for _ in range(batch_size):
            connection, _address = duplicate.accept()
            connections.append(connection)
    return connections
