import os
import random
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from itertools import chain, count, pairwise

import httpx
import psutil
import pytest

from nextpick.config.settings import Settings
from nextpick.registry.registry import Registry
from nextpick.storage.factory import open_store
from tests.support.commands import invoke_json
from tests.support.load import NO_SHEDDING, Load, figure, sized
from tests.support.processes import (
    PROGRAM,
    RedisServer,
    Service,
    environment,
    nextpick_json,
    wait_until,
)

DIE_BEFORE_A_RENAME = """
import itertools, os, pathlib, sys
from nextpick.cli.root import main
fatal, calls = int(sys.argv.pop(1)), itertools.count()
for name in ("rename", "replace"):
    def dying(*paths, real=getattr(pathlib.Path, name)):
        return os.kill(os.getpid(), 9) if next(calls) == fatal else real(*paths)
    setattr(pathlib.Path, name, dying)
main()
"""
DIE_AT_A_STAGE_S_FIRST_WRITE = """
import json, os, pathlib, sys
command = int(os.environ.setdefault("COMMAND_PID", str(os.getpid())))
def hook(event, args):
    if event != "open" or not args[2] & os.O_WRONLY:
        return
    frame = sys._getframe()
    while frame and frame.f_code.co_name != "_run_stage":
        frame = frame.f_back
    if frame and frame.f_locals["stage"] == os.environ["STAGE"]:
        root = frame.f_locals["workspace"].root
        done = json.loads((root / "metadata.json").read_text()).get("seconds", {})
        if str(args[0]).startswith(str(root)) and os.environ["BEFORE"] in ["", *done]:
            os.kill(command, 9)
            os.kill(os.getpid(), 9)
if "nextpick.stages.fork_server" in sys.orig_argv:
    sys.addaudithook(hook)
"""


class Sender(threading.Thread):
    """Sends each batch until it is acknowledged, and never after that."""

    def __init__(self, name):
        super().__init__(name=name, daemon=True)
        self.url, self.stopping, self.acknowledged, self.retries = None, False, [], 0

    def run(self):
        with httpx.Client(trust_env=False) as client:
            for batch in count():
                ids = [f"{self.name}-{batch}-{place}" for place in range(20)]
                events = [{"user": f"c{hash(id_) % 50}", "item": "a1-1", "id": id_} for id_ in ids]
                while not self._sent(client, events):
                    self.retries += 1
                    time.sleep(0.2)
                self.acknowledged += ids
                if self.stopping:
                    return

    def _sent(self, client, events):
        with suppress(httpx.TransportError):
            return client.post(f"{self.url}/events", json=events).status_code == 200
        return False


@pytest.mark.parametrize("kind", ["sqlite", "redis"])
def test_every_acknowledged_event_is_there_once_after_kills(home, tmp_path, kind):
    senders, rng, kills = [Sender(name) for name in "abc"], random.Random(0), sized(2, 50)
    with RedisServer(tmp_path, "--appendfsync", "always") as redis:
        url = redis.url if kind == "redis" else f"sqlite:///{tmp_path}/store.sqlite"
        for turn in range(kills + 1):
            with Service("--home", home, "--store", url) as service:
                for sender in senders:
                    sender.url, sender.stopping = service.url, turn == kills
                    if not turn:
                        sender.start()
                if turn == kills:
                    wait_until(lambda: not any(each.is_alive() for each in senders))
                    break
                before = len(senders[0].acknowledged)
                wait_until(lambda: len(senders[0].acknowledged) > before)  # noqa: B023
                time.sleep(rng.random() / 5)
                if kind == "redis" and turn % 2:
                    redis.kill()
                    redis.start()
                service.kill()
        with closing(open_store(Settings(store=url))) as store:
            held = Counter(event.id for event in chain.from_iterable(store.all_events()))
    assert held == Counter(id_ for sender in senders for id_ in sender.acknowledged)
    assert all(sender.retries for sender in senders)
    figure(f"events through {kills} kills", len(held))


