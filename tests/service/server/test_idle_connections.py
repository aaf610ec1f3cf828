"""Closing idle connections, on an event loop whose clock moves only when the test says so."""

import asyncio
import socket
from types import SimpleNamespace

import pytest
import uvicorn
from starlette.responses import Response
from uvicorn.server import ServerState

from nextpick_service.server.protocol import BoundedProtocol

TIMEOUT = 75
REQUEST = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"


class ManualClockLoop(asyncio.SelectorEventLoop):
    now = 0.0

    def time(self):
        return self.now


class Connection:
    """The server's end of a connection. Each request is in progress until `answer` is called."""

    def __init__(self, loop, server_socket):
        self._loop = loop
        self._answers = asyncio.Semaphore(0)
        config = uvicorn.Config(
            self._app, interface="asgi3", log_config=None, ws="none", timeout_keep_alive=TIMEOUT
        )
        shedder = SimpleNamespace(admit=lambda _, app: app)
        state = {"load_shedder": shedder, "refusal_queue": None}
        self.transport, self._protocol = loop.run_until_complete(
            loop.connect_accepted_socket(
                lambda: BoundedProtocol(config, ServerState(), state), server_socket
            )
        )

    async def _app(self, scope, receive, send):
        await self._answers.acquire()
        await Response("ok")(scope, receive, send)

    def receive(self, data):
        self._protocol.data_received(data)

    def answer(self):
        self._answers.release()
        self.is_open_after(0)

    def is_open_after(self, seconds):
        self._loop.now += seconds
        self._loop.run_until_complete(asyncio.sleep(0))
        return not self.transport.is_closing()


@pytest.fixture
def connection():
    server_socket, client_socket = socket.socketpair()
    with client_socket, asyncio.Runner(loop_factory=ManualClockLoop) as runner:
        connection = Connection(runner.get_loop(), server_socket)
        yield connection
        connection.transport.close()


def test_a_connection_that_sends_nothing_is_closed(connection):
    assert connection.is_open_after(TIMEOUT - 1)
    assert not connection.is_open_after(2)


def test_the_timeout_counts_from_the_last_response(connection):
    for _ in range(3):
        assert connection.is_open_after(TIMEOUT - 1)
        connection.receive(REQUEST)
        connection.answer()
    assert connection.is_open_after(TIMEOUT - 1)
    assert not connection.is_open_after(2)


def test_a_connection_stays_open_while_any_of_its_requests_is_in_progress(connection):
    connection.receive(REQUEST + REQUEST)
    for _ in range(2):
        assert connection.is_open_after(3 * TIMEOUT)
        connection.answer()
    assert not connection.is_open_after(TIMEOUT + 1)


def test_an_empty_line_does_not_keep_a_connection_open_for_ever(connection):
    connection.receive(b"\r\n")
    assert not connection.is_open_after(TIMEOUT + 1)
