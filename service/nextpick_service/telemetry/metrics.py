"""Prometheus metrics. Several workers keep theirs in files, which any of them can add up."""

import os
import time
from collections import Counter as Counts
from collections.abc import Iterable
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.metrics import disable_created_metrics
from prometheus_client.multiprocess import MultiProcessCollector, mark_process_dead

from nextpick.analytics.recorder import ImpressionRecorder
from nextpick.analytics.reports import LOGGING_OUTCOMES
from nextpick.runtime.runtime import Runtime
from nextpick.schemas.responses import Recommendation
from nextpick.util.instrumentation import RequestStats
from nextpick_service.telemetry.variables import METRICS_DIR_ENV_VAR

LATENCY_BUCKETS = [round(step * 10.0**power, 5) for power in range(-4, 1) for step in (1, 2.5, 5)]
METRICS_REGISTRY = CollectorRegistry()
METRIC_OPTIONS: dict[str, Any] = {"namespace": "nextpick", "registry": METRICS_REGISTRY}

disable_created_metrics()  # type: ignore[no-untyped-call]

REQUEST_SECONDS = Histogram(
    "request_seconds",
    "From a request's head to its answer.",
    ["route"],
    buckets=LATENCY_BUCKETS,
    **METRIC_OPTIONS,
)
STAGE_SECONDS = Histogram(
    "stage_seconds",
    "What a stage took for one batch of lists.",
    ["stage"],
    buckets=LATENCY_BUCKETS,
    **METRIC_OPTIONS,
)
COUNTERS = {
    name: Counter(name, text, labels, **METRIC_OPTIONS)
    for name, labels, text in [
        ("requests", ["route", "status"], "Requests answered."),
        ("answers", ["personalized"], "Lists served."),
        ("degraded_answers", ["reason"], "Lists served without the store or a path."),
        ("served_items", [], "Items in the lists served."),
        ("path_items", ["path"], "Served items that this path had found."),
        ("fallbacks", ["fallback"], "Times that a fallback added to a short list."),
        ("unknown_users", [], "Requests for a user of whom nothing is held."),
        ("unknown_items", ["source"], "Mentions of an item that the catalogue lacks."),
        ("events", ["outcome"], "Events sent to the store."),
        ("impressions", ["outcome"], "Lists logged or dropped, and events left uncredited."),
        ("store_errors", [], "Calls to the store that failed."),
        ("store_recoveries", [], "Times that the store had lost data and was restored."),
        ("batch_failures", [], "Batches that failed although their requests succeed alone."),
    ]
}
WORKERS = Gauge(
    "workers", "Workers that are serving.", multiprocess_mode="livesum", **METRIC_OPTIONS
)
MODEL_AGE = Gauge(
    "model_age_seconds",
    "Since the oldest version being served was trained.",
    multiprocess_mode="livemax",
    **METRIC_OPTIONS,
)
MODEL_REFUSED = Gauge(
    "model_refused",
    "1 while a worker cannot load the live version, and serves an older one.",
    multiprocess_mode="livemax",
    **METRIC_OPTIONS,
)


@cache
def _child(metric: Any, *labels: object) -> Any:
    return metric.labels(*labels) if labels else metric


def increment_counter(name: str, *labels: object, times: float = 1) -> None:
    _child(COUNTERS[name], *labels).inc(times)


def observe_request(route: str, status: int, seconds: float) -> None:
    increment_counter("requests", route, status)
    _child(REQUEST_SECONDS, route).observe(seconds)


def observe_batch(stats: RequestStats, results: Iterable[object]) -> None:
    for stage, seconds in stats.seconds.items():
        _child(STAGE_SECONDS, stage).observe(seconds)
    answers, counts = [each for each in results if isinstance(each, Recommendation)], stats.counts
    for answer in answers:
        counts["answers", "true" if answer.personalized else "false"] += 1
        counts["served_items", ""] += len(answer.items)
        for reason in answer.degraded:
            counts["degraded_answers", reason] += 1
    found = Counts([path for answer in answers for item in answer.items for path in item.paths])
    counts |= {("path_items", path): times for path, times in found.items()}
    for (name, which), times in counts.items():
        increment_counter(name, *([which] if which else []), times=times)


class WorkerGauges:
    """What is read off the worker from time to time, rather than counted as it happens."""

    def __init__(self, runtime: Runtime, recorder: ImpressionRecorder) -> None:
        self._recorder, self._outcomes = recorder, Counts[str]()
        self._live, self._failures, self._version, self._trained = runtime, 0, "", 0.0
        self._recoveries = 0
        WORKERS.set(1)
        # A rate of a series that begins at its first event misses that event.
        increment_counter("degraded_answers", "store_unavailable", times=0)
        self.update()

    def update(self) -> None:
        runtime = self._live
        before, self._failures = self._failures, runtime.store.breaker.failures
        increment_counter("store_errors", times=self._failures - before)
        recoveries = runtime.store.breaker.recoveries
        increment_counter("store_recoveries", times=recoveries - self._recoveries)
        self._recoveries = recoveries
        outcomes = Counts({each: self._recorder.outcome_counts[each] for each in LOGGING_OUTCOMES})
        for outcome, total in outcomes.items():
            increment_counter("impressions", outcome, times=total - self._outcomes[outcome])
        self._outcomes = outcomes
        MODEL_REFUSED.set(runtime.refused_target is not None)
        if (version := runtime.state.version).lock and version.name != self._version:
            trained = datetime.fromisoformat(version.lock.metadata["trained"])
            self._version, self._trained = version.name, trained.timestamp()
        MODEL_AGE.set(time.time() - self._trained)


def render_metrics() -> bytes:
    if (folder := os.environ.get(METRICS_DIR_ENV_VAR)) is None:
        return generate_latest(METRICS_REGISTRY)
    for file in Path(folder).glob("gauge_livesum_*.db"):
        if not _is_running(worker := int(file.stem.rpartition("_")[2])):
            mark_process_dead(worker)  # type: ignore[no-untyped-call]
    MultiProcessCollector(everyone := CollectorRegistry())  # type: ignore[no-untyped-call]
    return generate_latest(everyone)


def _is_running(process: int) -> bool:
    try:
        os.kill(process, 0)
    except OSError:
        return False
    return True
