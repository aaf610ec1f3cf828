"""A model or a client that is made before a fork, as under `gunicorn --preload`."""

import json
import os
import shutil
import signal
import threading
import time
import traceback
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing import Pipe

import httpx
import psutil
import pytest

import nextpick
from nextpick.registry.manifest import MANIFEST_FILE
from nextpick.runtime.sync import StoreSync
from nextpick.runtime.users import erase_user
from tests.support.processes import START_SECONDS, wait_until
from tests.support.views import ids_in

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning"),
]


@contextmanager
def forked(**questions):
    """Fork a child, and give a function that has it answer one of the questions."""

    def ask(question):
        parent_end.send(question)
        assert parent_end.poll(START_SECONDS), "the child hangs"
        answer, failure = parent_end.recv()
        assert failure is None, failure
        return answer

    parent_end, child_end = Pipe()
    child = os.fork()
    if child == 0:
        try:
            parent_end.close()
            while True:
                child_end.send((questions[child_end.recv()](), None))
        except Exception:
            child_end.send((None, traceback.format_exc()))
        finally:
            os._exit(0)
    try:
        yield ask
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)


def questions_for(model):
    return {
        "items": lambda: ids_in(model.recommend("u1")),
        "knows_u2": lambda: model.recommend("u2").personalized,
        "degraded": lambda: list(model.recommend("u1").degraded),
        "request_id": lambda: model.recommend("u1").request_id,
        "version": lambda: model.version,
        "close": model.close,
    }


@pytest.fixture
def write(open_site, home):
    """Write through a connection that is closed again, so that no fork inherits it."""

    def write_to(store, action):
        site = open_site(home=home, registry=None, store=store)
        result = action(site)
        site.store.close()
        return result

    return write_to


def hide(item):
    return lambda site: site.patch({"id": item, "hidden": True})


def publish_copy(site):
    registry = site.runtime.registry
    draft = shutil.copytree(
        registry.verified_folder(registry.live_version()), site.settings.home / "draft"
    )
    (draft / MANIFEST_FILE).unlink()
    name = registry.publish(draft, registry.manifest(registry.live_version()).metadata).version
    registry.promote(name)
    return name


def test_a_child_follows_edits_erasures_and_versions(home, any_store_url, write):
    with nextpick.load(home, store=any_store_url) as model:
        first, second, *_ = ids_in(model.recommend("u1"))
        with forked(**questions_for(model)) as ask:
            write(any_store_url, hide(first))
            assert first not in ask("items")
            assert ask("degraded") == []

            # The parent's connection is the last but for the child's, and takes nothing with it.
            model.close()
            assert ask("knows_u2")
            write(any_store_url, hide(second))
            write(any_store_url, lambda site: erase_user(site.runtime, "u2"))
            wait_until(lambda: second not in ask("items") and not ask("knows_u2"))
            newer = write(any_store_url, publish_copy)
            wait_until(lambda: ask("version") == newer)


@pytest.mark.parametrize("steps", [("close",), ("items", "close"), ("items",)], ids="-".join)
def test_the_parent_is_unharmed_by_what_a_child_does(home, any_store_url, write, steps):
    with nextpick.load(home, store=any_store_url) as model:
        first = ids_in(model.recommend("u1"))[0]
        with forked(**questions_for(model)) as ask:
            for step in steps:
                ask(step)
        write(any_store_url, hide(first))
        wait_until(lambda: first not in ids_in(model.recommend("u1")))
        assert not model.recommend("u1").degraded


def test_a_child_inherits_no_sqlite_connection(home):
    def open_databases():
        return [
            file.path for file in psutil.Process().open_files() if str(home / "store") in file.path
        ]

    with nextpick.load(home), forked(open_databases=open_databases) as ask:
        assert ask("open_databases") == []
        assert open_databases()


def test_a_fork_in_the_middle_of_a_background_step_leaves_no_lock_held(
    home, store_url, write, monkeypatch
):
    def slow_pull(store_sync):
        if not in_step.is_set():
            in_step.set()
            time.sleep(0.3)
        return pull(store_sync)

    pull = StoreSync.pull
    in_step = threading.Event()
    with nextpick.load(home, store=store_url) as model:
        first = ids_in(model.recommend("u1"))[0]
        monkeypatch.setattr(StoreSync, "pull", slow_pull)
        assert in_step.wait(START_SECONDS)
        with forked(**questions_for(model)) as ask:
            write(store_url, hide(first))
            assert first not in ask("items")


def test_forks_amid_requests_harm_none_and_children_make_their_own_request_ids(home, store_url):
    def keep_asking():
        while not done.is_set():
            answers.append(model.recommend("u1"))

    done = threading.Event()
    answers = []
    with nextpick.load(home, store=store_url) as model:
        with forked(**questions_for(model)) as one, forked(**questions_for(model)) as other:
            endings = {one("request_id")[-18:], other("request_id")[-18:]}
        assert len(endings) == 2

        expected = ids_in(model.recommend("u1"))
        thread = threading.Thread(target=keep_asking)
        thread.start()
        try:
            for _ in range(5):
                with forked(**questions_for(model)) as ask:
                    assert ask("items") == expected
        finally:
            done.set()
            thread.join()
    assert {(tuple(ids_in(answer)), *answer.degraded) for answer in answers} == {(tuple(expected),)}


def test_a_child_finds_the_store_from_another_working_directory(home, write, monkeypatch):
    monkeypatch.chdir(home)
    with nextpick.load(".", store="sqlite:///store.sqlite") as model:
        first = ids_in(model.recommend("u1"))[0]
        monkeypatch.chdir(home.parent)
        with forked(**questions_for(model)) as ask:
            write(None, hide(first))
            assert first not in ask("items")


class PortEchoHandler(BaseHTTPRequestHandler):
    """Answers a write with the port that it came from."""

    protocol_version = "HTTP/1.1"

    def do_PUT(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        body = json.dumps({"accepted": self.client_address[1]}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def test_a_client_shares_no_connection_with_a_child(monkeypatch):
    # httpx would replace a connection that has been idle for five seconds.
    limits = httpx.Limits(keepalive_expiry=None)
    monkeypatch.setattr(httpx, "Client", partial(httpx.Client, limits=limits))
    with ThreadingHTTPServer(("127.0.0.1", 0), PortEchoHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with nextpick.Client(f"http://127.0.0.1:{server.server_port}") as client:
            parents_port = client.put_items([{"id": "a"}])
            with forked(port=lambda: client.put_items([{"id": "a"}]), close=client.close) as ask:
                assert ask("port") == ask("port") != parents_port
                ask("close")
            assert client.put_items([{"id": "a"}]) == parents_port
        server.shutdown()
