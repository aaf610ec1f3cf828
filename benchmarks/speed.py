"""What one worker does on one core, beside an empty FastAPI route and a plain baseline.

    python benchmarks/speed.py HOME [PART ...]

The parts are reads, logging, latency, narrow, page, memory, mixed, writes and stages; by default,
all. Servers take turns, and each figure is the median over the rounds of a ratio within a round.
The stores are temporary. The exit status is 1 if a target is missed.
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
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

import httpx
import numpy as np
from fake_clock import INSTALL_HINT, is_faketime_installed, running_clock_variables
from rig import API_KEY, BENCHMARKS_FOLDER, RANDOM_ITEM, Load, Rig, Server
from verdicts import Verdict, report_and_exit

from nextpick.analytics.recorder import WRITE_INTERVAL_SECONDS
from nextpick.config.auth import auth_headers
from nextpick.config.rules import SEEN_MODES
from nextpick.data.attributes import LabelColumn
from nextpick.data.dataset import Dataset
from nextpick.data.time_span import data_end
from nextpick.registry.layout import VersionLayout
from nextpick.registry.registry import Registry
from nextpick.util.console import note

PARTS = ("reads", "logging", "latency", "narrow", "page", "memory", "mixed", "writes", "stages")
"""Each is the name of a method of `SpeedBenchmark`."""

WARM_UP_SECONDS = 2
SAMPLED_IDS = 100_000
"""Requests draw on at most this many users, and as many items."""
LARGE_CATALOGUE_SIZE = 100_000
"""A catalogue of this size has a lower target for its rate, and fewer other targets."""
BUSY_USER_EVENTS = 10_000
BUSY_USER_ITEMS = 1500
NARROW_FILTER_SHARE = 0.01
NARROW_FILTER_TOLERANCE = 0.3
PAGE_ROWS = ({}, {"item": RANDOM_ITEM}, {"scenario": "trending"}, {"scenario": "best_sellers"})
"""A typical page: a personal row, a row of similar items, and two built-in scenarios."""
EVENTS_PER_WRITE = 100
MIXED_WRITE_SHARE = 0.1
MIXED_LATEST_EVENTS = 10_000
"""Mixed traffic draws its users and items from this many of the log's last events."""

# The targets.
MIN_SHARE_OF_EMPTY_RATE = {"SQLite": 0.28, "Redis": 0.25}
MIN_SHARE_OF_EMPTY_RATE_IF_LARGE = 0.12
MIN_SHARE_OF_EMPTY_RATE_IF_MIXED = 0.15
MIN_SPEED_UP_OVER_PLAIN = 5
MAX_LOGGING_COST = 0.1
MAX_TAIL_LATENCY_RATIO = 4
MAX_SLOWDOWN = 3
MAX_FIRST_WORKER_MB = 500
MAX_SECOND_WORKER_MB = 250
MIN_EVENTS_PER_EMPTY_REQUEST = 10


