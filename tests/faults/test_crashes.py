import random
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from itertools import chain, count
from pathlib import Path

import httpx
import psutil
import pytest

from nextpick.config import Settings
from nextpick.stores.opening import open_store
from nextpick.versions.registry import Registry
from tests.faults.rig import Load, family, figure, sized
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
                service.process.kill()
        with closing(open_store(Settings(store=url))) as store:
            held = Counter(event.id for event in chain.from_iterable(store.all_events()))
    assert held == Counter(id_ for sender in senders for id_ in sender.acknowledged)
    assert all(sender.retries for sender in senders)
    figure(f"events through {kills} kills", len(held))


def stage_of(process):
    """The stage that a command is running."""
    with suppress(psutil.Error):
        for child in psutil.Process(process.pid).children():
            if "nextpick.making.stages" in (words := child.cmdline()):
                return words[-3], child
    return None, None


def is_at_work(stage, began):
    """Past its imports: it has mapped the draft's arrays and, if it trains, written some."""
    *_, name, workspace, _ = stage.cmdline()
    if name in ("fit", "catch_up"):
        with suppress(FileNotFoundError):
            return any(f.stat().st_mtime > began for f in Path(workspace).glob("draft/paths/*/*"))
        return False
    return sys.platform != "linux" or workspace in Path(f"/proc/{stage.pid}/maps").read_text()


def kill_in_stage(command, wanted):
    """The last of `wanted` is killed, after the others have been seen in turn."""
    with subprocess.Popen([*PROGRAM, *map(str, command)], env=environment()) as process:
        for name in wanted:
            wait_until(lambda: stage_of(process)[0] == name, process)  # noqa: B023
        _, stage = stage_of(process)
        began = time.time()
        wait_until(lambda: is_at_work(stage, began), process)
        process.kill()
    wait_until(lambda: not stage.is_running() or stage.status() == psutil.STATUS_ZOMBIE)


TRAIN_STAGES = ["fit", "index", "tune", "rank", "compare", "catch_up", "index", "recheck"]


def test_a_kill_in_any_stage_leaves_the_live_version_and_the_next_run_succeeds(home, shop_files):
    registry, train = Registry(str(home / "models")), ["train", *shop_files, "--steps", 20]
    runs = [
        (train, [TRAIN_STAGES[:end] for end in range(1, len(TRAIN_STAGES) + 1)]),
        (["index"], [["read_items"], ["read_items", "index"]]),
    ]
    with Service("--home", home) as service, Load(service, 10) as reads:
        for command, kills in sized([(train, [["fit"]]), runs[1]], runs):
            live = registry.live()
            for stages in kills:
                kill_in_stage([*command, "--home", home], stages)
                assert service.recommend(user="u1")["model"] == registry.live() == live
            after = nextpick_json(*sized(["index"], command), "--home", home)
            wait_until(lambda: service.recommend()["model"] == after["version"])  # noqa: B023
            assert not list(registry.drafts.glob("run-*"))
    assert reads.statuses() == {200}


@pytest.mark.parametrize("command", sized(["train"], ["train", "index"]))
def test_a_kill_before_any_rename_loses_nothing(tmp_path, shop_files, command):
    """Archiving, publishing, going live and pruning each take effect by a rename."""
    flags, registry = ["--items", shop_files[2], "--home", tmp_path], Registry(f"{tmp_path}/models")
    nextpick_json("train", *flags)
    with Service("--home", tmp_path) as service:
        for turn in sized([0, 3], count()):
            event = {"user": "me", "item": "a1-1", "id": str(turn)}
            service.http.post("/events", json=event).raise_for_status()
            program = [sys.executable, "-c", DIE_BEFORE_A_RENAME, turn, command, *flags]
            run = subprocess.run(
                list(map(str, program)), env=environment(NEXTPICK_KEEP_VERSIONS="1")
            )
            assert run.returncode in (0, -9)
            wait_until(lambda: service.recommend(user="me")["model"] == registry.live())
            if run.returncode == 0:
                break
        assert turn >= 3
        after = nextpick_json("train", *flags, NEXTPICK_KEEP_VERSIONS="1")
        wait_until(lambda: service.recommend()["model"] == after["version"])
        held = service.http.get("/users", params={"user": "me"}).json()["events"]
    assert len(held) == after["data"]["events"] == sized(2, turn + 1)


def test_a_killed_worker_is_replaced_and_a_killed_supervisor_takes_its_workers_along(home):
    def workers():
        return [each for each in family(service) if "spawn_main" in " ".join(each.cmdline())]

    with Service("--home", home, "--workers", 2) as service:
        wait_until(lambda: service.metric("nextpick_workers") == 2)
        for _ in range(30):
            service.http.get("/recommend", headers={"Connection": "close"})
        (killed := workers()[0]).kill()
        wait_until(lambda: not killed.is_running() and len(workers()) == 2)
        wait_until(lambda: service.metric("nextpick_workers") == 2)
        assert service.metric("nextpick_requests_total", route="/recommend") == 30

        orphans = workers()
        service.process.kill()
        wait_until(lambda: all(not w.is_running() or w.status() == "zombie" for w in orphans))
