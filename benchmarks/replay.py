"""Train on all but the last tenth of a log, then replay that tenth as live traffic.

    python benchmarks/replay.py EVENTS --items FILE

Two sites serve the same version. Each basket is predicted on both, and then sent to one of them.
An item that is first sold after the cut is put in both catalogues just before its first sale.
`NEXTPICK_*` variables give the settings. The exit status is 1 unless live events raise NDCG@10
beyond noise and new items are recommended.
"""

import argparse
import csv
import json
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from nextpick.config.rules import Scenario
from nextpick.config.settings import Settings, load_settings
from nextpick.data.dataset import Dataset
from nextpick.data.events import NO_TYPE, to_iso
from nextpick.data.values import value_to_json
from nextpick.runtime.events import add_events
from nextpick.runtime.items import edit_items
from nextpick.runtime.runtime import Runtime
from nextpick.schemas.records import ItemEdit, NewEvent
from nextpick.schemas.requests import Query
from nextpick.storage.factory import open_store
from nextpick.users.event_meanings import EventMeanings
from nextpick.util.batching import run_one
from nextpick.util.console import text_table
from nextpick_training.common.metrics import K, build_hit_matrix, list_metrics
from nextpick_training.common.splits import TRAINING_SHARE
from nextpick_training.evaluation.intervals import BootstrapEstimates
from nextpick_training.ingest.dataset import read_dataset

DEAF, LIVE, RESERVING = "without live events", "with live events", "and new_share = 0.1"
HR, NDCG = f"hr@{K}", f"ndcg@{K}"


@dataclass
class Basket:
    user: str
    targets: set[str]
    lists: dict[str, list[str]]
    returning: bool
    """Whether its user has had an event since the cut."""


@dataclass
class Log:
    data: Dataset
    cut: int
    earlier_items: set[str] = field(init=False)

    def __post_init__(self) -> None:
        events = self.data.events
        self.earlier_items = set(self.data.items.ids.ids(events.items[events.times < self.cut]))

    def event(self, at: int) -> dict[str, Any]:
        events, one = self.data.events, slice(at, at + 1)
        kind, value = (events.extra_column(name, one).item() for name in ("types", "values"))
        return {
            "user": self.data.users.ids.id(events.users[at]),
            "item": self.data.items.ids.id(events.items[at]),
            "time": to_iso(events.times[at]),
            "type": None if kind == NO_TYPE else events.type_names[kind],
            "value": None if np.isnan(value) else value,
        }

    def attributes(self, item: str) -> dict[str, Any]:
        row, columns = self.data.items.ids.row(item), self.data.items.columns
        return {name: value_to_json(column.value(row)) for name, column in columns.items()}

    def later_baskets(self) -> Iterator[tuple[int, list[int]]]:
        """Each one's time, and the places of its events."""
        times, users = self.data.events.times, self.data.events.users
        later = np.flatnonzero(times >= self.cut)
        later = later[np.argsort(times[later], kind="stable")].tolist()
        for (time, _), places in groupby(later, lambda at: (int(times[at]), users[at])):
            yield time, list(places)


def train(log: Log, home: Path) -> None:
    events, items = home / "events.csv", home / "items.jsonl"
    with events.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(log.event(0)))
        writer.writeheader()
        writer.writerows(map(log.event, np.flatnonzero(log.data.events.times < log.cut).tolist()))
    lines = (json.dumps({"id": item, **log.attributes(item)}) for item in sorted(log.earlier_items))
    items.write_text("\n".join(lines))
    command = ["nextpick", "train", str(events), "--items", str(items), "--home", str(home)]
    subprocess.run([sys.executable, "-m", *command], check=True, stdout=sys.stderr)


def replay(log: Log, settings: Settings, home: Path) -> Iterator[Basket]:
    now, known, users = log.cut, set(log.earlier_items), set[str]()
    with ExitStack() as stack:

        def site(name: str) -> Runtime:
            scenarios = {RESERVING: Scenario(new_share=0.1)}
            own = {"home": home, "store": f"sqlite:///{home / name}", "scenarios": scenarios}
            moved = settings.model_copy(update=own)
            return Runtime(
                moved, stack.enter_context(closing(open_store(moved))), clock=lambda: now
            )

        deaf, live = site("deaf.sqlite"), site("live.sqlite")
        for now, places in log.later_baskets():  # noqa: B007 (the sites' clock reads it)
            events = [NewEvent(**log.event(at)) for at in places]
            if new := sorted({event.item for event in events} - known):
                known.update(new)
                edits = [ItemEdit(id=item, attributes=log.attributes(item)) for item in new]
                for each in (deaf, live):
                    edit_items(each, edits, replace=True)
            user = events[0].user
            if targets := wanted(log, places, live.state.meanings, settings):
                asked = {DEAF: (deaf, None), LIVE: (live, None), RESERVING: (live, RESERVING)}
                lists = {name: ask(*each, user) for name, each in asked.items()}
                yield Basket(user, targets, lists, user in users)
            users.add(user)
            run_one(add_events(live, events))
            live.sync()


