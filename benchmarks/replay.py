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
from nextpick.config.settings import Settings
from nextpick.data.dataset import Dataset
from nextpick.data.events import NO_TYPE, to_iso
from nextpick.data.values import value_to_json
from nextpick.runtime.events import add_events
from nextpick.runtime.items import edit_items
from nextpick.runtime.runtime import Runtime
from nextpick.schemas.records import ItemEdit, NewEvent
from nextpick.schemas.requests import Query
from nextpick.settings_loader import load_settings
from nextpick.storage.factory import open_store
from nextpick.users.event_meanings import EventMeanings
from nextpick.util.batching import run_one
from nextpick.util.console import text_table
from nextpick_training.common.metrics import K, build_hit_matrix, list_metrics
from nextpick_training.common.splits import TRAINING_SHARE
from nextpick_training.evaluation.intervals import BootstrapEstimates
from nextpick_training.ingest.dataset import read_dataset
from nextpick_training.ingest.sources import choose_input_sources

# The rows of the printed table.
WITHOUT_EVENTS = "without live events"
WITH_EVENTS = "with live events"
WITH_NEW_ITEM_SLOTS = "and new_share = 0.1"
"""This is also the name of the scenario that reserves slots for new items."""

HR = f"hr@{K}"
NDCG = f"ndcg@{K}"
COLUMNS = ("", "HR@10", "NDCG@10", "HR@10 on new items", "new items shown", "their slots")


@dataclass
class Basket:
    """The items that a user chose at one moment, and the lists that were served just before."""

    user: str
    targets: set[str]
    lists: dict[str, list[str]]
    """The list for each row of the table."""
    is_returning: bool
    """Whether its user has had an event since the cut."""


@dataclass
class SplitLog:
    """A dataset, and the time that cuts it into a part to train on and a part to replay."""

    data: Dataset
    cut: int
    earlier_items: set[str] = field(init=False)
    """The IDs of the items with an event before the cut."""

    def __post_init__(self) -> None:
        events = self.data.events
        self.earlier_items = set(self.data.items.ids.ids(events.items[events.times < self.cut]))

    def event(self, index: int) -> dict[str, Any]:
        """Return one event's fields as the API takes them."""
        events = self.data.events
        only_this = slice(index, index + 1)
        type_code = events.extra_column("types", only_this).item()
        value = events.extra_column("values", only_this).item()
        return {
            "user": self.data.users.ids.id(events.users[index]),
            "item": self.data.items.ids.id(events.items[index]),
            "time": to_iso(events.times[index]),
            "type": None if type_code == NO_TYPE else events.type_names[type_code],
            "value": None if np.isnan(value) else value,
        }

    def attributes(self, item: str) -> dict[str, Any]:
        """Return one item's attributes as JSON values."""
        items = self.data.items
        row = items.ids.row(item)
        return {name: value_to_json(column.value(row)) for name, column in items.columns.items()}

    def later_baskets(self) -> Iterator[tuple[int, list[int]]]:
        """Yield the time and the event indices of each basket from the cut on, oldest first."""
        times = self.data.events.times
        users = self.data.events.users
        later = np.flatnonzero(times >= self.cut)
        later = later[np.argsort(times[later], kind="stable")].tolist()
        baskets = groupby(later, key=lambda index: (int(times[index]), users[index]))
        for (time, _), indices in baskets:
            yield time, list(indices)


def train(log: SplitLog, home: Path) -> None:
    """Export the events and items from before the cut, and run `nextpick train` on them."""
    events_file = home / "events.csv"
    earlier_events = np.flatnonzero(log.data.events.times < log.cut).tolist()
    with events_file.open("w", newline="") as file:
        writer = csv.DictWriter(file, fieldnames=list(log.event(0)))
        writer.writeheader()
        writer.writerows(map(log.event, earlier_events))

    items_file = home / "items.jsonl"
    lines = (json.dumps({"id": item, **log.attributes(item)}) for item in sorted(log.earlier_items))
    items_file.write_text("\n".join(lines))

    arguments = ["train", str(events_file), "--items", str(items_file), "--home", str(home)]
    subprocess.run([sys.executable, "-m", "nextpick", *arguments], check=True, stdout=sys.stderr)


def replay(log: SplitLog, settings: Settings, home: Path) -> Iterator[Basket]:
    """Predict each basket after the cut on both sites, and then send it to the live one."""
    now = log.cut
    known_items = set(log.earlier_items)
    returning_users = set[str]()
    with ExitStack() as stack:

        def open_site(store_file: str) -> Runtime:
            overrides = {
                "home": home,
                "store": f"sqlite:///{home / store_file}",
                "scenarios": {WITH_NEW_ITEM_SLOTS: Scenario(new_share=0.1)},
            }
            site_settings = settings.model_copy(update=overrides)
            store = stack.enter_context(closing(open_store(site_settings)))
            return Runtime(site_settings, store, clock=lambda: now)

        static_site = open_site("static.sqlite")
        live_site = open_site("live.sqlite")
        for time, indices in log.later_baskets():
            now = time  # Both sites' clocks read this.
            events = [NewEvent(**log.event(index)) for index in indices]
            new_items = sorted({event.item for event in events} - known_items)
            if new_items:
                known_items.update(new_items)
                edits = [ItemEdit(id=item, attributes=log.attributes(item)) for item in new_items]
                edit_items(static_site, edits, replace=True)
                edit_items(live_site, edits, replace=True)

            user = events[0].user
            targets = find_targets(log, indices, live_site.state.meanings, settings)
            if targets:
                lists = {
                    WITHOUT_EVENTS: recommend(static_site, user),
                    WITH_EVENTS: recommend(live_site, user),
                    WITH_NEW_ITEM_SLOTS: recommend(live_site, user, scenario=WITH_NEW_ITEM_SLOTS),
                }
                yield Basket(user, targets, lists, is_returning=user in returning_users)

            returning_users.add(user)
            run_one(add_events(live_site, events))
            live_site.sync()


