import asyncio
import socket
import time
from contextlib import ExitStack

import pytest

from nextpick_service.server.accept_loop import ACCEPT_INTERVAL_SECONDS, SweepingLoop

CROWD = 100


class Echo(asyncio.Protocol):
    def __init__(self, heard):
        self.heard = heard

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        own = self.transport.get_extra_info("socket")
        self.heard.append(own.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY))
        self.transport.write(data)
        self.transport.close()


def test_a_crowd_gets_in_within_a_few_turns_of_a_busy_loop():
    async def serve(callers):
        heard, turns = [], 0
        loop = asyncio.get_running_loop()
        server = await loop.create_server(lambda: Echo(heard), "127.0.0.1", 0, backlog=CROWD + 1)
        address = server.sockets[0].getsockname()
        crowd = [callers.enter_context(socket.create_connection(address, 60)) for _ in range(CROWD)]
        for number, caller in enumerate(crowd):
            caller.sendall(bytes([number]))
        while len(heard) < CROWD:
            time.sleep(ACCEPT_INTERVAL_SECONDS)
            await asyncio.sleep(0)
            turns += 1
        server.close()
        await asyncio.sleep(2 * ACCEPT_INTERVAL_SECONDS)
        assert turns < CROWD / 4
        assert all(heard), "small answers would be held back"
        assert [caller.recv(1)[0] for caller in crowd] == list(range(CROWD))
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(address)

    with ExitStack() as callers, asyncio.Runner(loop_factory=SweepingLoop) as runner:
        runner.run(serve(callers))
