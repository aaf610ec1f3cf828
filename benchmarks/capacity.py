"""What each user, item, event and list costs, for the capacity plan in docs/scaling.md.

    python benchmarks/capacity.py HOME [--items 10000000]

HOME has a live version, such as the one that large.py leaves.
"""

import argparse
import statistics
import time
import tracemalloc
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import redis
from rig import Rig

from nextpick.catalogue.catalogue import Catalogue
from nextpick.catalogue.edits import StoredEdit
from nextpick.catalogue.eligibility import Eligibility
from nextpick.config.rules import CatalogueRules
from nextpick.config.settings import Settings
from nextpick.data.attributes import AttributeTable, LabelColumn, NumberColumn
from nextpick.data.dataset import Dataset, ItemSnapshot
from nextpick.data.events import now_micros
from nextpick.data.ids import IdMap, stable_hash
from nextpick.recall.context import REQUEST_BATCH_SIZE
from nextpick.recall.paths import PATHS
from nextpick.registry.layout import VersionLayout
from nextpick.registry.registry import Registry
from nextpick.storage.base import GENERATED_ID_PREFIX, Event, FeedEntry, encode_identity_change
from nextpick.storage.factory import open_impression_store, open_store
from nextpick.storage.impressions import Impression, new_request_id, with_user_shard
from nextpick.storage.votes import Vote
from nextpick.users.identity import IdentityLog
from nextpick.util.console import text_table

USERS = 20_000
EVENTS_PER_USER = 5
IMPRESSION_BATCH_SIZE = 400
VOTED_ITEMS = 2000
VOTE_READS = 50
MIN_REPORTED_BYTES = 50
"""If Redis grows by less than this for each operation, the operation stores nothing."""
MAX_LENGTH_DIFFERENCE = 2
"""An array with a row for each user, say, may have a few more rows for offsets or padding."""
BRANDS = 100
TIMED_EDITS = 9


class Cost(NamedTuple):
    """One line of the printed table."""

    description: str
    value: float


def version_bytes(home: Path) -> Iterator[Cost]:
    """Measure the live version's size on disk for each user, event and item.

    An array is put down to the users or the events if it is as long as they are.
    """
    registry = Registry(str(home / "models"))
    folder = registry.verified_folder(registry.require_live_version())
    data = Dataset.load(VersionLayout(folder).data)
    counts = {"user": len(data.users), "event": len(data.events), "item": len(data.items)}
    sizes = Counter[str]()
    for file in folder.rglob("*"):
        if file.is_file():
            sizes[_what_file_grows_with(file, counts)] += file.stat().st_size
    for kind, count in counts.items():
        yield Cost(f"a version's bytes for each {kind}", sizes[kind] / count)


def _what_file_grows_with(file: Path, counts: dict[str, int]) -> str:
    if "users" in file.parts:
        return "user"
    rows = len(np.load(file, mmap_mode="r")) if file.suffix == ".npy" else 0
    for kind, count in counts.items():
        if abs(rows - count) <= MAX_LENGTH_DIFFERENCE:
            return kind
    return "item"


def redis_costs() -> Iterator[Cost]:
    """Measure a temporary Redis server's CPU time and memory for each kind of operation."""
    now = now_micros()
    users = [f"user-{number:08}" for number in range(USERS)]
    user_batches = _in_batches(users, REQUEST_BATCH_SIZE)
    with TemporaryDirectory() as folder, Rig(Path(folder), connections=1).redis() as url:
        measure = partial(_measure_redis, redis.Redis.from_url(url))
        settings = Settings(store=url)
        with (
            closing(open_store(settings)) as store,
            closing(open_impression_store(settings)) as impression_store,
        ):
            events = _event_batches(user_batches, now)
            yield from measure("for an event", USERS * EVENTS_PER_USER, store.add_events, events)

            reads = ([(user, None) for user in batch] for batch in user_batches)
            yield from measure("for a read", USERS, partial(store.read_users, limit=100), reads)

            impressions = _in_batches([_impression(user) for user in users], IMPRESSION_BATCH_SIZE)
            yield from measure("for a logged list", USERS, impression_store.add, impressions)

            store.votes.add([Vote(number, f"item-{number}", now) for number in range(VOTED_ITEMS)])
            from_the_start = [0] * VOTE_READS
            yield from measure(
                "for a worker's read of a count",
                VOTED_ITEMS * VOTE_READS,
                store.votes.counts,
                from_the_start,
            )


