"""Prometheus metrics. Several workers keep theirs in files, which any of them can add up."""

import collections
import os
import time
from collections.abc import Sequence
from datetime import datetime
from functools import cache
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest, values
from prometheus_client.metrics import disable_created_metrics
from prometheus_client.multiprocess import MultiProcessCollector

from nextpick.analytics.recorder import ImpressionRecorder
from nextpick.analytics.reports import LOGGING_OUTCOMES
from nextpick.runtime.runtime import Runtime
from nextpick.schemas.page import Page
from nextpick.schemas.responses import Recommendation
from nextpick.util.instrumentation import RequestStats
from nextpick_service.telemetry.variables import METRICS_DIR_ENV_VAR, WORKER_NUMBER_ENV_VAR

LATENCY_BUCKETS = [round(step * 10.0**power, 5) for power in range(-4, 1) for step in (1, 2.5, 5)]
"""The histograms' bounds in seconds, from 0.0001 to 5."""

METRICS_REGISTRY = CollectorRegistry()
METRIC_OPTIONS: dict[str, Any] = {"namespace": "nextpick", "registry": METRICS_REGISTRY}

disable_created_metrics()  # type: ignore[no-untyped-call]

if METRICS_DIR_ENV_VAR in os.environ and WORKER_NUMBER_ENV_VAR in os.environ:
    # Files named by process IDs would pile up. This way, a replacement goes on with its
    # predecessor's counters.
    _worker_number = os.environ[WORKER_NUMBER_ENV_VAR]
    values.ValueClass = values.MultiProcessValue(lambda: _worker_number)  # type: ignore[no-untyped-call]

