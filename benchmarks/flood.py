"""How many useful answers one worker on one core still gives when it is flooded.

    python benchmarks/flood.py HOME [FLOOD ...]

The floods are callers, reconnecting and arrivals; by default, all. Each is compared with the
capacity, which is the rate that 64 callers get just before and just after it. A probe is sent on a
new connection four times a second. The exit status is 1 if a target is missed.
"""

import argparse
import asyncio
import gc
import os
import random
import resource
import time
from collections import Counter
from collections.abc import Coroutine
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from urllib.parse import quote

import httptools
import httpx
import uvloop
from rig import API_KEY, Rig
from verdicts import Verdict, report_and_exit

from nextpick.data.dataset import Dataset
from nextpick.registry.layout import VersionLayout
from nextpick.registry.registry import Registry

FLOODS = ("callers", "reconnecting", "arrivals")
CAPACITY_CALLERS = 64
FLOOD_CALLERS = 2500
ARRIVALS_IN_CAPACITIES = 5
SAMPLED_IDS = 100_000
SETTLING_SECONDS = 2.0
"""A flood is measured only after this long, when its connections are open and its queues full."""
PROBE_INTERVAL_SECONDS = 0.25
PROBE = b"GET /readyz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"

# The targets.
MIN_SHARE_OF_CAPACITY = 0.7
MAX_PROBE_SECONDS = 1.0
"""This is the default timeout of a probe in Kubernetes."""


class Rates(NamedTuple):
    """What a run measured. The rates are per second."""

    sent: float
    answered: float
    refused: float
    slowest_probe_seconds: float
    """It is infinite if a probe failed."""


class Connection(asyncio.Protocol):
    """One caller's connection. It is a bare protocol, since streams could not send fast enough."""

    def __init__(self, run: "Run") -> None:
        self._run = run
        self._parser = httptools.HttpResponseParser(self)

    def connection_made(self, transport: Any) -> None:
        self.transport = transport
        self._run.connections.append(self)
        self._run.send(self)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_message_complete(self) -> None:
        self._run.statuses[self._parser.get_status_code()] += 1
        self._run.on_response(self, keeps_alive=self._parser.should_keep_alive())


