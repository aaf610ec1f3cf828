"""Real processes on loopback: the command line, the service and Redis."""

import atexit
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress

import httpx
import psutil
import redis
from prometheus_client.parser import text_string_to_metric_families

from tests.support.programs import require_program

PROGRAM = [sys.executable, "-m", "nextpick"]
START_SECONDS = 400
FIRST_PORT, LAST_PORT, PORTS_PER_BLOCK = 12_000, 32_000, 100
STORE_TIMEOUT = "NEXTPICK_STORE_TIMEOUT_MS"
EXPLORE_SHARE = "NEXTPICK_IMPRESSIONS__EXPLORE_SHARE"


def _unused_ports():
    """Yield ports that no other test process is given, and that the system never picks itself.

    A port from binding to 0 could be given out again before its server has started. Here a process
    claims a block of ports by holding the first.
    """
    for first in range(FIRST_PORT, LAST_PORT, PORTS_PER_BLOCK):
        if claim := _listen_if_unused(first):
            atexit.register(claim.close)
            for port in range(first + 1, first + PORTS_PER_BLOCK):
                if listener := _listen_if_unused(port):
                    listener.close()
                    yield port


def _listen_if_unused(port):
    with suppress(OSError):
        return socket.create_server(("127.0.0.1", port))
    return None


_PORTS = _unused_ports()
_PORTS_LOCK = threading.Lock()


def free_port():
    with _PORTS_LOCK:
        return next(_PORTS)


def environment(**variables):
    inherited = {
        k: v for k, v in os.environ.items() if k == STORE_TIMEOUT or not k.startswith("NEXTPICK_")
    }
    return inherited | {"OMP_NUM_THREADS": "1"} | variables


def nextpick(*args, status=0, stdin=None, **variables):
    """Run a command to its end, and check its exit status and that it shows no traceback."""
    done = subprocess.run(
        [*PROGRAM, *map(str, args)],
        input=stdin,
        capture_output=True,
        text=True,
        env=environment(**variables),
        timeout=600,
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def nextpick_json(*args, **variables):
    return json.loads(nextpick(*args, "--json", **variables).stdout)


def wait_until(condition, process=None):
    deadline = time.monotonic() + START_SECONDS
    while not condition():
        assert process is None or process.poll() is None, "the process ended too soon"
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def stop(process):
    process.terminate()
    try:
        process.wait(30)
    finally:
        process.kill()


class Service:
    """`nextpick serve`, or another command that serves, on a free port.

    It tries no new items unless `explores` is set. The time of day decides who gets a trial, so a
    test that expects an exact list would fail now and then.
    """

    def __init__(self, *args, command="serve", explores=False, launcher=(), **variables):
        if not explores:
            variables[EXPLORE_SHARE] = "0"
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._command = [*launcher, *PROGRAM, command, "--port", str(self.port), *map(str, args)]
        self._environment = environment(**variables)

    def __enter__(self):
        self._log = tempfile.TemporaryFile()
        self.process = subprocess.Popen(
            self._command, stdout=self._log, stderr=self._log, env=self._environment
        )
        self.http = httpx.Client(base_url=self.url, timeout=30, trust_env=False)
        try:
            wait_until(self._ready, self.process)
        except BaseException as error:
            error.add_note(self.output())
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.http.close()
        stop(self.process)
        self._log.close()

    def _ready(self):
        try:
            return self.http.get("/readyz").status_code == 200
        except httpx.TransportError:
            return False

    def workers(self):
        """The worker processes that are running, whether or not they serve yet."""
        found = []
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.NoSuchProcess):
                if "spawn_main" in " ".join(child.cmdline()):
                    found.append(child)
        return found

    def kill(self):
        """End the workers and their supervisor at once, as a power cut would."""
        self.process.send_signal(signal.SIGSTOP)
        for worker in self.workers():
            worker.kill()
        self.process.kill()

    def output(self):
        """The service shares the file's offset, and after a seek would write over its own lines."""
        log = self._log.fileno()
        return os.pread(log, os.fstat(log).st_size, 0).decode()

    def logged(self, level=None):
        *finished, _ = self.output().split("\n")  # The last line may be half written.
        lines = map(json.loads, finished)
        return [line for line in lines if level in (None, line["level"])]

    def metric(self, name, **labels):
        """The sum of its samples that have these labels."""
        text = httpx.get(f"{self.url}/metrics", timeout=30, trust_env=False, verify=False).text
        return sum(
            sample.value
            for family in text_string_to_metric_families(text)
            for sample in family.samples
            if sample.name == name and sample.labels.items() >= labels.items()
        )

    def recommend(self, **parameters):
        response = self.http.get("/recommend", params=parameters)
        assert response.status_code == 200, response.text
        return response.json()

    def ids(self, **parameters):
        return [item["id"] for item in self.recommend(**parameters)["items"]]


class RedisServer:
    def __init__(self, folder, *options):
        install = "sudo apt-get install redis-server (macOS: brew install redis)"
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self._command = [
            require_program("redis-server", install),
            *("--port", str(self.port), "--bind", "127.0.0.1", "--dir", str(folder)),
            *("--save", "", "--appendonly", "yes", *options),
        ]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        self.client = redis.Redis(port=self.port, host="127.0.0.1", retry=None)
        wait_until(self._answers, self.process)

    def kill(self):
        self.client.close()
        self.process.kill()
        self.process.wait()

    def _answers(self):
        try:
            return self.client.ping()
        except redis.AuthenticationError:
            return True
        except redis.ConnectionError:
            return False
