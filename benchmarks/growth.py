"""Measures whether an old site costs more than a young one that has the same traffic.

    python benchmarks/growth.py

It simulates one site up to the end of its first year, and another up to the end of its third. Each
is trained once, gets one more day of traffic, and is trained again. That second training, and the
start of a worker on its version, are measured in CPU time, so a busy machine matters little.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil

from nextpick.config.settings import Settings
from nextpick.data.events import DAY, now_micros
from nextpick.data.ids import stable_hash
from nextpick.registry.archive import EventArchive
from nextpick.registry.registry import Registry
from nextpick.runtime.runtime import open_runtime
from nextpick.runtime.warmup import warm_up
from nextpick.storage.base import IDENTITY_KEY_PREFIX, Event, FeedEntry, Store
from nextpick.storage.factory import open_store
from nextpick.util.console import text_table

TARGET_RATIO = 1.3
DAYS_IN_YEAR = 365
DAYS_IN_PART = 7
ITEMS = 2000
EVENTS_IN_VISIT = 4
PURCHASE_SHARE = 0.03
NEW_ACCOUNT_SHARE = 0.3
ERASURE_SHARE = 0.01
WORKER_STARTS = 3


class SimulatedSite:
    """Visits under new visitor IDs, each of which is then merged into a new or a known account."""

    def __init__(self, store: Store, visits_per_day: int) -> None:
        self._store = store
        self._visits_per_day = visits_per_day
        self._random = np.random.default_rng(0)
        self._account_count = 1
        self._visit_count = 0
        self.position = 0

    def live(self, start: int, days: int, is_past: bool) -> list[Event]:
        """Write a period's merges and erasures to the store, and return its events.

        Those of the past get their own times as positions, as they would have at the time.
        """
        events = []
        entries = []
        accounts = set()
        visit_count = days * self._visits_per_day
        for moment in np.linspace(start, start + days * DAY, visit_count, False, dtype=np.int64):
            self._visit_count += 1
            self.position = int(moment)
            account = self._choose_account()
            if self._random.random() < ERASURE_SHARE:
                entries.append(self._change(f"customer-{self._visit_count}", None))
            else:
                entries.append(self._change(f"visitor-{self._visit_count}", account))
                accounts.add(account)
                events += self._visit(account)
        self._store.set_attributes(dict.fromkeys(accounts))
        if is_past:
            self._store.restore_feed_entries(entries)
        else:
            self._store.write_feed_entries([entry._replace(position=0) for entry in entries])
        return events

    def _choose_account(self) -> str:
        """Choose a new account, or one of those that the last three months have brought."""
        if self._random.random() < NEW_ACCOUNT_SHARE:
            self._account_count += 1
            return f"account-{self._account_count}"
        active_count = min(self._account_count, int(90 * self._visits_per_day * NEW_ACCOUNT_SHARE))
        return f"account-{self._account_count - self._random.integers(active_count)}"

    def _change(self, user: str, into: str | None) -> FeedEntry:
        target = None if into is None else stable_hash(into)
        body = json.dumps([stable_hash(user), target, self.position, self.position])
        return FeedEntry(self.position, f"{IDENTITY_KEY_PREFIX}{self._visit_count:016x}", body)

    def _visit(self, account: str) -> list[Event]:
        first_item = int(ITEMS * self._random.random() ** 2)
        return [
            Event(
                account,
                f"{self._visit_count}-{step}",
                f"item-{(first_item + step) % ITEMS}",
                self.position + step,
                "purchase" if self._random.random() < PURCHASE_SHARE else "view",
            )
            for step in range(EVENTS_IN_VISIT)
        ]


def cpu_seconds_of(command: list[str], environment: dict[str, str]) -> float:
    """Run a command, and return the CPU time of it and its children."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure_site(folder: Path, years: int, arguments: argparse.Namespace) -> dict[str, float]:
    settings = Settings(home=folder / "home")
    items = folder / "items.csv"
    folder.mkdir()
    items.write_text("item,aisle\n" + "".join(f"item-{n},aisle{n // 50}\n" for n in range(ITEMS)))
    # The simulated site is smaller than the default minimum, which would keep all its events.
    environment = os.environ | {"NEXTPICK_EVENT_WINDOW_MIN_EVENTS": "1"}
    environment["NEXTPICK_EVENT_WINDOW_DAYS"] = str(arguments.window_days)
    environment["NEXTPICK_RANKER"] = str(arguments.ranker)
    train = [sys.executable, "-m", "nextpick", "train", "--home", str(settings.home)]
    train += ["--items", str(items), "--steps", str(arguments.steps), "--force"]

    yesterday = now_micros() - DAY
    with closing(open_store(settings)) as store:
        site = SimulatedSite(store, arguments.visits_per_day)
        archive = EventArchive(Registry.from_settings(settings).backend)
        for weeks_ago in range(years * DAYS_IN_YEAR // DAYS_IN_PART, 0, -1):
            events = site.live(
                yesterday - weeks_ago * DAYS_IN_PART * DAY, DAYS_IN_PART, is_past=True
            )
            archive.add(events, site.position, deferred_users=())
        cpu_seconds_of(train, environment | {"NEXTPICK_RANKER": "false"})
        store.add_events(site.live(yesterday, days=1, is_past=False))
    training_seconds = cpu_seconds_of(train, environment)

    start_worker = [sys.executable, __file__, "--worker-in", str(settings.home)]
    starts = [json.loads(subprocess.check_output(start_worker)) for _ in range(WORKER_STARTS)]
    shutil.rmtree(folder)
    medians = {name: float(np.median([start[name] for start in starts])) for name in starts[0]}
    return {"training, s": training_seconds, **medians}


def start_worker(home: Path) -> None:
    """Load the live version as a worker on a new machine does, and print what that has cost."""
    for checkpoint in home.glob("checkpoint-*"):
        checkpoint.unlink()
    imported = time.process_time()
    with open_runtime(Settings(home=home), serving=True) as runtime:
        loaded = time.process_time()
        warm_up(runtime.state)
        costs = {
            "a worker's memory, MB": psutil.Process().memory_info().rss / 1e6,
            "a worker's start-up, s": time.process_time(),
            "of which loading the version and the store, s": loaded - imported,
        }
    print(json.dumps(costs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--visits-per-day", type=int, default=10)
    parser.add_argument("--steps", type=int, default=10, help="for each model")
    parser.add_argument("--ranker", action="store_true", help="train the rankers too")
    parser.add_argument("--window-days", type=int, default=Settings().event_window_days)
    parser.add_argument("--worker-in", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker_in:
        start_worker(arguments.worker_in)
        return
    with tempfile.TemporaryDirectory() as folder:
        first, third = (measure_site(Path(folder, str(n)), n, arguments) for n in (1, 3))
    rows = [
        (name, f"{first[name]:.2f}", f"{third[name]:.2f}", f"{third[name] / first[name]:.2f}")
        for name in first
    ]
    print(text_table(("", "first year", "third year", f"ratio (target {TARGET_RATIO})"), rows))


if __name__ == "__main__":
    main()
