"""What each user, item, event and list costs, for the capacity plan in docs/scaling.md.

    python benchmarks/capacity.py HOME [--items 10000000]

HOME has a live version, such as the one that large.py leaves.
"""

import argparse
import statistics
import time
import tracemalloc
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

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

USERS, EVENTS_EACH = 20_000, 5
Cost = tuple[str, float]


def version_bytes(home: Path) -> Iterator[Cost]:
    """An array is put down to the users or the events if it is as long as they are."""
    registry, sizes = Registry(str(home / "models")), Counter[str]()
    data = Dataset.load(
        VersionLayout(folder := registry.verified_folder(registry.require_live_version())).data
    )
    counts = {"user": len(data.users), "event": len(data.events), "item": len(data.items)}
    for file in filter(Path.is_file, folder.rglob("*")):
        rows = len(np.load(file, mmap_mode="r")) if file.suffix == ".npy" else 0
        kind = next((kind for kind, total in counts.items() if abs(rows - total) < 3), "item")
        sizes["user" if "users" in file.parts else kind] += file.stat().st_size
    for kind, total in counts.items():
        yield f"a version's bytes for each {kind}", sizes[kind] / total


def redis_costs() -> Iterator[Cost]:
    def spent(what: str, times: int, work: Callable[[Any], Any], batches: Any) -> Iterator[Cost]:
        before = server.info()
        for batch in batches:
            work(batch)
        gain = {key: server.info()[key] - before[key] for key in keys}
        yield f"Redis µs {what}", 1e6 * (gain["used_cpu_sys"] + gain["used_cpu_user"]) / times
        if gain["used_memory"] > 50 * times:
            yield f"Redis bytes {what}", gain["used_memory"] / times

    keys, now = ("used_cpu_sys", "used_cpu_user", "used_memory"), now_micros()
    users = (
        np.array([f"user-{n:08}" for n in range(USERS)]).reshape(-1, REQUEST_BATCH_SIZE).tolist()
    )
    with TemporaryDirectory() as folder, Rig(Path(folder), 1).redis() as url:
        server, settings = redis.Redis.from_url(url), Settings(store=url)
        with (
            closing(open_store(settings)) as store,
            closing(open_impression_store(settings)) as impression_store,
        ):
            events = (
                [
                    Event(user, f"{GENERATED_ID_PREFIX}{n:033}", "item-0000001", now + n)
                    for user in some
                ]
                for n in range(EVENTS_EACH)
                for some in users
            )
            yield from spent("for an event", USERS * EVENTS_EACH, store.add_events, events)
            wanted = ([(user, None) for user in some] for some in users)
            yield from spent("for a read", USERS, partial(store.read_users, limit=100), wanted)
            lists = [_impression(user) for some in users for user in some]
            seconds = (lists[at : at + 400] for at in range(0, USERS, 400))
            yield from spent("for a logged list", USERS, impression_store.add, seconds)
            store.votes.add([Vote(n, f"item-{n}", now) for n in range(2000)])
            yield from spent(
                "for a worker's read of a count", 2000 * 50, store.votes.counts, [0] * 50
            )


def _impression(user: str) -> Impression:
    owner, items = stable_hash(user), [f"item-{n:07}" for n in range(10)]
    about = (
        with_user_shard(new_request_id(), owner),
        owner,
        "home",
        "20260301-020000-1049f6e",
        None,
        0,
    )
    return Impression(*about, [*PATHS], [500] * 10, items)


def ledger_bytes() -> Iterator[Cost]:
    tracemalloc.start()
    identity_log = IdentityLog(
        FeedEntry(n, *encode_identity_change(f"cookie-{n}", f"user-{n}")) for n in range(USERS)
    )
    yield (
        "a worker's bytes for each merge",
        tracemalloc.get_traced_memory()[0] / len(identity_log.changes_by_user),
    )
    tracemalloc.stop()


def edit_costs(items: int) -> Iterator[Cost]:
    """From taking in one edit until a request with a filter has its bitmaps again."""
    rng, brands = np.random.default_rng(0), IdMap.from_ids(map(str, range(100)))
    codes = rng.integers(100, size=items, dtype=np.int32)
    columns: dict[str, Any] = {
        "price": NumberColumn(rng.random(items)),
        "brand": LabelColumn("category", brands, np.arange(items + 1), codes),
    }
    table = AttributeTable(IdMap.from_ids(map(str, range(items))), columns)
    catalogue = Catalogue.from_snapshot(
        replace(ItemSnapshot.empty(), items=table, listed=np.ones(items, bool))
    )
    eligibility, rows = Eligibility(catalogue, CatalogueRules()), count()
    for how, carried in (("from scratch", False), ("as served", True)):
        seconds = []
        for _ in range(9):
            began, row = time.perf_counter(), next(rows)
            edit = StoredEdit().patch({"price": 0.1}, catalogue.shapes, create=False)
            edited = eligibility.catalogue.with_edits({str(row): edit})
            changed = np.array([row], np.int32)
            eligibility = (
                eligibility.with_catalogue(edited, changed)
                if carried
                else Eligibility(edited, eligibility.rules)
            )
            _ = eligibility.eligible(0) & eligibility.filter_mask(
                {"brand": "7", "price": {"$lt": 0.5}}
            )
            seconds.append(time.perf_counter() - began)
        yield f"a worker's ms for an edit among {items:,}, {how}", 1000 * statistics.median(seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("home", type=Path)
    parser.add_argument("--items", type=int, default=10_000_000)
    args = parser.parse_args()
    costs = [*version_bytes(args.home), *redis_costs(), *ledger_bytes(), *edit_costs(args.items)]
    print(text_table(("cost", "measured"), [(name, f"{value:,.1f}") for name, value in costs]))