def ask(site: Runtime, scenario: str | None, user: str) -> list[str]:
    answer = run_one(site.recommender.recommend(Query(user=user, scenario=scenario)))
    return [item.id for item in answer.items]


def wanted(log: Log, places: list[int], meanings: EventMeanings, settings: Settings) -> set[str]:
    """A basket's positives, less any that the site would hide as seen."""
    events, at = log.data.events, np.array(places)
    weighed = meanings.weigh(
        at, meanings.log_rule_indices(events, at), events.extra_column("values", at)
    )
    rows = events.items[at[weighed.weights > 0]]
    if settings.seen == "hide":
        rows = np.setdiff1d(rows, events.items[events.offsets[events.users[at[0]]] : at[0]])
    return set(log.data.items.ids.ids(rows))


def estimates(baskets: list[Basket]) -> BootstrapEstimates:
    """Averaged within each user first."""
    targets = [np.array(sorted(basket.targets)) for basket in baskets]
    _, users, counts = np.unique([b.user for b in baskets], return_inverse=True, return_counts=True)
    figures: dict[str, dict[str, Any]] = defaultdict(dict)
    for row in baskets[0].lists:
        hits = build_hit_matrix([np.array(basket.lists[row]) for basket in baskets], targets)
        for metric, values in list_metrics(hits, np.array(list(map(len, targets)))).items():
            figures[row][metric] = np.bincount(users, values) / counts
    return BootstrapEstimates([figures], seed=0)


def report(baskets: list[Basket], earlier: set[str]) -> bool:
    on_new = [replace(b, targets=new) for b in baskets if (new := b.targets - earlier)]
    if not on_new:
        sys.exit("No item is first sold after the cut.")
    whole, newer, rows, shown = estimates(baskets), estimates(on_new), [], {}
    for row in baskets[0].lists:
        shown[row] = [item for b in baskets for item in b.lists[row] if item not in earlier]
        means = (whole.mean(row, HR), whole.mean(row, NDCG), newer.mean(row, HR))
        share = f"{len(shown[row]) / (K * len(baskets)):.2%}"
        rows.append([row, *(f"{mean:.4f}" for mean in means), len(set(shown[row])), share])
    sold = set().union(*(basket.targets for basket in on_new))
    print(
        f"{len(baskets):,} baskets of {whole.user_count:,} users; {len(on_new):,} of the baskets hold"
    )
    print(f"one of the {len(sold):,} items that are first sold after the cut.\n")
    headings = ("", "HR@10", "NDCG@10", "HR@10 on new items", "new items shown", "their slots")
    print(text_table(headings, rows))
    raised = gain_is_sure("\nFor all users", whole)
    if later := [basket for basket in baskets if basket.returning]:
        gain_is_sure("After a user's first live event", estimates(later))
    return raised and bool(shown[LIVE])


def gain_is_sure(among: str, figures: BootstrapEstimates) -> bool:
    gain = figures.differences(LIVE, DEAF, [NDCG])[NDCG]
    low, high = gain["interval"]
    print(
        f"{among} ({figures.user_count:,} users), live events add {gain['difference']:+.4f} to an "
        f"NDCG@10 of {figures.mean(DEAF, NDCG):.4f} (95%: {low:+.4f} to {high:+.4f})."
    )
    return bool(low > 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("events", type=Path)
    parser.add_argument("--items", type=Path, required=True)
    args = parser.parse_args()
    data, _ = read_dataset([args.events], load_settings(items=args.items))
    if not data.events.has_times:
        sys.exit("A replay needs events with times.")
    log = Log(data, int(np.quantile(data.events.times, TRAINING_SHARE, method="higher")))
    with TemporaryDirectory() as home:
        train(log, Path(home))
        baskets = list(replay(log, load_settings(), Path(home)))
    sys.exit(not report(baskets, log.earlier_items))


if __name__ == "__main__":
    main()