class SpeedBenchmark:
    """Measures the live version of a home. Each part is a method that yields its verdicts.

    The servers that it starts run until `stack` is closed.
    """

    def __init__(self, rig: Rig, stack: ExitStack, home: Path, seconds: int, rounds: int) -> None:
        self._rig = rig
        self._stack = stack
        self._home = home
        self._seconds = seconds
        self._rounds = rounds

        registry = Registry(str(home / "models"))
        self._version_folder = registry.verified_folder(registry.require_live_version())
        data = Dataset.load(VersionLayout(self._version_folder).data)
        rng = np.random.default_rng(0)
        self._users = data.users.ids.ids(rng.permutation(len(data.users))[:SAMPLED_IDS])
        self._items = data.items.ids.ids(rng.permutation(len(data.items))[:SAMPLED_IDS])
        self._data = data
        self._is_large = len(data.items) >= LARGE_CATALOGUE_SIZE

        self._empty_load = self._load_on(stack.enter_context(rig.app("empty_app")))
        self._running_services: dict[str, Load] = {}

    def reads(self) -> Iterator[Verdict]:
        """Compare the rate of recommendations with the empty route's and the plain baseline's."""
        plain_app = self._rig.app("plain_app", PLAIN_VERSION=str(self._version_folder.absolute()))
        with plain_app as plain_server:
            services = self._services()
            loads = {"empty": self._empty_load, **services, "plain": self._load_on(plain_server)}
            rates = self._measure_rates(loads)

        for store in services:
            share = np.median(rates[store] / rates["empty"])
            min_share = MIN_SHARE_OF_EMPTY_RATE[store]
            if self._is_large:
                min_share = MIN_SHARE_OF_EMPTY_RATE_IF_LARGE
            yield Verdict(
                f"{min_share:.0%} of the empty route's rate, {store}",
                f"{share:.1%} ({np.median(rates[store]):,.0f}/s)",
                share >= min_share,
            )
        if not self._is_large:
            speed_up = np.median(rates["SQLite"] / rates["plain"])
            yield Verdict(
                f"{MIN_SPEED_UP_OVER_PLAIN} times the plain baseline",
                f"{speed_up:.1f}",
                speed_up >= MIN_SPEED_UP_OVER_PLAIN,
            )

    def logging(self) -> Iterator[Verdict]:
        """Measure what logging impressions costs.

        One server takes many short turns with and without it, because the difference is smaller
        than the machine's drift.
        """
        for store, logged in self._services().items():
            unlogged = replace(logged, query_suffixes=["&track=false"])
            ratios = []
            for seed in range(2 * self._rounds + 1):
                logged_rate = self._rig.measure_rate(logged, self._seconds, seed)
                time.sleep(WRITE_INTERVAL_SECONDS)
                unlogged_rate = self._rig.measure_rate(unlogged, self._seconds, seed)
                time.sleep(WRITE_INTERVAL_SECONDS)
                ratios.append(logged_rate / unlogged_rate)
            cost = 1 - np.median(ratios)
            yield Verdict(
                f"logging impressions costs at most {MAX_LOGGING_COST:.0%}, {store}",
                f"{cost:.1%}",
                cost <= MAX_LOGGING_COST,
            )

    def latency(self) -> Iterator[Verdict]:
        """Compare the 99th percentile of latency with the median, at half of the highest rate."""
        load = self._services()["SQLite"]
        rounds = []
        for seed in range(self._rounds):
            half_rate = self._rig.measure_rate(load, self._seconds, seed) / 2
            command = [sys.executable, "-m", "nextpick", "loadtest", load.server.url, "--json"]
            options = ["--home", self._home, "--rate", half_rate, "--seconds", self._seconds]
            options += ["--writes", 0, "--key", API_KEY]
            output = subprocess.check_output(self._rig.on_client_core(*command, *options))
            result = json.loads(output)
            if result["errors"] or result["degraded"]:
                sys.exit(f"The load test had errors or degraded answers: {result}")
            rounds.append((result["p99"] / result["p50"], result["p99"], result["p50"]))
        ratio, p99, p50 = statistics.median_low(rounds)
        yield Verdict(
            f"p99 at most {MAX_TAIL_LATENCY_RATIO} times p50, at half the rate",
            f"{ratio:.1f} ({p99} / {p50} ms)",
            ratio <= MAX_TAIL_LATENCY_RATIO,
        )

    def narrow(self) -> Iterator[Verdict]:
        """Measure two hard kinds of request: a user with many live events, and a narrow filter."""
        for store, usual in self._services().items():
            self._send_events_of_busy_user(usual.server)
            loads = {f"{BUSY_USER_EVENTS:,} live events, {store}": replace(usual, users=["busy"])}
            filters = self._narrow_filters() if store == "SQLite" else []
            if filters:
                name = f"filters that keep {NARROW_FILTER_SHARE:.0%}"
                loads[name] = replace(usual, query_suffixes=filters)
            rates = self._measure_rates({"usual": usual, **loads})
            for name in loads:
                slowdown = np.median(rates["usual"] / rates[name])
                yield Verdict(
                    f"at most {MAX_SLOWDOWN} times a usual request: {name}",
                    f"{slowdown:.1f}",
                    slowdown <= MAX_SLOWDOWN,
                )

    def page(self) -> Iterator[Verdict]:
        """Compare the cost of a page of several rows with that of one usual request."""
        for store, usual in self._services().items():
            page = replace(usual, page_rows=PAGE_ROWS)
            rates = self._measure_rates({"usual": usual, "page": page})
            slowdown = np.median(rates["usual"] / rates["page"])
            yield Verdict(
                f"at most {MAX_SLOWDOWN} times a usual request: {len(PAGE_ROWS)} rows, {store}",
                f"{slowdown:.1f} ({np.median(rates['page']):,.0f}/s)",
                slowdown <= MAX_SLOWDOWN,
            )

    def memory(self) -> Iterator[Verdict]:
        """Measure the memory of a service with one worker, and what a second worker adds."""
        # Another service would share pages with these, and so lower their proportional sizes.
        for load in self._running_services.values():
            load.server.stop()
        self._running_services = {}

        one_worker_mb, resident_mb = self._measure_memory(workers=1)
        two_workers_mb, _ = self._measure_memory(workers=2)
        added_mb = two_workers_mb - one_worker_mb
        yield Verdict(
            f"a second worker in {MAX_SECOND_WORKER_MB} MB",
            f"{added_mb:.0f} ({one_worker_mb:.0f} to {two_workers_mb:.0f})",
            added_mb <= MAX_SECOND_WORKER_MB,
        )
        if not self._is_large:
            yield Verdict(
                f"one worker in {MAX_FIRST_WORKER_MB} MB",
                f"{resident_mb:.0f}",
                resident_mb <= MAX_FIRST_WORKER_MB,
            )

    def mixed(self) -> Iterator[Verdict]:
        """Compare the live pipeline's rate with the empty route's, while some requests are events.

        The service's clock starts at the end of the log, so its window of votes is as full as the
        site's was. The empty route runs without faketime, whose cost thus counts against nextpick.
        """
        layout = VersionLayout(self._version_folder)
        live_modes = [seen for seen in SEEN_MODES if layout.live_pipeline(seen).exists()]
        if not live_modes:
            note("The part `mixed` is skipped, because this version has no live pipeline.")
            return
        target = (
            f"{MIN_SHARE_OF_EMPTY_RATE_IF_MIXED:.0%} of the empty route's rate "
            f"while {MIXED_WRITE_SHARE:.0%} of the requests are events"
        )
        if not is_faketime_installed():
            yield Verdict(target, f"needs `{INSTALL_HINT}`", is_met=False)
            return

        log = self._data.events
        end = data_end(log)
        played = np.flatnonzero(log.times <= end)
        latest = played[np.argsort(log.times[played], kind="stable")[-MIXED_LATEST_EVENTS:]]
        server = self._start_service(**running_clock_variables(end)).server
        load = Load(
            server,
            users=self._data.users.ids.ids(log.users[latest]),
            items=self._data.items.ids.ids(log.items[latest]),
            query_suffixes=[f"&seen={live_modes[0]}"],
            write_share=MIXED_WRITE_SHARE,
        )
        warm_up_requests = server.pipeline_requests()
        rates = self._measure_rates({"empty": self._empty_load, "mixed": load})
        requests = server.pipeline_requests() - warm_up_requests
        server.stop()

        share = np.median(rates["mixed"] / rates["empty"])
        yield Verdict(
            target,
            f"{share:.1%} ({np.median(rates['mixed']):,.0f}/s)",
            share >= MIN_SHARE_OF_EMPTY_RATE_IF_MIXED,
        )
        yield Verdict(
            "the live pipeline serves all those lists",
            f"{requests['live']:,} of {requests.total():,}",
            requests["live"] == requests.total() > 0,
        )

    def writes(self) -> Iterator[Verdict]:
        """Compare the rate at which events are stored with the empty route's rate of requests."""
        loads = {
            store: replace(load, write_share=1, events_per_write=EVENTS_PER_WRITE)
            for store, load in self._services().items()
        }
        rates = self._measure_rates({"empty": self._empty_load, **loads})
        for store in loads:
            event_rates = EVENTS_PER_WRITE * rates[store]
            ratio = np.median(event_rates / rates["empty"])
            yield Verdict(
                f"{MIN_EVENTS_PER_EMPTY_REQUEST} events for each empty request, {store}",
                f"{ratio:.1f} ({np.median(event_rates):,.0f}/s)",
                ratio >= MIN_EVENTS_PER_EMPTY_REQUEST,
            )

    def stages(self) -> Iterator[Verdict]:
        """Print the table of stages.py, which has no target."""
        script = BENCHMARKS_FOLDER / "stages.py"
        subprocess.run(self._rig.on_server_core(sys.executable, script, self._home), check=True)
        return iter(())

    def _load_on(self, server: Server) -> Load:
        return Load(server, self._users, self._items)

    def _start_service(self, *flags: object, **variables: str) -> Load:
        """Start `nextpick serve` on the benchmark's registry, with a temporary home."""
        temporary_home = self._stack.enter_context(TemporaryDirectory(dir=self._rig.folder))
        arguments = ["--home", temporary_home, "--registry", self._home / "models", *flags]
        variables["NEXTPICK_KEYS__ADMIN"] = API_KEY
        server = self._rig.server("nextpick", "serve", *arguments, **variables)
        return self._load_on(self._stack.enter_context(server))

    def _services(self) -> dict[str, Load]:
        """Return a load on one service for each kind of store, starting them if need be."""
        if not self._running_services:
            self._running_services["SQLite"] = self._start_service()
            if shutil.which("redis-server"):
                redis_url = self._stack.enter_context(self._rig.redis())
                self._running_services["Redis"] = self._start_service("--store", redis_url)
        return self._running_services

    def _measure_rates(self, loads: dict[str, Load]) -> dict[str, np.ndarray]:
        """Return each load's [rounds] rates. A first, short round only warms the caches."""
        self._run_round(loads, WARM_UP_SECONDS, seed=0)
        seeds = range(1, self._rounds + 1)
        rounds = [self._run_round(loads, self._seconds, seed) for seed in seeds]
        return {name: np.array([rates[name] for rates in rounds]) for name in loads}

    def _run_round(self, loads: dict[str, Load], seconds: int, seed: int) -> dict[str, float]:
        rates = {name: self._rig.measure_rate(load, seconds, seed) for name, load in loads.items()}
        print(", ".join(f"{name} {rate:,.0f}/s" for name, rate in rates.items()), file=sys.stderr)
        return rates

    def _send_events_of_busy_user(self, server: Server) -> None:
        items = self._items
        events = [
            {"user": "busy", "item": items[number % BUSY_USER_ITEMS % len(items)]}
            for number in range(BUSY_USER_EVENTS)
        ]
        with httpx.Client(headers=auth_headers(API_KEY), trust_env=False, timeout=60) as client:
            client.post(f"{server.url}/events", json=events).raise_for_status()

    def _narrow_filters(self) -> list[str]:
        """Return a query suffix for each label that about NARROW_FILTER_SHARE of the items have."""
        suffixes = []
        for name, column in self._data.items.columns.items():
            if not isinstance(column, LabelColumn) or column.kind == "boolean":
                continue
            label_shares = np.bincount(column.codes) / len(column)
            is_narrow = abs(label_shares / NARROW_FILTER_SHARE - 1) < NARROW_FILTER_TOLERANCE
            for label in column.labels.ids(np.flatnonzero(is_narrow)):
                suffixes.append("&filter=" + quote(json.dumps({name: label})))
        return suffixes

    def _measure_memory(self, workers: int) -> tuple[float, float]:
        """Return, in MB, the proportional size of all a service's processes and the largest RSS.

        Whatever the number of workers, each has had about the same requests by then.
        """
        load = self._start_service("--workers", workers)
        load.server.wait_for_workers(workers)
        for turn in range(2 * workers):
            self._rig.measure_rate(load, self._seconds, seed=turn % 2)
        main_process = load.server.process
        processes = [main_process, *main_process.children(recursive=True)]
        usages = [process.memory_full_info() for process in processes]
        load.server.stop()
        return sum(usage.pss for usage in usages) / 1e6, max(usage.rss for usage in usages) / 1e6


def main() -> None:
    """Run the command line that the module's docstring describes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("home", type=Path)
    parser.add_argument("parts", nargs="*", default=PARTS, metavar="PART")
    parser.add_argument("--seconds", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--connections", type=int, default=32)
    args = parser.parse_args()
    unknown_parts = set(args.parts) - set(PARTS)
    if unknown_parts:
        parser.error(f"There is no part {unknown_parts.pop()!r}. Choose from {', '.join(PARTS)}.")

    verdicts: list[Verdict] = []
    with TemporaryDirectory() as folder, ExitStack() as stack:
        rig = Rig(Path(folder), args.connections)
        benchmark = SpeedBenchmark(rig, stack, args.home, args.seconds, args.rounds)
        for part in PARTS:
            if part in args.parts:
                verdicts += getattr(benchmark, part)()
    report_and_exit(verdicts)


if __name__ == "__main__":
    main()
