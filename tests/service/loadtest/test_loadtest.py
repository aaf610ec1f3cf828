import json
import threading
import time
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpx
import pytest

from nextpick.config.settings import Settings
from nextpick.storage.factory import open_store
from nextpick_service.loadtest import connections
from nextpick_service.loadtest.runner import run_at_rate, search_highest_rate
from nextpick_service.loadtest.traffic import TrafficGenerator
from tests.support.commands import invoke, invoke_json
from tests.support.processes import Service, free_port, nextpick


@pytest.fixture(autouse=True)
def long_timeout(monkeypatch):
    """A pause of a busy machine must not count as an error of the service."""
    monkeypatch.setattr("nextpick_service.loadtest.runner.TIMEOUT_SECONDS", 120)


@pytest.mark.slow
def test_it_reads_and_writes_and_leaves_no_event_or_trend_behind(home, tmp_path):
    flags = "--rate", 60, "--seconds", 1, "--writes", 0.4
    with Service("--home", home) as service:
        result = invoke_json("loadtest", service.url, "--home", home, *flags)
        elsewhere = nextpick("loadtest", service.url, "--home", tmp_path / "none", *flags)
        assert service.ids(paths="trending") == []
    assert (result["errors"], result["degraded"]) == (0, 0)
    assert 0 < result["p50"] <= result["p95"] <= result["p99"]
    reads, writes = (result["by_kind"][kind]["answered"] for kind in ("reads", "writes"))
    assert reads + writes == result["requests"]
    assert "lacks the version" in elsewhere.stderr
    assert "p99 ms" in elsewhere.stdout
    with closing(open_store(Settings(home=home))) as store:
        assert list(store.all_events()) == []


@pytest.mark.parametrize(
    ("flags", "message"),
    [([], "nextpick serve"), (["--rate", "nan"], "--rate"), (["--writes", 2], "--writes")],
)
def test_a_missing_service_or_a_bad_flag_is_named(flags, message):
    assert message in invoke("loadtest", f"127.0.0.1:{free_port()}", *flags, status=2).stderr


@contextmanager
def traffic_to(answer):
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            status, body = answer(self.path)
            head = f"HTTP/1.1 {status} X\r\nContent-Length: {len(body)}\r\n\r\n"
            self.wfile.write((head + body).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            url = httpx.URL(f"http://127.0.0.1:{server.server_port}/shop/")
            yield TrafficGenerator(url, ["a b&c"], ["item"], write_share=0)
        finally:
            server.shutdown()


def test_errors_and_degraded_answers_are_counted_apart():
    answers = [
        (503, "{}"),
        (200, json.dumps({"degraded": ["x"]})),
        (200, '{"degraded": []}'),
        (200, "<"),
    ]
    paths = []
    lock = threading.Lock()

    def answer(path):
        with lock:
            paths.append(path)
            return answers[len(paths) - 1 if len(paths) <= len(answers) else 2]

    with traffic_to(answer) as traffic:
        result = run_at_rate(traffic, rate=100, seconds=0.5)
    assert (result.error_causes, result.degraded) == ({"HTTP 503": 1, "JSONDecodeError": 1}, 1)
    assert set(paths) == {"/shop/recommend?user=a+b%26c&recent=item&recent=item&track=false"}
    assert not result.meets_target(10**6)


@pytest.mark.slow
def test_requests_keep_coming_during_a_stall_and_their_wait_is_counted(monkeypatch):
    monkeypatch.setattr(connections, "MAX_CONNECTIONS", 1)
    stalls = iter([1.0])

    def answer(_):
        time.sleep(next(stalls, 0))
        return 200, '{"degraded": []}'

    with traffic_to(answer) as traffic:
        result = run_at_rate(traffic, rate=200, seconds=0.3)
    assert result.requests > 10
    assert result.p50 >= 700


def test_a_rate_that_it_cannot_send_is_put_down_to_the_generator(monkeypatch):
    monkeypatch.setattr("nextpick_service.loadtest.runner.TIMEOUT_SECONDS", 0.2)
    with traffic_to(lambda _: (200, '{"degraded": []}')) as traffic:
        assert run_at_rate(traffic, rate=10**6, seconds=0.3).generator_limited


@pytest.mark.parametrize("capacity", [0.1, 7, 100, 5000])
def test_the_search_closes_in_on_the_highest_rate(capacity):
    results = list(
        search_highest_rate(
            lambda rate: SimpleNamespace(rate=rate, meets_target=lambda _: rate <= capacity),
            100,
            20,
        )
    )
    best = max((result.rate for result in results if result.meets_target(20)), default=None)
    assert best is None if capacity < 1 else capacity / 1.13 <= best <= capacity
