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
RECENT_ITEMS = 2
WARM_UP_BATCH_SIZE = 8


class Stopwatch:
    """Adds up the seconds spent in each stage.

    When one timed function calls another, that time counts only for the inner one.
    """

    def __init__(self) -> None:
        self.seconds: Counter[str] = Counter()
        self._nested_seconds = 0.0
        """The time that the current timed call has spent in other timed calls."""

    def timed(self, stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap a function so that its time counts towards a stage."""

        def timed_function(*args: Any, **kwargs: Any) -> Any:
            callers_nested_seconds = self._nested_seconds
            self._nested_seconds = 0.0
            started = time.perf_counter()
            result = function(*args, **kwargs)
            elapsed = time.perf_counter() - started
            self.seconds[stage] += elapsed - self._nested_seconds
            self._nested_seconds = callers_nested_seconds + elapsed
            return result

        return timed_function

    def watch(self, stage: str, owner: object, *names: str) -> None:
        """Replace the named functions of a module, class or object with timed ones."""
        for name in names:
            setattr(owner, name, self.timed(stage, getattr(owner, name)))


def watch_stages(runtime: Runtime, watch: Callable[..., None]) -> None:
    """Say which functions of the request path belong to each stage."""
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
    watch("answer", recommender.Recommender, "_build_response")


def measure(runtime: Runtime, stopwatch: Stopwatch, batch_size: int) -> Counter[str]:
    """Answer REQUESTS random requests in batches, and return the seconds spent in each stage."""
    data = runtime.state.version.data
    rng = np.random.default_rng(batch_size)
    users = data.users.ids.ids(rng.integers(len(data.users), size=REQUESTS))
    recent_rows = rng.integers(len(data.items), size=(REQUESTS, RECENT_ITEMS))
    queries = [
        Query(user=user, recent=data.items.ids.ids(rows))
        for user, rows in zip(users, recent_rows, strict=True)
    ]

    run_batch = stopwatch.timed("the rest", run_batch_or_raise)
    to_json = stopwatch.timed("answer", recommendation_to_json)
    stopwatch.seconds = Counter()
    for start in range(0, REQUESTS, batch_size):
        batch = queries[start : start + batch_size]
        for response in run_batch([runtime.recommender.recommend(query) for query in batch]):
            to_json(response)
    stopwatch.seconds["all"] = stopwatch.seconds.total()
    return stopwatch.seconds


def main(home: Path) -> None:
    """Time the stages of a home's live version, and print the table."""
    with (
        TemporaryDirectory() as folder,
        open_runtime(Settings(home=folder, registry=str(home / "models"))) as runtime,
    ):
        warm_up(runtime.state)
        stopwatch = Stopwatch()
        watch_stages(runtime, stopwatch.watch)
        measure(runtime, stopwatch, WARM_UP_BATCH_SIZE)
        alone = measure(runtime, stopwatch, batch_size=1)
        batched = measure(runtime, stopwatch, REQUEST_BATCH_SIZE)

    def microseconds_each(seconds: float) -> int:
        return round(1e6 * seconds / REQUESTS)

    rows = [
        (stage, microseconds_each(alone[stage]), microseconds_each(batched[stage]))
        for stage in alone
    ]
    print(text_table(("stage", "alone", f"among {REQUEST_BATCH_SIZE}"), rows), end="\n\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
