"""The microseconds that a request spends in each stage, alone and in a full batch, without HTTP.

python benchmarks/stages.py HOME
"""

import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from nextpick.answering import ordering, recommender, rounds
from nextpick.answering.answers import as_json
from nextpick.answering.batch import MOST_AT_ONCE
from nextpick.answering.query import Query
from nextpick.answering.ranker import Ranker
from nextpick.answering.steps import all_completed
from nextpick.cli.tables import text_table
from nextpick.config import Settings
from nextpick.live.live import Live, open_live
from nextpick.live.warming import warm_up
from nextpick.paths.vectors import VectorPath
from nextpick.users.reader import LiveReader

REQUESTS = 30 * MOST_AT_ONCE


class Stopwatch:
    """Time inside a stage that another has called counts for the inner one only."""

    def __init__(self) -> None:
        self.seconds: Counter[str] = Counter()
        self._inner = 0.0

    def timed(self, stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arguments: Any, **named: Any) -> Any:
            outer, self._inner, started = self._inner, 0.0, time.perf_counter()
            result = function(*arguments, **named)
            spent = time.perf_counter() - started
            self.seconds[stage] += spent - self._inner
            self._inner = outer + spent
            return result

        return run

    def watch(self, stage: str, owner: object, *names: str) -> None:
        for name in names:
            setattr(owner, name, self.timed(stage, getattr(owner, name)))


def watch_stages(live: Live, watch: Callable[..., None]) -> None:
    watch("store", LiveReader, "__call__")
    watch("history and gate", recommender, "brief_of", "build_past", "for_paths", "gate_for")
    watch("history and gate", rounds, "Batch")
    for name, path in live.view.version.paths.items():
        watch(f"{name}: search", path, "recall")
        if isinstance(path, VectorPath):
            watch(f"{name}: encode", path, "encode")
    watch("fusion", ordering.Ordering, "fuse")
    watch("ranker: features", ordering, "features_of")
    watch("ranker: scores", Ranker, "scores")
    watch("ranker: scores", ordering.Ordering, "order")
    watch("answer", rounds, "listed")
    watch("answer", recommender.Recommender, "_answer")


def measure(live: Live, stopwatch: Stopwatch, size: int) -> Counter[str]:
    data, rng = live.view.version.data, np.random.default_rng(size)
    users = data.users.ids.ids(rng.integers(len(data.users), size=REQUESTS))
    recents = map(data.items.ids.ids, rng.integers(len(data.items), size=(REQUESTS, 2)))
    queries = [Query(user=user, recent=recent) for user, recent in zip(users, recents, strict=True)]
    answer, write = stopwatch.timed("the rest", all_completed), stopwatch.timed("answer", as_json)
    stopwatch.seconds = Counter()
    for start in range(0, REQUESTS, size):
        for each in answer([live.recommender.recommend(q) for q in queries[start : start + size]]):
            write(each)
    stopwatch.seconds["all"] = stopwatch.seconds.total()
    return stopwatch.seconds


def main(home: Path) -> None:
    with (
        TemporaryDirectory() as folder,
        open_live(Settings(home=folder, registry=str(home / "models"))) as live,
    ):
        warm_up(live.view)
        watch_stages(live, (stopwatch := Stopwatch()).watch)
        _, *columns = (measure(live, stopwatch, size) for size in (8, 1, MOST_AT_ONCE))
    rows = [(stage, *(round(1e6 * c[stage] / REQUESTS) for c in columns)) for stage in columns[0]]
    print(text_table(("stage", "alone", f"among {MOST_AT_ONCE}"), rows), end="\n\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
