"""What one worker does on one core, beside an empty FastAPI route and a plain baseline.

    python benchmarks/speed.py HOME [PART ...]

The parts are reads, logging, latency, narrow, memory, writes and stages; by default, all. Servers
take turns, and each figure is the median over the rounds of a ratio within a round. The stores are
temporary. The exit status is 1 if a target is missed.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

import httpx
import numpy as np
from rig import HERE, KEY, Load, Rig, Server
from verdicts import Verdict, report

from nextpick.analytics.recorder import WRITE_INTERVAL_SECONDS
from nextpick.config.auth import auth_headers
from nextpick.data.attributes import LabelColumn
from nextpick.data.dataset import Dataset
from nextpick.registry.layout import VersionLayout
from nextpick.registry.registry import Registry

PARTS = ("reads", "logging", "latency", "narrow", "memory", "writes", "stages")
SHARES, LARGE_SHARE = {"SQLite": 0.2, "Redis": 0.15}, 0.04
LARGE, SAMPLE, MANY_EVENTS, NARROW = 100_000, 100_000, 10_000, 0.01


class Bench:
    def __init__(self, rig: Rig, stack: ExitStack, home: Path, seconds: int, rounds: int) -> None:
        self.rig, self.stack, self.home, self.seconds, self.rounds = (
            rig,
            stack,
            home,
            seconds,
            rounds,
        )
        registry, rng = Registry(str(home / "models")), np.random.default_rng(0)
        self.version = registry.verified_folder(registry.require_live_version())
        self.data = Dataset.load(VersionLayout(self.version).data)
        self.users, self.items = (
            table.ids.ids(rng.permutation(len(table))[:SAMPLE])
            for table in (self.data.users, self.data.items)
        )
        self.is_large = len(self.data.items) >= LARGE
        self.empty = self.load_on(stack.enter_context(rig.app("empty_app")))

    def load_on(self, server: Server) -> Load:
        return Load(server, self.users, self.items)

    def service(self, *flags: object) -> Load:
        folder = self.stack.enter_context(TemporaryDirectory(dir=self.rig.folder))
        places = "--home", folder, "--registry", self.home / "models"
        server = self.rig.server("nextpick", "serve", *places, *flags, NEXTPICK_KEYS__ADMIN=KEY)
        return self.load_on(self.stack.enter_context(server))

    @cached_property
    def stores(self) -> dict[str, Load]:
        loads = {"SQLite": self.service()}
        if shutil.which("redis-server"):
            loads["Redis"] = self.service("--store", self.stack.enter_context(self.rig.redis()))
        return loads

    def rates(self, loads: dict[str, Load]) -> dict[str, np.ndarray]:
        """A first, short round warms the caches."""
        rates = []
        for seed, seconds in enumerate([2, *[self.seconds] * self.rounds]):
            rates.append([self.rig.rate(load, seconds, seed) for load in loads.values()])
            figures = (f"{name} {rate:,.0f}/s" for name, rate in zip(loads, rates[-1], strict=True))
            print(", ".join(figures), file=sys.stderr)
        return dict(zip(loads, np.array(rates[1:]).T, strict=True))

    def reads(self) -> Iterator[Verdict]:
        plain = self.rig.app("plain_app", PLAIN_VERSION=str(self.version.absolute()))
        with plain as server:
            rates = self.rates({"empty": self.empty, **self.stores, "plain": self.load_on(server)})
        for store in self.stores:
            share, rate = np.median(rates[store] / rates["empty"]), np.median(rates[store])
            least = LARGE_SHARE if self.is_large else SHARES[store]
            wanted = f"{least:.0%} of the empty route's rate, {store}"
            yield wanted, f"{share:.1%} ({rate:,.0f}/s)", share >= least
        times = np.median(rates["SQLite"] / rates["plain"])
        if not self.is_large:
            yield "5 times the plain baseline", f"{times:.1f}", times >= 5

    def logging(self) -> Iterator[Verdict]:
        """One server, in many short turns: the difference is smaller than the machine's drift."""
        for store, logged in self.stores.items():
            loads, ratios = [logged, replace(logged, extras=["&track=false"])], []
            for seed in range(2 * self.rounds + 1):
                rates = []
                for load in loads:
                    rates.append(self.rig.rate(load, self.seconds, seed))
                    time.sleep(WRITE_INTERVAL_SECONDS)
                ratios.append(rates[0] / rates[1])
            cost = 1 - np.median(ratios)
            yield f"logging impressions costs at most 10%, {store}", f"{cost:.1%}", cost <= 0.1

    def latency(self) -> Iterator[Verdict]:
        load, runs = self.stores["SQLite"], []
        for seed in range(self.rounds):
            half = self.rig.rate(load, self.seconds, seed) / 2
            options = "--home", self.home, "--rate", half, "--seconds", self.seconds, "--writes", 0
            command = sys.executable, "-m", "nextpick", "loadtest", load.server.url, "--json"
            options += "--key", KEY
            trial = json.loads(subprocess.check_output(self.rig.loading(*command, *options)))
            if trial["errors"] or trial["degraded"]:
                sys.exit(f"The load test had errors or degraded answers: {trial}")
            runs.append((trial["p99"] / trial["p50"], trial["p99"], trial["p50"]))
        times, p99, p50 = statistics.median_low(runs)
        yield (
            "p99 at most 4 times p50, at half the rate",
            f"{times:.1f} ({p99} / {p50} ms)",
            times <= 4,
        )

    def narrow(self) -> Iterator[Verdict]:
        for store, usual in self.stores.items():
            events = [
                {"user": "busy", "item": self.items[n % 1500 % len(self.items)]}
                for n in range(MANY_EVENTS)
            ]
            with httpx.Client(headers=auth_headers(KEY), trust_env=False, timeout=60) as client:
                client.post(f"{usual.server.url}/events", json=events).raise_for_status()
            loads = {f"10,000 live events, {store}": replace(usual, users=["busy"])}
            if store == "SQLite" and (filters := self._narrow_filters()):
                loads["filters that keep 1%"] = replace(usual, extras=filters)
            rates = self.rates({"usual": usual, **loads})
            for name in loads:
                times = np.median(rates["usual"] / rates[name])
                yield f"at most 3 times a usual request: {name}", f"{times:.1f}", times <= 3

    def _narrow_filters(self) -> list[str]:
        return [
            "&filter=" + quote(json.dumps({name: label}))
            for name, column in self.data.items.columns.items()
            if isinstance(column, LabelColumn) and column.kind != "boolean"
            for label in column.labels.ids(
                np.flatnonzero(abs(np.bincount(column.codes) / len(column) / NARROW - 1) < 0.3)
            )
        ]

    def memory(self) -> Iterator[Verdict]:
        """All of the service's processes, after the same requests, with no other service up."""
        for each in vars(self).pop("stores", {}).values():
            each.server.stop()
        sizes = []
        for workers in (1, 2):
            load = self.service("--workers", workers)
            for seed in range(2 * workers):
                self.rig.rate(load, self.seconds, seed % 2)
            family = [load.server.process, *load.server.process.children(recursive=True)]
            sizes.append([each.memory_full_info() for each in family])
            load.server.stop()
        one, two = (sum(each.pss for each in family) / 1e6 for family in sizes)
        yield (
            "a second worker in 250 MB",
            f"{two - one:.0f} ({one:.0f} to {two:.0f})",
            two - one <= 250,
        )
        if not self.is_large:
            resident = sizes[0][0].rss / 1e6
            yield "one worker in 500 MB", f"{resident:.0f}", resident <= 500

    def writes(self) -> Iterator[Verdict]:
        loads = {store: replace(load, writes=True) for store, load in self.stores.items()}
        rates = self.rates({"empty": self.empty, **loads})
        for store in loads:
            each = np.median(100 * rates[store] / rates["empty"])
            figure = f"{each:.1f} ({100 * np.median(rates[store]):,.0f}/s)"
            yield f"10 events for each empty request, {store}", figure, each >= 10

    def stages(self) -> Iterator[Verdict]:
        subprocess.run(self.rig.serving(sys.executable, HERE / "stages.py", self.home), check=True)
        yield from ()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("home", type=Path)
    parser.add_argument("parts", nargs="*", default=PARTS, metavar="PART")
    parser.add_argument("--seconds", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--connections", type=int, default=32)
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"There is no part {unknown.pop()!r}. Choose from {', '.join(PARTS)}.")
    with TemporaryDirectory() as folder, ExitStack() as stack:
        bench = Bench(
            Rig(Path(folder), args.connections), stack, args.home, args.seconds, args.rounds
        )
        rows = [row for part in PARTS if part in args.parts for row in getattr(bench, part)()]
    report(rows)


if __name__ == "__main__":
    main()
