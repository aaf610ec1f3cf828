"""Load shedding, with the real protocol on loopback in front of an application that can be held."""

import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace

import httpx
import pytest
import uvicorn
from starlette.responses import Response
from uvicorn.server import ServerState

from nextpick.config.settings import Settings
from nextpick_service.app import build_route_table
from nextpick_service.http.errors import OVERLOADED_RESPONSE
from nextpick_service.http.origins import PerRouteCorsMiddleware
from nextpick_service.server import protocol, refusals, shedding
from nextpick_service.server.refusals import REFUSALS_PER_SECOND, RefusalQueue
from nextpick_service.server.shedding import LoadShedder

SHOP = "https://shop.example"
PUBLIC_KEY = "public-key-0123456789"
KEYS = {"admin": "admin-key-0123456789", "public": PUBLIC_KEY}
ROUTES = build_route_table()


def context(free_places=0, events_are_full=False):
    return SimpleNamespace(
        recommendation_batcher=SimpleNamespace(free_places=free_places),
        event_batcher=SimpleNamespace(is_full=events_are_full),
    )


def scope_of(method, path, query=b""):
    return {"method": method, "path": path, "query_string": query, "headers": [], "state": {}}


@asynccontextmanager
async def full_worker(settings=None):
    """Yield the port of a server that has room for no list and no event, and its refusals."""
    settings = settings or Settings()
    config = uvicorn.Config(
        Response("ok").__call__,
        interface="asgi3",
        log_config=None,
        ws="none",
        timeout_keep_alive=600,
    )
    queue = RefusalQueue(settings, ROUTES, max_held=100)
    shedder = LoadShedder(settings, ROUTES, context(events_are_full=True))
    state, server_state = {"load_shedder": shedder, "refusal_queue": queue}, ServerState()
    server = await asyncio.get_running_loop().create_server(
        lambda: protocol.BoundedProtocol(config, server_state, state), "127.0.0.1", 0
    )
    try:
        yield server.sockets[0].getsockname()[1], queue
    finally:
        server.close()


def request(line, headers="", body=""):
    return f"{line} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n{body}".encode()


LAST_PROBE = request("GET /healthz", "Connection: close\r\n")


