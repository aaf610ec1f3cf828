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

from nextpick.answering.answers import Recommendation
from nextpick.live.live import Live
from nextpick.measuring.rates import OUTCOMES
from nextpick.measuring.recorder import Recorder
from nextpick.tally import Tally
from nextpick_service.command import METRICS_VARIABLE

SECONDS = [round(step * 10.0**power, 5) for power in range(-4, 1) for step in (1, 2.5, 5)]
OWN = CollectorRegistry()
NAMED: dict[str, Any] = {"namespace": "nextpick", "registry": OWN}

disable_created_metrics()  # type: ignore[no-untyped-call]

REQUEST_SECONDS = Histogram(
    "request_seconds", "From a request's head to its answer.", ["route"], buckets=SECONDS, **NAMED
)
STAGE_SECONDS = Histogram(
    "stage_seconds",
    "What a stage took for one batch of lists.",
    ["stage"],
    buckets=SECONDS,
    **NAMED,
)
COUNTERS = {
    name: Counter(name, text, labels, **NAMED)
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
WORKERS = Gauge("workers", "Workers that are serving.", multiprocess_mode="livesum", **NAMED)
MODEL_AGE = Gauge(
    "model_age_seconds",
    "Since the oldest version being served was trained.",
    multiprocess_mode="livemax",
    **NAMED,
)
MODEL_REFUSED = Gauge(
    "model_refused",
    "1 while a worker cannot load the live version, and serves an older one.",
    multiprocess_mode="livemax",
    **NAMED,
)


@cache
def _child(metric: Any, *labels: object) -> Any:
    return metric.labels(*labels) if labels else metric


def count(name: str, *labels: object, times: float = 1) -> None:
    _child(COUNTERS[name], *labels).inc(times)


def count_request(route: str, status: int, seconds: float) -> None:
    count("requests", route, status)
    _child(REQUEST_SECONDS, route).observe(seconds)


def count_batch(tally: Tally, results: Iterable[object]) -> None:
    for stage, seconds in tally.seconds.items():
        _child(STAGE_SECONDS, stage).observe(seconds)
    answers, counts = [each for each in results if isinstance(each, Recommendation)], tally.counts
    for answer in answers:
        counts["answers", "true" if answer.personalized else "false"] += 1
        counts["served_items", ""] += len(answer.items)
        for reason in answer.degraded:
            counts["degraded_answers", reason] += 1
    found = Counts([path for answer in answers for item in answer.items for path in item.paths])
    counts |= {("path_items", path): times for path, times in found.items()}
    for (name, which), times in counts.items():
        count(name, *([which] if which else []), times=times)


class Vitals:
    """What is read off the worker from time to time, rather than counted as it happens."""

    def __init__(self, live: Live, recorder: Recorder) -> None:
        self._recorder, self._outcomes = recorder, Counts[str]()
        self._live, self._failures, self._version, self._trained = live, 0, "", 0.0
        self._recoveries = 0
        WORKERS.set(1)
        # A rate of a series that begins at its first event misses that event.
        count("degraded_answers", "store_unavailable", times=0)
        self.update()

    def update(self) -> None:
        live = self._live
        before, self._failures = self._failures, live.store.health.failures
        count("store_errors", times=self._failures - before)
        recoveries = live.store.health.recoveries
        count("store_recoveries", times=recoveries - self._recoveries)
        self._recoveries = recoveries
        outcomes = Counts({each: self._recorder.outcomes[each] for each in OUTCOMES})
        for outcome, total in outcomes.items():
            count("impressions", outcome, times=total - self._outcomes[outcome])
        self._outcomes = outcomes
        MODEL_REFUSED.set(live.refused is not None)
        if (version := live.view.version).hold and version.name != self._version:
            trained = datetime.fromisoformat(version.hold.facts["trained"])
            self._version, self._trained = version.name, trained.timestamp()
        MODEL_AGE.set(time.time() - self._trained)


def exposition() -> bytes:
    if (folder := os.environ.get(METRICS_VARIABLE)) is None:
        return generate_latest(OWN)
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
