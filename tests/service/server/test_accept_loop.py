import asyncio
import socket
import time
from contextlib import ExitStack

import pytest

from nextpick_service.server.accept_loop import ACCEPT_INTERVAL_SECONDS, BatchAcceptLoop

CLIENT_COUNT = 100


class Echo(asyncio.Protocol):
    """Sends back what it receives, and notes whether the socket has TCP_NODELAY set."""

    def __init__(self, no_delay_flags):
        self.no_delay_flags = no_delay_flags

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        server_socket = self.transport.get_extra_info("socket")
        self.no_delay_flags.append(server_socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY))
        self.transport.write(data)
        self.transport.close()


def test_a_burst_is_accepted_within_a_few_iterations_of_a_busy_loop():
    async def serve(callers):
        no_delay_flags = []
        iterations = 0
        loop = asyncio.get_running_loop()
        server = await loop.create_server(
            lambda: Echo(no_delay_flags), "127.0.0.1", 0, backlog=CLIENT_COUNT + 1
        )
        address = server.sockets[0].getsockname()
        clients = [
            callers.enter_context(socket.create_connection(address, 60))
            for _ in range(CLIENT_COUNT)
        ]
        for number, caller in enumerate(clients):
            caller.sendall(bytes([number]))
        while len(no_delay_flags) < CLIENT_COUNT:
            time.sleep(ACCEPT_INTERVAL_SECONDS)
            await asyncio.sleep(0)
            iterations += 1
        server.close()
        await asyncio.sleep(2 * ACCEPT_INTERVAL_SECONDS)
        assert iterations < CLIENT_COUNT / 4
        assert all(no_delay_flags), "small answers would be held back"
        assert [caller.recv(1)[0] for caller in clients] == list(range(CLIENT_COUNT))
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(address)

    with ExitStack() as callers, asyncio.Runner(loop_factory=BatchAcceptLoop) as runner:
        runner.run(serve(callers))
