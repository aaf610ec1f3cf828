"""Taking in the connections that wait in the kernel.

libuv accepts one in each turn of the loop. An overloaded worker makes few turns, so new callers,
probes among them, would wait for many seconds before they could even be refused.
"""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import uvloop

from nextpick_service.server.protocol import max_connections

ACCEPT_INTERVAL_SECONDS = 0.05
"""Sweeping at every turn would give a whole burst of connections to one worker."""

ACCEPT_BATCH_SIZE = 512

ProtocolFactory = Callable[[], asyncio.Protocol]


class SweepingLoop(uvloop.Loop):
    def __init__(self) -> None:
        super().__init__()
        self._own_tasks = set[asyncio.Task[Any]]()

    async def create_server(self, factory: ProtocolFactory, *args: Any, **options: Any) -> Any:  # type: ignore[override]
        server = await super().create_server(factory, *args, **options)
        self._sweep(server, factory)
        return server

    def _sweep(self, server: Any, factory: ProtocolFactory) -> None:
        if not server.is_serving():
            return
        self.call_later(ACCEPT_INTERVAL_SECONDS, self._sweep, server, factory)
        for listener in server.sockets:
            for connection in _waiting_at(listener):
                task = self.create_task(self.connect_accepted_socket(factory, connection))
                self._own_tasks.add(task)
                task.add_done_callback(self._own_tasks.discard)


def _waiting_at(listener: socket.socket) -> list[socket.socket]:
    """Each holds a descriptor until it is counted against the limit, a turn or two later."""
    connections = []
    with suppress(OSError), listener.dup() as own:
        for _ in range(min(ACCEPT_BATCH_SIZE, max_connections() // 4)):
            connections.append(own.accept()[0])
    return connections