REQUEST_SECONDS = Histogram(
    "request_seconds",
    "Time from receiving a request's headers to sending its response.",
    ["route"],
    buckets=LATENCY_BUCKETS,
    **METRIC_OPTIONS,
)
STAGE_SECONDS = Histogram(
    "stage_seconds",
    "Time that a stage took for one batch of lists.",
    ["stage"],
    buckets=LATENCY_BUCKETS,
    **METRIC_OPTIONS,
)
COUNTERS = {
    name: Counter(name, description, labels, **METRIC_OPTIONS)
    for name, labels, description in [
        ("requests", ["route", "status"], "Requests answered."),
        ("answers", ["personalized"], "Lists served."),
        ("degraded_answers", ["reason"], "Lists served without the store or a path."),
        ("pipeline_requests", ["pipeline"], "Lists by the pipeline that ranked them."),
        ("served_items", [], "Items in the lists served."),
        ("path_items", ["path"], "Served items that this path had found."),
        ("fallbacks", ["fallback"], "Times that a fallback added to a short list."),
        ("unknown_users", [], "Requests for a user about whom nothing is stored."),
        ("unknown_items", ["source"], "Mentions of an item that the catalogue lacks."),
        ("events", ["outcome"], "Events sent to the store."),
        ("impressions", ["outcome"], "Lists logged or dropped, and events left unattributed."),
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
    "Time since the oldest version being served was trained.",
    multiprocess_mode="livemax",
    **METRIC_OPTIONS,
)
MODEL_REFUSED = Gauge(
    "model_refused",
    "1 while a worker cannot load the live version, and serves an older one.",
    multiprocess_mode="livemax",
    **METRIC_OPTIONS,
)
MISSING_REPLICAS = Gauge(
    "store_missing_replicas",
    "Redis primaries that have had a replica, and now have none that keeps up.",
    multiprocess_mode="livemax",
    **METRIC_OPTIONS,
)
WAITING_TEXTS = Gauge(
    "waiting_texts",
    "New items whose texts a worker has not embedded yet.",
    multiprocess_mode="livemax",
    **METRIC_OPTIONS,
)


def increment_counter(name: str, *labels: object, times: float = 1) -> None:
    """Add to one of `COUNTERS`. The labels' values come in the order in which it lists them."""
    _series(COUNTERS[name], *labels).inc(times)


def observe_request(route: str, status: int, seconds: float) -> None:
    """Count a finished request, and record how long it took."""
    increment_counter("requests", route, status)
    _series(REQUEST_SECONDS, route).observe(seconds)


def observe_batch(stats: RequestStats, results: Sequence[object]) -> None:
    """Record a batch's stage timings and counts, and count what its lists contain."""
    for stage, seconds in stats.seconds.items():
        _series(STAGE_SECONDS, stage).observe(seconds)

    # Each key is a counter's name and its label's value, which is "" if it has no label.
    counts = stats.counts
    answers = [result for result in results if isinstance(result, Recommendation)]
    answers += [row for result in results if isinstance(result, Page) for row in result.rows]
    for answer in answers:
        counts["answers", "true" if answer.personalized else "false"] += 1
        counts["served_items", ""] += len(answer.items)
        for reason in answer.degraded:
            counts["degraded_answers", reason] += 1
    item_paths = [path for answer in answers for item in answer.items for path in item.paths]
    items_by_path = collections.Counter(item_paths)
    counts |= {("path_items", path): times for path, times in items_by_path.items()}

    for (name, label), times in counts.items():
        if label:
            increment_counter(name, label, times=times)
        else:
            increment_counter(name, times=times)


def render_metrics() -> bytes:
    """Return the metrics in Prometheus's text format, added up over all workers."""
    if METRICS_DIR_ENV_VAR not in os.environ:
        return generate_latest(METRICS_REGISTRY)
    combined_registry = CollectorRegistry()
    MultiProcessCollector(combined_registry)  # type: ignore[no-untyped-call]
    return generate_latest(combined_registry)


class WorkerGauges:
    """Keeps the metrics that are read from the worker periodically, not counted as they happen."""

    def __init__(self, runtime: Runtime, recorder: ImpressionRecorder) -> None:
        self._runtime = runtime
        self._recorder = recorder
        self._reported_failures = 0
        self._reported_recoveries = 0
        self._reported_outcomes = collections.Counter[str]()
        self._version_name = ""
        self._trained_at = 0.0
        WORKERS.set(1)
        # Prometheus's rate() misses the first event of a series that did not exist before it.
        increment_counter("degraded_answers", "store_unavailable", times=0)
        self.update()

    def update(self) -> None:
        """Bring the metrics up to date. Counters grow by what is new since the last call."""
        self._update_store_counters()
        self._update_impression_counters()
        self._update_model_gauges()

    def _update_store_counters(self) -> None:
        breaker = self._runtime.store.breaker
        failures = breaker.failures
        increment_counter("store_errors", times=failures - self._reported_failures)
        self._reported_failures = failures
        recoveries = breaker.recoveries
        increment_counter("store_recoveries", times=recoveries - self._reported_recoveries)
        self._reported_recoveries = recoveries
        MISSING_REPLICAS.set(self._runtime.missing_replicas)

    def _update_impression_counters(self) -> None:
        for outcome in LOGGING_OUTCOMES:
            total = self._recorder.outcome_counts[outcome]
            increase = total - self._reported_outcomes[outcome]
            increment_counter("impressions", outcome, times=increase)
            self._reported_outcomes[outcome] = total

    def _update_model_gauges(self) -> None:
        MODEL_REFUSED.set(self._runtime.refused_target is not None)
        WAITING_TEXTS.set(self._runtime.waiting_text_count)
        version = self._runtime.state.version
        if version.lock and version.name != self._version_name:
            self._trained_at = datetime.fromisoformat(version.lock.metadata.trained).timestamp()
            self._version_name = version.name
        MODEL_AGE.set(time.time() - self._trained_at)


@cache
def _series(metric: Any, *labels: object) -> Any:
    """Return a metric's time series for these label values."""
    return metric.labels(*labels) if labels else metric
