"""One run at one rate, and the search for the highest rate that holds a latency."""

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
MAX_BUSY_SHARE, MAX_LATENESS_SHARE, MIN_LATENESS_MS = 0.9, 0.5, 2.0
"""The generator is the limit if it is this busy, or its own delays are this share of the p99."""

BISECTION_STEPS, MIN_RATE = 3, 1.0


@dataclass(frozen=True)
class LoadResult:
    """Times are milliseconds from each request's planned start, for those that were answered."""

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
        return not (self.errors or self.degraded) and self.p99 is not None and self.p99 <= p99


def run_at_rate(traffic: TrafficGenerator, rate: float, seconds: float) -> LoadResult:
    gc.freeze()  # A full collection would hold up the requests that are due.
    # epoll and uvloop round timers to a millisecond, which is as long as an answer takes.
    with closing(asyncio.SelectorEventLoop(selectors.SelectSelector())) as loop:
        return loop.run_until_complete(_Run(traffic).at(rate, seconds))


def search_highest_rate(
    trial_at: Callable[[float], LoadResult], rate: float, p99: float
) -> Iterator[LoadResult]:
    """Double or halve the rate until the outcome changes, and then close in."""
    low, high, halvings = 0.0, np.inf, 0
    while halvings <= BISECTION_STEPS and rate >= MIN_RATE:
        yield (trial := trial_at(rate))
        low, high = (rate, high) if trial.meets_target(p99) else (low, rate)
        halvings += low > 0 and high < np.inf
        rate = min(2 * rate, (low + high) / 2)


class _Run:
    def __init__(self, traffic: TrafficGenerator) -> None:
        self._traffic, self._connections = traffic, HttpConnectionPool(traffic.url)
        self._latencies: defaultdict[str, list[float]] = defaultdict(list)
        self._errors: Counter[str] = Counter()
        self._lateness: list[float] = []
        self._degraded = 0

    async def at(self, rate: float, seconds: float) -> LoadResult:
        """Arrivals are a Poisson process. Those that are too late to be answered are not sent."""
        started, worked, rng = time.monotonic(), time.process_time(), self._traffic.rng
        planned, end = started, started + seconds
        with closing(self._connections):
            async with asyncio.TaskGroup() as requests:
                while planned < end and time.monotonic() < planned + TIMEOUT_SECONDS:
                    requests.create_task(self._send(planned))
                    planned += rng.expovariate(rate)
                    await asyncio.sleep(min(planned, end) - time.monotonic())
                busy = (time.process_time() - worked) / (time.monotonic() - started)
        return self._outcome(
            rate, time.monotonic() - started, busy > MAX_BUSY_SHARE or planned < end
        )

    async def _send(self, planned: float) -> None:
        kind, request = self._traffic.next_request()
        self._lateness.append(time.monotonic() - planned)
        try:
            async with asyncio.timeout_at(planned + TIMEOUT_SECONDS):
                reply = await self._connections.send(request)
            if reply.status != 200:
                self._errors[f"HTTP {reply.status}"] += 1
                return
            waited = time.monotonic() - planned
            self._degraded += kind == "reads" and bool(orjson.loads(reply.body)["degraded"])
            self._latencies[kind].append(waited)
        except (OSError, ValueError, LookupError, httptools.HttpParserError) as error:
            self._errors[type(error).__name__] += 1

    def _outcome(self, rate: float, seconds: float, too_busy: bool) -> LoadResult:
        answered = [each for kind in self._latencies.values() for each in kind]
        times, late = _percentiles(answered), _percentiles(self._lateness)["p99"] or 0
        return LoadResult(
            rate=round(rate, 1),
            requests=len(self._lateness),
            throughput=round(len(answered) / seconds, 1),
            **times,
            errors=self._errors.total(),
            degraded=self._degraded,
            generator_limited=too_busy
            or late > max(MAX_LATENESS_SHARE * (times["p99"] or 0), MIN_LATENESS_MS),
            by_kind={
                k: {"answered": len(v), **_percentiles(v)} for k, v in self._latencies.items()
            },
            error_causes=dict(self._errors),
        )


def _percentiles(seconds: list[float]) -> dict[str, Any]:
    return {
        f"p{share}": round(1000 * float(np.percentile(seconds, share)), 2) if seconds else None
        for share in (50, 95, 99)
    }
