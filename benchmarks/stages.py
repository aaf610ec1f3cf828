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

from nextpick.config.settings import Settings
from nextpick.ranking import pipeline
from nextpick.ranking.ranker import Ranker
from nextpick.recall.context import REQUEST_BATCH_SIZE
from nextpick.recall.vectors import VectorPath
from nextpick.recommender import candidates, recommender
from nextpick.recommender.live_history import LiveHistoryReader
from nextpick.runtime.runtime import Runtime, open_runtime
from nextpick.runtime.warmup import warm_up
from nextpick.schemas.requests import Query
from nextpick.schemas.responses import recommendation_to_json
from nextpick.util.batching import run_batch_or_raise
from nextpick.util.console import text_table

REQUESTS = 30 * REQUEST_BATCH_SIZE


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


def watch_stages(runtime: Runtime, watch: Callable[..., None]) -> None:
    watch("store", LiveHistoryReader, "__call__")
    watch(
        "history and mask",
        recommender,
        "build_options",
        "build_user_history",
        "drop_uninformative_items",
        "build_mask",
    )
    watch("history and mask", candidates, "Batch")
    for name, path in runtime.state.version.paths.items():
        watch(f"{name}: search", path, "recall")
        if isinstance(path, VectorPath):
            watch(f"{name}: encode", path, "encode")
    watch("fusion", pipeline.RankingPipeline, "fuse")
    watch("ranker: features", pipeline, "build_ranker_features")
    watch("ranker: scores", Ranker, "scores")
    watch("ranker: scores", pipeline.RankingPipeline, "order")
    watch("answer", candidates, "to_ranked_lists")
    watch("answer", recommender.Recommender, "_answer")


def measure(runtime: Runtime, stopwatch: Stopwatch, size: int) -> Counter[str]:
    data, rng = runtime.state.version.data, np.random.default_rng(size)
    users = data.users.ids.ids(rng.integers(len(data.users), size=REQUESTS))
    recents = map(data.items.ids.ids, rng.integers(len(data.items), size=(REQUESTS, 2)))
    queries = [Query(user=user, recent=recent) for user, recent in zip(users, recents, strict=True)]
    answer, write = (
        stopwatch.timed("the rest", run_batch_or_raise),
        stopwatch.timed("answer", recommendation_to_json),
    )
    stopwatch.seconds = Counter()
    for start in range(0, REQUESTS, size):
        for each in answer(
            [runtime.recommender.recommend(q) for q in queries[start : start + size]]
        ):
            write(each)
    stopwatch.seconds["all"] = stopwatch.seconds.total()
    return stopwatch.seconds


def main(home: Path) -> None:
    with (
        TemporaryDirectory() as folder,
        open_runtime(Settings(home=folder, registry=str(home / "models"))) as runtime,
    ):
        warm_up(runtime.state)
        watch_stages(runtime, (stopwatch := Stopwatch()).watch)
        _, *columns = (measure(runtime, stopwatch, size) for size in (8, 1, REQUEST_BATCH_SIZE))
    rows = [(stage, *(round(1e6 * c[stage] / REQUESTS) for c in columns)) for stage in columns[0]]
    print(text_table(("stage", "alone", f"among {REQUEST_BATCH_SIZE}"), rows), end="\n\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