def recommend(site: Runtime, user: str, scenario: str | None = None) -> list[str]:
    """Return the IDs of the items that a site recommends to a user."""
    response = run_one(site.recommender.recommend(Query(user=user, scenario=scenario)))
    return [item.id for item in response.items]


def find_targets(
    log: SplitLog, event_indices: list[int], meanings: EventMeanings, settings: Settings
) -> set[str]:
    """Return the items of a basket's positive events, less any that the site would hide as seen."""
    events = log.data.events
    indices = np.array(event_indices)
    rule_indices = meanings.log_rule_indices(events, indices)
    weighed = meanings.weigh(indices, rule_indices, events.extra_column("values", indices))
    rows = events.items[indices[weighed.weights > 0]]
    if settings.seen == "hide":
        basket_start = indices[0]
        history_start = events.offsets[events.users[basket_start]]
        rows = np.setdiff1d(rows, events.items[history_start:basket_start])
    return set(log.data.items.ids.ids(rows))


def estimate_metrics(baskets: list[Basket]) -> BootstrapEstimates:
    """Score each row's lists, averaging over each user's baskets and then over the users."""
    targets = [np.array(sorted(basket.targets)) for basket in baskets]
    target_counts = np.array([len(basket.targets) for basket in baskets])
    users = [basket.user for basket in baskets]
    _, user_of_basket, basket_counts = np.unique(users, return_inverse=True, return_counts=True)
    user_metrics: dict[str, dict[str, Any]] = defaultdict(dict)
    for row in baskets[0].lists:
        hits = build_hit_matrix([np.array(basket.lists[row]) for basket in baskets], targets)
        for metric, values in list_metrics(hits, target_counts).items():
            user_metrics[row][metric] = np.bincount(user_of_basket, values) / basket_counts
    return BootstrapEstimates([user_metrics], seed=0)


def print_report(baskets: list[Basket], earlier_items: set[str]) -> bool:
    """Print the results, and return whether live events helped and new items were shown."""
    new_item_baskets = [
        replace(basket, targets=basket.targets - earlier_items)
        for basket in baskets
        if basket.targets - earlier_items
    ]
    if not new_item_baskets:
        sys.exit("No item is first sold after the cut.")
    overall = estimate_metrics(baskets)
    on_new_items = estimate_metrics(new_item_baskets)

    table = []
    new_items_shown = {}
    for row in baskets[0].lists:
        listed = [item for basket in baskets for item in basket.lists[row]]
        shown = [item for item in listed if item not in earlier_items]
        new_items_shown[row] = shown
        means = (overall.mean(row, HR), overall.mean(row, NDCG), on_new_items.mean(row, HR))
        slot_share = len(shown) / (K * len(baskets))
        table.append(
            [row, *(f"{mean:.4f}" for mean in means), len(set(shown)), f"{slot_share:.2%}"]
        )

    new_items_sold = {item for basket in new_item_baskets for item in basket.targets}
    print(
        f"{len(baskets):,} baskets of {overall.user_count:,} users; "
        f"{len(new_item_baskets):,} of the baskets hold\n"
        f"one of the {len(new_items_sold):,} items that are first sold after the cut.\n"
    )
    print(text_table(COLUMNS, table))
    gain_is_significant = print_gain("\nFor all users", overall)
    returning_baskets = [basket for basket in baskets if basket.is_returning]
    if returning_baskets:
        print_gain("After a user's first live event", estimate_metrics(returning_baskets))
    return gain_is_significant and bool(new_items_shown[WITH_EVENTS])


def print_gain(heading: str, estimates: BootstrapEstimates) -> bool:
    """Print what live events add to NDCG, and return whether that is more than noise."""
    gain = estimates.differences(WITH_EVENTS, WITHOUT_EVENTS, [NDCG])[NDCG]
    low, high = gain["interval"]
    baseline = estimates.mean(WITHOUT_EVENTS, NDCG)
    print(
        f"{heading} ({estimates.user_count:,} users), live events add {gain['difference']:+.4f} "
        f"to an NDCG@10 of {baseline:.4f} (95%: {low:+.4f} to {high:+.4f})."
    )
    return bool(low > 0)


def main() -> None:
    """Run the command line that the module's docstring describes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("events", type=Path)
    parser.add_argument("--items", type=Path, required=True)
    args = parser.parse_args()
    # A guest has only one order, so there is no later one to predict.
    settings = load_settings(items=args.items, guests=False)
    data, _ = read_dataset(choose_input_sources([args.events], settings), settings)
    if not data.events.has_times:
        sys.exit("A replay needs events with times.")

    cut = int(np.quantile(data.events.times, TRAINING_SHARE, method="higher"))
    log = SplitLog(data, cut)
    with TemporaryDirectory() as home:
        train(log, Path(home))
        baskets = list(replay(log, load_settings(), Path(home)))
    targets_met = print_report(baskets, log.earlier_items)
    sys.exit(0 if targets_met else 1)


if __name__ == "__main__":
    main()