class Run:
    """One load on the service: callers who ask again at once, or arrivals at a fixed rate."""

    def __init__(self, port: int, users: list[str], items: list[str], reconnects: bool) -> None:
        self._address = ("127.0.0.1", port)
        self._users = users
        self._items = items
        closing = "Connection: close\r\n" if reconnects else ""
        self._headers = f"Host: localhost\r\nAuthorization: Bearer {API_KEY}\r\n{closing}\r\n"
        self.connections: list[Connection] = []
        self.statuses = Counter[int]()
        self._sent_count = 0
        self._idle: list[Connection] = []
        self._asks_again = False
        self._tasks = set[asyncio.Task[Any]]()
        self._probe_seconds = [0.0]

    async def measure(self, callers: int, rate: float, settling: float, seconds: float) -> Rates:
        """Send the load, and measure it for `seconds` after it has settled."""
        self._asks_again = callers > 0
        for _ in range(callers):
            self._connect()
        if rate:
            self._start(self._send_arrivals(rate))
        self._start(self._send_probes())
        await asyncio.sleep(settling)
        self.statuses.clear()
        self._sent_count = 0
        started = time.monotonic()
        await asyncio.sleep(seconds)
        elapsed = time.monotonic() - started
        counts = (self._sent_count, self.statuses[200], self.statuses[503])
        sent, answered, refused = (count / elapsed for count in counts)

        self._asks_again = False
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for connection in self.connections:
            connection.transport.abort()
        return Rates(sent, answered, refused, max(self._probe_seconds))

    def send(self, connection: Connection) -> None:
        """Ask for a user's list with two random recent items, so that no history is asked twice."""
        first, second = random.choices(self._items, k=2)
        query = f"user={random.choice(self._users)}&recent={first}&recent={second}"
        connection.transport.write(f"GET /recommend?{query} HTTP/1.1\r\n{self._headers}".encode())
        self._sent_count += 1

    def on_response(self, connection: Connection, *, keeps_alive: bool) -> None:
        """Ask again, or keep the connection for a later arrival."""
        if not keeps_alive:
            connection.transport.close()
            if self._asks_again:
                self._connect()
        elif self._asks_again:
            self.send(connection)
        else:
            self._idle.append(connection)

    async def _send_arrivals(self, rate: float) -> None:
        """Send a Poisson process. An arrival that finds no idle connection opens a new one."""
        due = time.monotonic()
        while True:
            await asyncio.sleep(0.001)
            now = time.monotonic()
            while due < now:
                due += random.expovariate(rate)
                if self._idle:
                    self.send(self._idle.pop())
                else:
                    self._connect()

    async def _send_probes(self) -> None:
        while True:
            await asyncio.sleep(PROBE_INTERVAL_SECONDS)
            started = time.monotonic()
            try:
                reader, writer = await asyncio.open_connection(*self._address)
                writer.write(PROBE)
                is_answered = (await reader.read()).startswith(b"HTTP/1.1 200")
                writer.close()
            except OSError:
                is_answered = False
            finally:
                self._probe_seconds.append(time.monotonic() - started)
            if not is_answered:
                self._probe_seconds.append(float("inf"))

    def _connect(self) -> None:
        loop = asyncio.get_running_loop()
        self._start(loop.create_connection(lambda: Connection(self), *self._address))

    def _start(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


class FloodBenchmark:
    """Measures a running service, with the users and items of a home's live version."""

    def __init__(self, home: Path, port: int, seconds: float) -> None:
        registry = Registry(str(home / "models"))
        folder = registry.verified_folder(registry.require_live_version())
        data = Dataset.load(VersionLayout(folder).data)
        self._users, self._items = (
            [quote(table.ids.id(row), safe="") for row in _sample_rows(len(table))]
            for table in (data.users, data.items)
        )
        self._port = port
        self._seconds = seconds
        self._capacity = self._measure_capacity(settling=SETTLING_SECONDS)

    def judge(self, flood: str) -> list[Verdict]:
        """Send one of `FLOODS`, and return the verdicts on its answers and its probes."""
        capacity_before = self._capacity
        if flood == "arrivals":
            name = f"arrivals at {ARRIVALS_IN_CAPACITIES} times capacity"
            rates = self._measure(rate=ARRIVALS_IN_CAPACITIES * capacity_before)
        else:
            reconnects = flood == "reconnecting"
            name = f"{FLOOD_CALLERS:,} {'reconnecting ' if reconnects else ''}callers"
            rates = self._measure(callers=FLOOD_CALLERS, reconnects=reconnects)
        self._capacity = self._measure_capacity(settling=SETTLING_SECONDS / 2)
        capacity = (capacity_before + self._capacity) / 2
        if flood == "reconnecting":
            # A connection for each request costs time with or without a flood.
            capacity = self._measure_capacity(settling=0.2, reconnects=True)

        share = rates.answered / capacity
        details = (
            f"{rates.answered:,.0f} of {capacity:,.0f}/s, "
            f"{rates.sent:,.0f} sent, {rates.refused:,.0f} refused"
        )
        return [
            Verdict(
                f"{MIN_SHARE_OF_CAPACITY:.0%} of capacity, {name}",
                f"{share:.0%} ({details})",
                share >= MIN_SHARE_OF_CAPACITY,
            ),
            Verdict(
                f"each probe answered in {MAX_PROBE_SECONDS:g} s",
                f"{rates.slowest_probe_seconds:.2f} s",
                rates.slowest_probe_seconds <= MAX_PROBE_SECONDS,
            ),
        ]

    def _measure_capacity(self, settling: float, reconnects: bool = False) -> float:
        run = Run(self._port, self._users, self._items, reconnects)
        return uvloop.run(run.measure(CAPACITY_CALLERS, 0, settling, self._seconds / 2)).answered

    def _measure(self, callers: int = 0, rate: float = 0, reconnects: bool = False) -> Rates:
        run = Run(self._port, self._users, self._items, reconnects)
        return uvloop.run(run.measure(callers, rate, SETTLING_SECONDS, self._seconds))


def _sample_rows(count: int) -> list[int]:
    return random.sample(range(count), min(count, SAMPLED_IDS))


def main() -> None:
    """Run the command line that the module's docstring describes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("home", type=Path)
    parser.add_argument("floods", nargs="*", default=FLOODS, metavar="FLOOD")
    parser.add_argument("--seconds", type=float, default=4, help="how long a flood is measured")
    args = parser.parse_args()
    unknown_floods = set(args.floods) - set(FLOODS)
    if unknown_floods:
        parser.error(f"There is no flood {unknown_floods.pop()!r}. Choose from {FLOODS}.")

    random.seed(0)
    gc.disable()  # A collection would count as the service's latency.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with TemporaryDirectory() as folder:
        rig = Rig(Path(folder), CAPACITY_CALLERS)
        command = ["nextpick", "serve", "--home", folder, "--registry", args.home / "models"]
        with rig.server(*command, NEXTPICK_KEYS__ADMIN=API_KEY) as server:
            os.sched_setaffinity(0, {rig.cores[1]})
            benchmark = FloodBenchmark(args.home, httpx.URL(server.url).port or 0, args.seconds)
            verdicts = [verdict for flood in args.floods for verdict in benchmark.judge(flood)]
    report_and_exit(verdicts)


if __name__ == "__main__":
    main()
