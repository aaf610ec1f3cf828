"""The load-testing rig: runs servers on one core, and measures them with `wrk` on another."""

import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile
from urllib.parse import quote, urlsplit

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from nextpick.config.auth import auth_headers

BENCHMARKS_FOLDER = Path(__file__).parent
API_KEY = secrets.token_hex(24)
"""Every request carries this key, and the service checks it."""
UVICORN_FLAGS = (
    "--log-level",
    "warning",
    "--no-access-log",
    "--no-proxy-headers",
    "--no-server-header",
)
"""These give uvicorn the settings that it has in `nextpick serve`."""
RANDOM_ITEM = "RANDOM_ITEM"
POLL_SECONDS = 0.2
SHOWN_LOG_LINES = 10


@dataclass(frozen=True)
class Server:
    """A running HTTP server."""

    url: str
    process: psutil.Popen

    def stop(self) -> None:
        """End the server, and wait until it has gone."""
        self.process.terminate()
        self.process.wait()

    def is_ready(self) -> bool:
        """Say whether the server answers its readiness check."""
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/readyz", trust_env=False).is_success
        return False

    def pipeline_requests(self) -> Counter[str]:
        """Return how many requests nextpick has given to each pipeline, `live` or `ordinary`."""
        counts = Counter[str]()
        for sample in self._samples("nextpick_pipeline_requests_total"):
            counts[sample.labels["pipeline"]] += int(sample.value)
        return counts

    def wait_for_workers(self, count: int) -> None:
        """Wait until this many of nextpick's workers serve. It is ready as soon as one does."""

        def are_serving() -> bool:
            return sum(sample.value for sample in self._samples("nextpick_workers")) >= count

        _wait_until(are_serving, self.process)

    def _samples(self, name: str) -> list[Sample]:
        response = httpx.get(f"{self.url}/metrics", headers=auth_headers(API_KEY), trust_env=False)
        families = text_string_to_metric_families(response.raise_for_status().text)
        return [sample for family in families for sample in family.samples if sample.name == name]


@dataclass(frozen=True)
class Load:
    """The traffic to send to a server: random requests about these users and items."""

    server: Server
    users: Sequence[str]
    items: Sequence[str]
    query_suffixes: Sequence[str] = ("",)
    """Each read's query string ends in one of these."""
    write_share: float = 0.0
    """The share of the requests that send events instead of asking for recommendations."""
    events_per_write: int = 1
    page_rows: Sequence[Mapping[str, object]] = ()
    """If given, each read is a page of these rows. An `item` of RANDOM_ITEM is drawn afresh."""


