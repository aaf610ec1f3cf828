import json
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from nextpick_service.http.body import MAX_BODY_BYTES
from tests.support.load import figure, sized
from tests.support.processes import Service, environment

SPARE_BYTES = 700_000_000
JSON = {"Content-Type": "application/json"}
WRITES = [
    ("POST", "/events"),
    ("POST", "/recommend"),
    ("PUT", "/items"),
    *sized([], [("POST", "/page"), ("POST", "/audience")]),
    *sized(
        [], [("POST", "/rank"), ("PATCH", "/items"), ("PUT", "/users"), ("POST", "/users/merge")]
    ),
]


@pytest.fixture(scope="module")
def service(trained, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with Service("--home", home, "--registry", trained[0]) as running:
        if sys.platform == "linux":
            [worker] = running.workers()
            cap = worker.memory_info().data + SPARE_BYTES
            worker.rlimit(psutil.RLIMIT_DATA, (cap, cap))
        yield running
        assert running.recommend(user="u1")["degraded"] == []
        assert running.metric("nextpick_requests_total", status="500") == 0


def filled(start, piece, end):
    """As long as a body may be."""
    return start + b",".join([piece] * (MAX_BODY_BYTES // (len(piece) + 1) - 100)) + end


def nested(depth):
    return b'{"$and":[' * depth + b"{}" + b"]}" * depth


def hostile_bodies():
    names = b",".join(b'"%x":0' % number for number in range(700_000))
    return {
        "too large": b" " * (MAX_BODY_BYTES + 1),
        "deep lists": b"[" * 4_000_000,
        "deep objects": b'{"a":' * 1_000_000,
        "deep filter": b'{"filter":%s}' % nested(60),
        "deep attribute": b'{"id":"x","attributes":{"a":%s}}' % (b"[" * 150 + b"]" * 150),
        "many lists": filled(b"[", b"[]", b"]"),
        "many entries": filled(b"[", b'{"user":"u","item":"i"}', b"]"),
        "many fields": b"{%s}" % names,
        "many attributes": b'{"id":"x","attributes":{%s}}' % names,
        "many conditions": b'{"filter":{%s}}' % names,
        "many items": filled(b'{"recent":[', b"{}", b"]}"),
        "long ID": b'{"user":"%s"}' % (b"x" * 8_000_000),
        "long number": b'{"user":%s}' % (b"9" * 8_000_000),
    }


def test_oversized_and_nested_bodies_are_refused(service):
    seconds = []
    for name, body in hostile_bodies().items():
        for method, route in WRITES:
            response = service.http.request(method, route, content=body, headers=JSON)
            assert response.status_code == (413 if name == "too large" else 422), (name, route)
            assert len(response.content) < 10_000
            seconds.append(response.elapsed.total_seconds())
    figure("slowest refusal, s", max(seconds), 2)


def test_many_large_bodies_at_once_stay_under_the_cap(service):
    def send(_):
        return service.http.post("/events", content=body, headers=JSON).status_code

    body = hostile_bodies()["many entries"]
    with ThreadPoolExecutor(callers := sized(8, 100)) as pool:
        assert set(pool.map(send, range(callers))) <= {422, 503}
    assert send(None) == 422


@pytest.mark.parametrize(
    ("head", "status"),
    [
        (b"GET /recommend?user=" + b"x" * 70_000 + b" HTTP/1.1\r\n\r\n", 414),
        (b"GET /recommend HTTP/1.1\r\nCookie: " + b"x" * 70_000 + b"\r\n\r\n", 431),
        (b"GET /recommend HTTP/1.1\r\nCookie: " + b"x" * 5_000_000, 431),
        (b"GET /recommend HTTP/1.1\r\n" + b"a: b\r\n" * 1_000_000, 431),
        (b"\x16\x03\x01 not HTTP", 400),
        *sized([], [(b"GET /recommend HTTP/1.1\r\nHost: never ends", 408)]),
    ],
    ids=lambda each: str(len(each) if isinstance(each, bytes) else each),
)
def test_a_head_past_its_limits_is_refused(service, head, status):
    with socket.create_connection(("127.0.0.1", service.port), 60) as connection:
        with suppress(ConnectionError):
            connection.sendall(head)
        first, _, body = connection.recv(10_000).partition(b"\r\n\r\n")
    assert first.startswith(b"HTTP/1.1 %d" % status)
    assert json.loads(body)["detail"]


def test_endless_trailers_end_the_connection(service):
    head = b"POST /events HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n"
    with (
        socket.create_connection(("127.0.0.1", service.port), 60) as connection,
        pytest.raises(ConnectionError),
    ):
        connection.sendall(head + b"a: b\r\n" * 10_000_000)
    assert service.metric("nextpick_requests_total", route="other", status="431")


def test_an_offer_of_http_2_is_passed_over(service):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAE"}
    for _ in range(2):
        sent = service.http.post("/events", json={"user": "java", "item": "a1-1"}, headers=offer)
        assert sent.json() == {"accepted": 1, "duplicates": 0}


def test_generated_requests_cause_no_500_and_no_hang(service, tmp_path):
    def sent():
        return service.metric("nextpick_requests_total") - before

    before, began = service.metric("nextpick_requests_total"), time.monotonic()
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{service.url}/openapi.json"]
    command += ["--checks", "not_a_server_error", "--request-timeout", "30"]
    command += ["--suppress-health-check", "all", "--generation-database", "none"]
    command += sized(
        ["--phases", "fuzzing", "-n", "8"], ["--phases", "coverage,fuzzing", "-n", "400"]
    )
    for seed in range(100):
        run = subprocess.run(
            [*command, "--seed", str(seed)],
            cwd=tmp_path,
            env=environment(no_proxy="*"),
            capture_output=True,
            text=True,
        )
        assert run.returncode == 0, run.stdout + run.stderr
        if sent() >= sized(50, 20_000):
            break
    figure(f"requests in {time.monotonic() - began:.0f} s", sent())
