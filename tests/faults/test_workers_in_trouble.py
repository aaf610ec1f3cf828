"""Workers that are stuck, slow to start or unable to start."""

import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest

from tests.support.load import NO_SHEDDING, Load, figure, sized
from tests.support.processes import Service, free_port, nextpick, wait_until

FAULT_HOOKS = """
import os, pathlib, signal, sys, time
folder = pathlib.Path(__file__).parent
if "--multiprocessing-fork" in sys.orig_argv:
    # A handler runs on the event loop's thread. The worker's other threads go on meanwhile.
    signal.signal(signal.SIGUSR1, lambda *_: time.sleep(3600))
    if (folder / "fail").exists():
        os._exit(3)
    while (folder / "load slowly").exists():
        time.sleep(0.05)
"""


@pytest.fixture
def hooks(tmp_path):
    """The variables that give workers the hooks above. Files in `tmp_path` turn them on."""
    (tmp_path / "sitecustomize.py").write_text(FAULT_HOOKS)
    return {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}


def count_logged(service, text):
    return service.output().count(text)


def answers(service):
    """A worker that is killed takes its connections along, so this uses a new one."""
    with suppress(httpx.TransportError):
        return service.http.get("/recommend", headers={"Connection": "close"}).is_success
    return False


def test_the_only_worker_is_replaced_when_stuck_but_not_while_it_loads(home, hooks, tmp_path):
    timeout = sized(3, 30)
    with Service("--home", home, NEXTPICK_WORKER_TIMEOUT_SECONDS=str(timeout), **hooks) as service:
        [stuck] = service.workers()
        (tmp_path / "load slowly").touch()
        began = time.monotonic()
        stuck.send_signal(signal.SIGUSR1)
        wait_until(lambda: not stuck.is_running() and service.workers(), service.process)
        figure("until a stuck worker was replaced, s", time.monotonic() - began, timeout + 2)

        [loading] = service.workers()
        time.sleep(timeout + 0.5)
        assert service.workers() == [loading]
        (tmp_path / "load slowly").unlink()
        wait_until(lambda: answers(service), service.process)
        assert count_logged(service, f"Worker {stuck.pid} has been stuck") >= 1

        (tmp_path / "fail").touch()
        for worker in service.workers():
            worker.kill()
        assert service.process.wait(120) == 1
        assert "before it could serve" in service.output()


def test_the_others_serve_while_a_replacement_cannot_start(home, hooks, tmp_path):
    def metric_files():
        [folder] = {
            Path(file.path).parent
            for file in survivor.open_files()
            if "nextpick-metrics-" in file.path
        }
        return [file.name for file in folder.iterdir()]

    def counted_reads():
        return service.metric("nextpick_requests_total", route="/recommend")

    with Service("--home", home, "--workers", 2, **NO_SHEDDING, **hooks) as service:
        wait_until(lambda: count_logged(service, "All 2 workers are serving"), service.process)
        killed, survivor = service.workers()
        files = metric_files()
        (tmp_path / "fail").touch()
        killed.kill()
        wait_until(lambda: count_logged(service, f"Worker {killed.pid} ended"), service.process)
        with Load(service, 20) as reads:
            wait_until(lambda: count_logged(service, "could not start") >= 2, service.process)
            wait_until(lambda: service.metric("nextpick_workers") == 1)
            (tmp_path / "fail").unlink()
            wait_until(lambda: count_logged(service, "All 2 workers are serving") == 2)
        assert reads.statuses() == {200}
        assert survivor.is_running()
        # A worker sets its gauges from a thread, and counts a request after it has answered.
        wait_until(lambda: service.metric("nextpick_workers") == 2)
        wait_until(lambda: counted_reads() >= len(reads.outcomes))
        assert counted_reads() == len(reads.outcomes)
        assert {name.rpartition("_")[2] for name in files + metric_files()} == {"0.db", "1.db"}

        # A restart whose new worker cannot start leaves the old ones in place.
        old_workers = service.workers()
        (tmp_path / "fail").touch()
        service.process.send_signal(signal.SIGHUP)
        wait_until(lambda: count_logged(service, "restart is given up"), service.process)
        assert all(map(psutil.Process.is_running, old_workers))

        (tmp_path / "fail").unlink()
        service.process.send_signal(signal.SIGHUP)
        wait_until(lambda: not any(map(psutil.Process.is_running, old_workers)), service.process)
        assert answers(service)
        assert len(service.workers()) == 2
        service.process.terminate()
        assert service.process.wait(120) == 0


def test_a_failure_at_the_first_start_is_the_services_own(home, hooks, tmp_path):
    (tmp_path / "fail").touch()
    flags = "--home", home, "--port", free_port(), "--workers", 2
    assert "before it could serve" in nextpick("serve", *flags, status=1, **hooks).stderr