def _measure_redis(
    server: redis.Redis,
    description: str,
    operation_count: int,
    call: Callable[[Any], Any],
    arguments: Iterable[Any],
) -> Iterator[Cost]:
    """Make one call for each argument, and divide what Redis used by `operation_count`."""
    before = server.info()
    for argument in arguments:
        call(argument)
    after = server.info()
    cpu_seconds = sum(after[key] - before[key] for key in ("used_cpu_sys", "used_cpu_user"))
    yield Cost(f"Redis µs {description}", 1e6 * cpu_seconds / operation_count)
    bytes_each = (after["used_memory"] - before["used_memory"]) / operation_count
    if bytes_each > MIN_REPORTED_BYTES:
        yield Cost(f"Redis bytes {description}", bytes_each)


def _in_batches(values: list[Any], size: int) -> list[list[Any]]:
    return [values[start : start + size] for start in range(0, len(values), size)]


def _event_batches(user_batches: list[list[str]], now: int) -> Iterator[list[Event]]:
    for number in range(EVENTS_PER_USER):
        event_id = f"{GENERATED_ID_PREFIX}{number:033}"
        for users in user_batches:
            yield [Event(user, event_id, "item-0000001", now + number) for user in users]


def _impression(user: str) -> Impression:
    """Make a typical logged list of ten items."""
    user_hash = stable_hash(user)
    return Impression(
        id=with_user_shard(new_request_id(), user_hash),
        user_hash=user_hash,
        scenario="home",
        model="20260301-020000-1049f6e",
        arm=None,
        offset=0,
        path_names=list(PATHS),
        path_bits=[500] * 10,
        items=[f"item-{number:07}" for number in range(10)],
    )


def identity_log_bytes() -> Iterator[Cost]:
    """Measure the memory that a worker keeps for each merge of two users."""
    tracemalloc.start()
    identity_log = IdentityLog(
        FeedEntry(number, *encode_identity_change(f"cookie-{number}", f"user-{number}"))
        for number in range(USERS)
    )
    used_bytes, _ = tracemalloc.get_traced_memory()
    yield Cost("a worker's bytes for each merge", used_bytes / len(identity_log.changes_after(0)))
    tracemalloc.stop()


def edit_costs(item_count: int) -> Iterator[Cost]:
    """Measure the time from taking in one edit until a filtered request has its masks again."""
    catalogue = _random_catalogue(item_count)
    eligibility = Eligibility(catalogue, CatalogueRules())
    row = 0
    for method, is_incremental in (("from scratch", False), ("as served", True)):
        seconds = []
        for _ in range(TIMED_EDITS):
            started = time.perf_counter()
            edit = StoredEdit().patch({"price": 0.1}, catalogue.shapes, create=False)
            edited = eligibility.catalogue.with_edits({str(row): edit})
            if is_incremental:
                eligibility = eligibility.with_catalogue(edited, np.array([row], np.int32))
            else:
                eligibility = Eligibility(edited, eligibility.rules)
            eligible = eligibility.eligible(now=0)
            _ = eligible & eligibility.filter_mask({"brand": "7", "price": {"$lt": 0.5}})
            seconds.append(time.perf_counter() - started)
            row += 1
        description = f"a worker's ms for an edit among {item_count:,}, {method}"
        yield Cost(description, 1000 * statistics.median(seconds))


def _random_catalogue(item_count: int) -> Catalogue:
    rng = np.random.default_rng(0)
    brands = IdMap.from_ids(map(str, range(BRANDS)))
    brand_codes = rng.integers(BRANDS, size=item_count, dtype=np.int32)
    columns: dict[str, Any] = {
        "price": NumberColumn(rng.random(item_count)),
        "brand": LabelColumn("category", brands, np.arange(item_count + 1), brand_codes),
    }
    table = AttributeTable(IdMap.from_ids(map(str, range(item_count))), columns)
    snapshot = replace(ItemSnapshot.empty(), items=table, listed=np.ones(item_count, bool))
    return Catalogue.from_snapshot(snapshot)


def main() -> None:
    """Run the command line that the module's docstring describes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("home", type=Path)
    parser.add_argument("--items", type=int, default=10_000_000)
    args = parser.parse_args()
    costs = [
        *version_bytes(args.home),
        *redis_costs(),
        *identity_log_bytes(),
        *edit_costs(args.items),
    ]
    rows = [(cost.description, f"{cost.value:,.1f}") for cost in costs]
    print(text_table(("cost", "measured"), rows))


if __name__ == "__main__":
    main()
