"""Servers on one core, and `wrk` on another."""

import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile
from urllib.parse import quote

import httpx
import psutil

HERE = Path(__file__).parent
KEY = secrets.token_hex(24)
"""Every request carries it, and the service checks it."""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@dataclass(frozen=True)
class Server:
    url: str
    process: psutil.Process

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()

    def is_ready(self) -> bool:
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/readyz", trust_env=False).is_success
        return False


@dataclass(frozen=True)
class Load:
    server: Server
    users: Sequence[str]
    items: Sequence[str]
    extras: Sequence[str] = ("",)
    """A request ends in one of these."""
    writes: bool = False


@dataclass(frozen=True)
class Rig:
    folder: Path
    connections: int
    cores: list[int] = field(default_factory=lambda: sorted(os.sched_getaffinity(0)))

    def __post_init__(self) -> None:
        if not shutil.which("wrk") or len(self.cores) < 2:
            sys.exit("This needs Linux, two cores and wrk: sudo apt-get install wrk")

    def serving(self, *command: object) -> list[str]:
        return ["taskset", "-c", str(self.cores[0]), *map(str, command)]

    def loading(self, *command: object) -> list[str]:
        return ["taskset", "-c", str(self.cores[1]), *map(str, command)]

    @contextmanager
    def server(self, *arguments: object, **variables: str) -> Iterator[Server]:
        """A Python module that takes --port."""
        port = free_port()
        command = self.serving(sys.executable, "-m", *arguments, "--port", port)
        with _running(command, variables) as process:
            server = Server(f"http://127.0.0.1:{port}", process)
            wait_until(server.is_ready, process)
            yield server

    def app(self, module: str, **variables: str) -> AbstractContextManager[Server]:
        """With uvicorn's settings as in `nextpick serve`."""
        quiet = (
            "--log-level",
            "warning",
            "--no-access-log",
            "--no-proxy-headers",
            "--no-server-header",
        )
        return self.server("uvicorn", f"{module}:app", "--app-dir", HERE, *quiet, **variables)

    @contextmanager
    def redis(self) -> Iterator[str]:
        """On wrk's core, with its log on."""
        port = free_port()
        options = "--bind", "127.0.0.1", "--dir", self.folder, "--save", "", "--appendonly", "yes"
        command = self.loading("redis-server", "--port", port, "--loglevel", "warning", *options)
        with _running(command, {}) as process:
            wait_until(process.net_connections, process)
            yield f"redis://127.0.0.1:{port}/0"

    def rate(self, load: Load, seconds: int, seed: int) -> float:
        spell = json.dumps if load.writes else lambda id_: quote(id_, safe="")
        files = {
            "users": map(spell, load.users),
            "items": map(spell, load.items),
            "extras": load.extras,
        }
        for name, lines in files.items():
            (self.folder / name).write_text("".join(f"{line}\n" for line in lines))
        wrk = "wrk", "-t1", f"-c{self.connections}", f"-d{seconds}s", "-s", HERE / "requests.lua"
        given = "users", "items", seed, "events" if load.writes else "extras"
        options = "--timeout", "9s", "--header", f"Authorization: Bearer {KEY}"
        command = self.loading(*wrk, *options, load.server.url, "--", *given)
        output = subprocess.check_output(command, text=True, cwd=self.folder)
        per_second, errors = re.findall(r"RESULT (\S+) (\d+)", output)[0]
        if int(errors):
            sys.exit(f"{errors} requests to {load.server.url} failed or were degraded")
        return float(per_second)


def wait_until(condition: Callable[[], object], process: psutil.Popen) -> None:
    while not condition():
        if process.poll() is not None:
            sys.exit(f"{process.args} ended")
        time.sleep(0.2)


@contextmanager
def _running(command: list[str], variables: dict[str, str]) -> Iterator[psutil.Popen]:
    """What it logs is shown only if the benchmark fails."""
    with (
        TemporaryFile("a+") as log,
        psutil.Popen(command, env=os.environ | variables, stdout=log, stderr=log) as process,
    ):
        try:
            yield process
        except BaseException:
            log.seek(0)
            sys.stderr.writelines(log.readlines()[-10:])
            raise
        finally:
            with suppress(psutil.NoSuchProcess):
                process.terminate()
