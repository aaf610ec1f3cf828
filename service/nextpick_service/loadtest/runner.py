"""Runs a load test at one rate, and searches for the highest rate that meets a latency target."""

import asyncio
import gc
import selectors
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import httptools
import numpy as np
import orjson

from nextpick_service.loadtest.connections import HttpConnectionPool
from nextpick_service.loadtest.traffic import TrafficGenerator

TIMEOUT_SECONDS = 5.0
BISECTION_STEPS = 3
MIN_RATE = 1.0

MAX_BUSY_SHARE = 0.9
"""A generator that uses more of a core than this counts as the bottleneck."""

MAX_LATENESS_SHARE = 0.5
"""So does one whose own delays in sending are more than this share of the p99 latency."""

MIN_LATENESS_MS = 2.0
"""Delays in sending up to this length never count."""


@dataclass(frozen=True)
class LoadResult:
    """The measurements of one run.

    Latencies are those of the answered requests, in milliseconds from each one's planned start.
    """

    rate: float
    requests: int
    throughput: float
    p50: float | None
    p95: float | None
    p99: float | None
    errors: int
    degraded: int
    generator_limited: bool
    by_kind: dict[str, dict[str, Any]]
    error_causes: dict[str, int]

    def meets_target(self, p99: float) -> bool:
        """Say whether all requests were answered in full, with a p99 of at most `p99` ms."""
        if self.errors or self.degraded or self.p99 is None:
            return False
        return self.p99 <= p99


def run_at_rate(traffic: TrafficGenerator, rate: float, seconds: float) -> LoadResult:
    """Send `rate` requests a second for `seconds`, and measure the responses."""
    gc.freeze()  # A full collection would delay the requests that are due.
    # epoll and uvloop round timers to a millisecond, which is as long as an answer takes.
    with closing(asyncio.SelectorEventLoop(selectors.SelectSelector())) as loop:
        return loop.run_until_complete(_LoadRun(traffic).run(rate, seconds))


def search_highest_rate(
    run: Callable[[float], LoadResult], rate: float, p99: float
) -> Iterator[LoadResult]:
    """Yield the runs of a search for the highest rate that meets a p99 latency.

    The rate is doubled or halved until one run has passed and one has failed, and then bisected.
    """
    highest_passed = 0.0
    lowest_failed = np.inf
    bisections = 0
    while bisections <= BISECTION_STEPS and rate >= MIN_RATE:
        result = run(rate)
        yield result
        if result.meets_target(p99):
            highest_passed = rate
        else:
            lowest_failed = rate
        if highest_passed > 0 and lowest_failed < np.inf:
            bisections += 1
        midpoint = (highest_passed + lowest_failed) / 2
        rate = min(2 * rate, midpoint)


class _LoadRun:
    """The connections and the measurements of one run."""

    def __init__(self, traffic: TrafficGenerator) -> None:
        self._traffic = traffic
        self._connections = HttpConnectionPool(traffic.url)
        self._latencies_by_kind: defaultdict[str, list[float]] = defaultdict(list)
        self._errors: Counter[str] = Counter()
        self._send_delays: list[float] = []
        self._degraded_count = 0

    async def run(self, rate: float, seconds: float) -> LoadResult:
        """Send requests as a Poisson process, and stop early if sending falls a timeout behind."""
        started = time.monotonic()
        cpu_seconds_before = time.process_time()
        end = started + seconds
        planned_start = started
        with closing(self._connections):
            async with asyncio.TaskGroup() as requests:
                while planned_start < end and time.monotonic() < planned_start + TIMEOUT_SECONDS:
                    requests.create_task(self._send(planned_start))
                    planned_start += self._traffic.rng.expovariate(rate)
                    await asyncio.sleep(min(planned_start, end) - time.monotonic())
                cpu_seconds = time.process_time() - cpu_seconds_before
                busy_share = cpu_seconds / (time.monotonic() - started)
        stopped_early = planned_start < end
        too_busy = busy_share > MAX_BUSY_SHARE or stopped_early
        return self._summarise(rate, time.monotonic() - started, too_busy)

    async def _send(self, planned_start: float) -> None:
        kind, request = self._traffic.next_request()
        self._send_delays.append(time.monotonic() - planned_start)
        try:
            async with asyncio.timeout_at(planned_start + TIMEOUT_SECONDS):
                response = await self._connections.send(request)
            if response.status != 200:
                self._errors[f"HTTP {response.status}"] += 1
                return
            latency = time.monotonic() - planned_start
            if kind == "reads" and orjson.loads(response.body)["degraded"]:
                self._degraded_count += 1
            self._latencies_by_kind[kind].append(latency)
        except (OSError, ValueError, LookupError, httptools.HttpParserError) as error:
            self._errors[type(error).__name__] += 1

    def _summarise(self, rate: float, seconds: float, too_busy: bool) -> LoadResult:
        all_latencies = []
        by_kind = {}
        for kind, latencies in self._latencies_by_kind.items():
            all_latencies += latencies
            by_kind[kind] = {"answered": len(latencies), **_percentiles_ms(latencies)}
        percentiles = _percentiles_ms(all_latencies)
        latency_p99 = percentiles["p99"] or 0
        send_delay_p99 = _percentiles_ms(self._send_delays)["p99"] or 0
        too_late = send_delay_p99 > max(MAX_LATENESS_SHARE * latency_p99, MIN_LATENESS_MS)
        return LoadResult(
            rate=round(rate, 1),
            requests=len(self._send_delays),
            throughput=round(len(all_latencies) / seconds, 1),
            **percentiles,
            errors=self._errors.total(),
            degraded=self._degraded_count,
            generator_limited=too_busy or too_late,
            by_kind=by_kind,
            error_causes=dict(self._errors),
        )


def _percentiles_ms(seconds: list[float]) -> dict[str, Any]:
    """Return "p50", "p95" and "p99" in milliseconds. They are None if the list is empty."""
    return {
        f"p{percent}": round(1000 * float(np.percentile(seconds, percent)), 2) if seconds else None
        for percent in (50, 95, 99)
    }