@dataclass(frozen=True)
class Rig:
    """Starts servers on the first core, and sends them load from the second."""

    folder: Path
    """A folder for temporary files."""
    connections: int
    cores: list[int] = field(default_factory=lambda: sorted(os.sched_getaffinity(0)))

    def __post_init__(self) -> None:
        if not shutil.which("wrk") or len(self.cores) < 2:
            sys.exit("This needs Linux, two cores and wrk: sudo apt-get install wrk")

    def on_server_core(self, *command: object) -> list[str]:
        """Return a command line that runs the command on the servers' core."""
        return ["taskset", "-c", str(self.cores[0]), *map(str, command)]

    def on_client_core(self, *command: object) -> list[str]:
        """Return a command line that runs the command on the core that sends the load."""
        return ["taskset", "-c", str(self.cores[1]), *map(str, command)]

    def server(self, *arguments: object, **variables: str) -> AbstractContextManager[Server]:
        """Run a Python module that takes --port, and wait until it is ready."""
        return running_server(self.on_server_core(sys.executable, "-m", *arguments), variables)

    def app(self, module: str, **variables: str) -> AbstractContextManager[Server]:
        """Serve the `app` of a module in this folder with uvicorn."""
        arguments = [f"{module}:app", "--app-dir", BENCHMARKS_FOLDER, *UVICORN_FLAGS]
        return self.server("uvicorn", *arguments, **variables)

    @contextmanager
    def redis(self) -> Iterator[str]:
        """Run Redis on the client's core with its append-only file on, and yield its URL."""
        port = _free_port()
        network = ["--port", port, "--bind", "127.0.0.1"]
        storage = ["--dir", self.folder, "--save", "", "--appendonly", "yes"]
        command = self.on_client_core("redis-server", *network, "--loglevel", "warning", *storage)
        with _running(command, variables={}) as process:
            _wait_until(process.net_connections, process)
            yield f"redis://127.0.0.1:{port}/0"

    @contextmanager
    def delayed_redis(self, url: str, milliseconds: float, database: int) -> Iterator[str]:
        """Yield the URL of a proxy on the client's core that delays the replies of `redis`."""
        port = _free_port()
        proxy = [BENCHMARKS_FOLDER / "delaying_proxy.py", port, urlsplit(url).port, milliseconds]
        with _running(self.on_client_core(sys.executable, *proxy), variables={}) as process:
            _wait_until(process.net_connections, process)
            yield f"redis://127.0.0.1:{port}/{database}"

    def measure_rate(self, load: Load, seconds: int, seed: int) -> float:
        """Send a load as fast as it is answered, and return the requests per second.

        The benchmark ends if any request fails or is degraded.
        """
        self._write_script_inputs(load)
        wrk = ["wrk", "-t1", f"-c{self.connections}", f"-d{seconds}s", "--timeout", "9s"]
        wrk += ["-s", str(BENCHMARKS_FOLDER / "requests.lua")]
        wrk += ["--header", f"Authorization: Bearer {API_KEY}"]
        script_arguments = [seed, load.write_share, load.events_per_write]
        command = self.on_client_core(*wrk, load.server.url, "--", *script_arguments)
        output = subprocess.check_output(command, text=True, cwd=self.folder)
        per_second, errors = re.findall(r"RESULT (\S+) (\d+)", output)[0]
        if int(errors):
            sys.exit(f"{errors} requests to {load.server.url} failed or were degraded")
        return float(per_second)

    def _write_script_inputs(self, load: Load) -> None:
        """Write the files from which requests.lua picks at random."""
        files = {
            "users": (quote(user, safe="") for user in load.users),
            "items": (quote(item, safe="") for item in load.items),
            "json_users": map(json.dumps, load.users),
            "json_items": map(json.dumps, load.items),
            "query_suffixes": load.query_suffixes,
            "page_rows": [json.dumps(load.page_rows)] if load.page_rows else [],
        }
        for name, lines in files.items():
            (self.folder / name).write_text("".join(f"{line}\n" for line in lines))


@contextmanager
def running_server(command: list[str], variables: dict[str, str]) -> Iterator[Server]:
    """Run a command that takes --port on a free port of loopback, and wait until it is ready."""
    port = _free_port()
    with _running([*command, "--port", str(port)], variables) as process:
        server = Server(f"http://127.0.0.1:{port}", process)
        _wait_until(server.is_ready, process)
        yield server


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        _, port = listener.getsockname()
        return int(port)


def _wait_until(condition: Callable[[], object], process: psutil.Popen) -> None:
    while not condition():
        if process.poll() is not None:
            sys.exit(f"{process.args} ended")
        time.sleep(POLL_SECONDS)


@contextmanager
def _running(command: list[str], variables: dict[str, str]) -> Iterator[psutil.Popen]:
    """Run a command in the background. The end of its log is shown only if the benchmark fails."""
    with (
        TemporaryFile("a+") as log,
        psutil.Popen(command, env=os.environ | variables, stdout=log, stderr=log) as process,
    ):
        try:
            yield process
        except BaseException:
            log.seek(0)
            sys.stderr.writelines(log.readlines()[-SHOWN_LOG_LINES:])
            raise
        finally:
            with suppress(psutil.NoSuchProcess):
                process.terminate()