def kill_in_stage(command, before, stage, folder, **settings):
    (folder / "sitecustomize.py").write_text(DIE_AT_A_STAGE_S_FIRST_WRITE)
    variables = environment(BEFORE=before, STAGE=stage, **settings)
    variables["PYTHONPATH"] = os.pathsep.join([str(folder), *sys.path])
    assert subprocess.run([*PROGRAM, *map(str, command)], env=variables).returncode == -9


TRAIN_STAGES = ["count", "fit", "index", "tune", "rank", "compare", "catch_up", "index", "recheck"]


def test_a_kill_in_any_stage_leaves_the_live_version_and_the_next_run_succeeds(
    home, shop_files, tmp_path
):
    registry, train = Registry(str(home / "models")), ["train", *shop_files, "--steps", 20]
    runs = [(train, sized(["count", "fit"], TRAIN_STAGES)), (["index"], ["read_items", "index"])]
    with Service("--home", home, **NO_SHEDDING) as service, Load(service, 10) as reads:
        for command, stages in runs:
            live = registry.live_version()
            for before, stage in pairwise(["", *stages]):
                kill_in_stage([*command, "--home", home], before, stage, tmp_path)
                assert service.recommend(user="u1")["model"] == registry.live_version() == live
            after = nextpick_json(*sized(["index"], command), "--home", home)
            wait_until(lambda: service.recommend()["model"] == after["version"])  # noqa: B023
            assert not list(registry.drafts.glob("run-*"))
    assert reads.statuses() == {200}


@pytest.mark.parametrize("command", sized(["train"], ["train", "index"]))
def test_a_kill_before_any_rename_loses_nothing(tmp_path, shop_files, command):
    """Archiving, publishing, going live and pruning each take effect by a rename."""
    flags, registry = ["--items", shop_files[2], "--home", tmp_path], Registry(f"{tmp_path}/models")
    invoke_json("train", *flags)
    with Service("--home", tmp_path) as service:
        for turn in sized([0, 3], count()):
            event = {"user": "me", "item": "a1-1", "id": str(turn)}
            service.http.post("/events", json=event).raise_for_status()
            program = [sys.executable, "-c", DIE_BEFORE_A_RENAME, turn, command, *flags]
            run = subprocess.run(
                list(map(str, program)), env=environment(NEXTPICK_KEEP_VERSIONS="1")
            )
            assert run.returncode in (0, -9)
            wait_until(lambda: service.recommend(user="me")["model"] == registry.live_version())
            if run.returncode == 0:
                break
        assert turn >= 3
        after = invoke_json("train", *flags, NEXTPICK_KEEP_VERSIONS="1")
        wait_until(lambda: service.recommend()["model"] == after["version"])
        held = service.http.get("/users", params={"user": "me"}).json()["events"]
    assert len(held) == after["data"]["events"] == sized(2, turn + 1)


def has_ended(process):
    """An orphan stays a zombie until its new parent collects it, which may be at any moment."""
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def test_a_killed_worker_is_replaced_and_a_killed_supervisor_takes_its_workers_along(home):
    with Service("--home", home, "--workers", 2) as service:
        wait_until(lambda: "All 2 workers are serving" in service.output())
        for _ in range(30):
            service.http.get("/recommend", headers={"Connection": "close"})
        # A worker counts a request after it has answered.
        wait_until(lambda: service.metric("nextpick_requests_total", route="/recommend") >= 30)
        (killed := service.workers()[0]).kill()
        wait_until(lambda: not killed.is_running() and len(service.workers()) == 2)
        wait_until(lambda: service.metric("nextpick_workers") == 2)
        assert service.metric("nextpick_requests_total", route="/recommend") == 30

        orphans = service.workers()
        service.process.kill()
        wait_until(lambda: all(map(has_ended, orphans)))