async def exchange(port, data):
    """Send bytes, and return the responses that come before the server closes the connection."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(data)
    received = await asyncio.wait_for(reader.read(), 120)
    writer.close()
    return received.split(b"HTTP/1.1 ")[1:]


def responses_to(data):
    async def main():
        async with full_worker() as (port, _):
            return await exchange(port, data)

    return asyncio.run(main())


def test_a_connection_stays_in_step_through_refusals_with_and_without_bodies():
    large = "x" * 1_000_000
    responses = responses_to(
        request("GET /recommend")
        + request("GET /readyz")
        + request("POST /events", f"Content-Length: {len(large)}\r\n", large)
        + request("POST /page", "Transfer-Encoding: chunked\r\n", "2\r\n{}\r\n0\r\n\r\n")
        + request("HEAD /similar")
        + request("OPTIONS /page")
        + LAST_PROBE
    )
    assert [int(each[:3]) for each in responses] == [503, 200, 503, 503, 503, 200, 200]
    assert responses[0].endswith(b"\r\n\r\n" + OVERLOADED_RESPONSE.body)
    assert responses[4].endswith(b"\r\n\r\n")


@pytest.mark.parametrize(
    "data",
    [
        request("GET /recommend", "Connection: close\r\n"),
        b"GET /recommend HTTP/1.0\r\n\r\n",
        request("POST /events", "Expect: 100-continue\r\nContent-Length: 9\r\n"),
    ],
)
def test_a_refusal_closes_a_connection_that_cannot_be_used_again(data):
    [response] = responses_to(data)
    assert response.startswith(b"503")
    assert b"connection: close\r\n" in response


def test_a_probe_takes_the_connection_of_a_refused_request(monkeypatch):
    async def main():
        async with full_worker() as (port, queue):
            refused = asyncio.create_task(exchange(port, request("GET /recommend")))
            while not queue._held:
                await asyncio.sleep(0.001)
            return await exchange(port, LAST_PROBE) + await refused

    monkeypatch.setattr(protocol, "max_connections", lambda: 1)
    monkeypatch.setattr(refusals, "SEND_INTERVAL_SECONDS", 3600)
    assert [int(each[:3]) for each in asyncio.run(main())] == [200, 503]


def test_a_caller_that_has_hung_up_makes_no_room_for_a_new_connection(monkeypatch):
    async def main():
        async with full_worker() as (port, queue):
            _, writer = await asyncio.open_connection("127.0.0.1", port)
            writer.write(request("GET /recommend"))
            writer.close()
            while not queue._held or queue._held[0][1].is_open:
                await asyncio.sleep(0.001)
            return queue.close_oldest()

    monkeypatch.setattr(refusals, "SEND_INTERVAL_SECONDS", 3600)
    assert not asyncio.run(main())


@pytest.mark.parametrize("keys", [{}, KEYS])
@pytest.mark.parametrize("origins", [[SHOP], ["*"], [SHOP, "*"]])
def test_a_refusal_has_the_cors_headers_that_an_answer_would_have(keys, origins):
    def cors_headers(response):
        return {k: v for k, v in response.headers.items() if k.startswith("access-control-")}

    async def main():
        settings = Settings(keys=keys, cors_origins=origins)
        usual_app = PerRouteCorsMiddleware(Response(), settings, ROUTES)
        async with (
            full_worker(settings) as (port, _),
            httpx.AsyncClient(trust_env=False, verify=False, timeout=120) as client,
            httpx.AsyncClient(transport=httpx.ASGITransport(usual_app)) as usual_client,
        ):
            for route in ("/page", "/events"):
                for headers in ({}, {"Origin": SHOP}, {"Origin": "https://other.example"}):
                    url = f"http://127.0.0.1:{port}{route}"
                    refusal = await client.post(url, headers=headers)
                    answer = await usual_client.post(url, headers=headers)
                    assert (refusal.status_code, refusal.headers["Retry-After"]) == (503, "1")
                    assert refusal.headers["X-Request-ID"]
                    assert cors_headers(refusal) == cors_headers(answer)

    asyncio.run(main())


def test_lists_that_arrive_together_take_only_the_free_places():
    async def main():
        shedder = LoadShedder(Settings(), ROUTES, context(free_places=3))
        for _ in range(2):
            admitted = [shedder.admit(scope_of("GET", "/recommend"), print) for _ in range(5)]
            assert admitted == [print] * 3 + [None] * 2
            await asyncio.sleep(0)

    asyncio.run(main())


def test_pages_cannot_take_the_backends_places_and_a_failed_request_frees_its_own(monkeypatch):
    async def failing(*_):
        raise RuntimeError

    async def main():
        shedder = LoadShedder(Settings(keys=KEYS, cors_origins=[SHOP]), ROUTES, context())
        from_page = scope_of("POST", "/events", f"key={PUBLIC_KEY}".encode())
        admitted = shedder.admit(from_page, failing)
        assert shedder.admit(from_page, failing) is None
        assert shedder.admit(scope_of("POST", "/events"), failing) is not None
        with pytest.raises(RuntimeError):
            await admitted(from_page, None, None)
        assert shedder.admit(from_page, failing) is not None

    monkeypatch.setitem(shedding.MAX_CONCURRENT_REQUESTS, "public", 1)
    asyncio.run(main())


def test_refusals_are_paced_but_bounded_in_number_and_in_delay(monkeypatch):
    async def sent_after(seconds):
        count_before = len(sent)
        clock.now += seconds
        while len(sent) == count_before:
            await asyncio.sleep(0.001)
        return len(sent) - count_before

    async def main():
        queue = RefusalQueue(Settings(), ROUTES, max_held=2000)
        connection = SimpleNamespace(send_refusal=lambda *response, close: sent.append(response))
        for _ in range(2300):
            queue.add(connection, scope_of("GET", "/recommend"))
        return [await sent_after(seconds) for seconds in (0, 0.5, 0.5)]

    sent, clock = [], SimpleNamespace(now=1.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(refusals, "time", clock)
    paced = REFUSALS_PER_SECOND // 2
    assert asyncio.run(main()) == [300, paced, 2000 - paced]
