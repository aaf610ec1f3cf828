from contextlib import closing

import httpx
import psutil
import pytest

from tests.support import shop
from tests.support.commands import invoke_json
from tests.support.processes import Service, wait_until

pytestmark = pytest.mark.slow


def worker_behind(client, service):
    """The process at the other end of a client's open connection, or None if it is not found.

    The system's list of connections can miss one while others open and close.
    """
    stream = client.get("/healthz").extensions["network_stream"]
    port = stream.get_extra_info("client_addr")[1]
    pids = (
        worker.pid
        for worker in psutil.Process(service.process.pid).children()
        if any(
            connection.raddr and connection.raddr.port == port
            for connection in worker.net_connections("tcp")
        )
    )
    return next(pids, None)


def test_an_event_changes_the_very_next_answer_from_any_worker(home, store_url):
    with Service("--home", home, "--store", store_url, "--workers", 2) as service:
        clients = {}

        def both_workers_reached():
            limits = httpx.Limits(keepalive_expiry=None)
            client = httpx.Client(base_url=service.url, timeout=60, limits=limits, trust_env=False)
            worker = worker_behind(client, service)
            if worker is None or clients.setdefault(worker, client) is not client:
                client.close()
            return len(clients) == 2

        wait_until(lambda: service.metric("nextpick_workers") == 2)
        wait_until(both_workers_reached)
        first, second = clients.values()
        with closing(first), closing(second):
            for position in range(8):
                writer, reader = (first, second) if position % 2 else (second, first)
                writer.post("/events", json={"user": "me", "item": shop.item_id(2, position)})
                items = reader.get("/recommend?user=me&k=500").json()["items"]
                assert len(items) == len(shop.items()) - position - 1
                assert shop.item_id(2, position + 1) in [item["id"] for item in items[:3]]
        served = service.recommend(user="me")["items"]
    printed = invoke_json("recommend", "--user", "me", "--home", home, "--store", store_url)
    assert printed["items"] == served


def test_serving_never_imports_what_only_training_needs(home, tmp_path):
    for package in ("torch", "onnx", "pandas", "sparse_dot_topn", "nextpick_training"):
        (tmp_path / f"{package}.py").write_text(f"raise SystemExit('serving imported {package}')")
    with Service("--home", home, PYTHONPATH=str(tmp_path)) as service:
        assert service.http.post("/events", json={"user": "me", "item": "a1-1"}).status_code == 200
        assert service.recommend(user="me")["personalized"]
