"""Measure what a request's country adds for Online Retail's customers outside the UK.

    python benchmarks/countries.py INVOICES --home FOLDER [FLAGS OF TRAIN]

A version learns from the sales before a cut in time, with `--context-col Country`, unless FOLDER
has one. Each later order from abroad is then predicted twice: with its country, and without.
"""

import argparse
import csv
import gzip
import subprocess
import sys
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import numpy as np

from nextpick.catalogue.mask import ItemMask
from nextpick.config.rules import SiteRules
from nextpick.data.arrays import Rows
from nextpick.data.dataset import Dataset
from nextpick.data.events import EventLog, to_iso, to_micros
from nextpick.data.segments import NO_SEGMENTS, context_pairs
from nextpick.registry.registry import Registry
from nextpick.registry.version import Version
from nextpick.settings_loader import load_settings
from nextpick.util.console import text_table
from nextpick_training.common.metrics import K, mean_ndcg
from nextpick_training.common.splits import HeldOutCase, temporal_split
from nextpick_training.evaluation.later_items import state_with_later_items
from nextpick_training.evaluation.scorer import CaseRequest, VersionScorer
from nextpick_training.report.text import format_metric

COUNTRY = "Country"
UK = context_pairs({COUNTRY: "United Kingdom"})
GERMANY = context_pairs({COUNTRY: "Germany"})


class ScorerWithoutContext(VersionScorer):
    """Leaves the context out of each request. The events that it replays keep theirs."""

    def _build_request(self, case: HeldOutCase, among: ItemMask | None = None) -> CaseRequest:
        request = super()._build_request(case, among)
        return request.with_context(replace(request.user_history.context, segments=NO_SEGMENTS))


def read_sales(path: Path) -> Dataset:
    """Return the invoice lines that name a customer and are no returns, with their countries."""
    with gzip.open(path, "rt") if path.suffix == ".gz" else path.open() as file:
        rows = [r for r in csv.DictReader(file) if r["CustomerID"] and int(r["Quantity"]) > 0]
    user_ids, users = np.unique([row["CustomerID"] for row in rows], return_inverse=True)
    item_ids, items = np.unique([row["StockCode"] for row in rows], return_inverse=True)
    countries, codes = np.unique([row[COUNTRY] for row in rows], return_inverse=True)
    times = np.array([to_micros(datetime.fromisoformat(row["InvoiceDate"])) for row in rows])
    contexts = tuple(context_pairs({COUNTRY: country}) for country in countries.tolist())
    extras = {"contexts": codes.astype(np.int32)}
    log = EventLog.from_rows(users, items, times, extras, contexts=contexts)
    return Dataset.build(user_ids.tolist(), item_ids.tolist(), log)


def train(data: Dataset, home: Path, flags: list[str]) -> None:
    """Export the events with their countries, and run `nextpick train` on them."""
    log = data.events
    users = data.users.ids.ids(log.users)
    items = data.items.ids.ids(log.items)
    countries = [log.contexts[code][0][1] for code in log.extras["contexts"]]
    home.mkdir(parents=True, exist_ok=True)
    events_file = home / "events.csv"
    with events_file.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(("user", "item", "time", COUNTRY))
        writer.writerows(zip(users, items, map(to_iso, log.times), countries, strict=True))
    arguments = ["train", str(events_file), "--home", str(home), "--context-col", COUNTRY, *flags]
    subprocess.run([sys.executable, "-m", "nextpick", *arguments], check=True, stdout=sys.stderr)


def mean_overlap(lists: list[Rows], items: Rows) -> float:
    """Return how many of these items a list has, on average."""
    return float(np.mean([np.isin(listed, items).sum() for listed in lists]))


def main() -> None:
    """Run the command line that the module's docstring describes."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("invoices", type=Path)
    parser.add_argument("--home", type=Path, required=True)
    args, training_flags = parser.parse_known_args()

    data = read_sales(args.invoices)
    log = data.events
    split = temporal_split(log).with_timeline(data, SiteRules())
    settings = load_settings(home=args.home)
    registry = Registry.from_settings(settings)
    if registry.live_version() is None:
        train(data.filter_events(split.is_training), args.home, training_flags)
    version = Version.open(registry.verified_folder(registry.require_live_version()))
    if not version.segments.bits(GERMANY) or version.data.events.times.max() > split.cut_time(log):
        sys.exit(f"The version in {args.home} was trained on other events. Use another --home.")
    state = state_with_later_items(version, settings, data.item_snapshot)

    is_abroad = log.extras["contexts"] != log.contexts.index(UK)
    is_german = log.extras["contexts"] == log.contexts.index(GERMANY)
    orders = [case for case in split.sample_cases(log, settings.seen, 0) if is_abroad[case.start]]
    first_orders = [case for case in orders if log.positions[case.start] == 0]
    german_first_orders = [case for case in first_orders if is_german[case.start]]
    german_sales = np.bincount(log.items[is_german & split.is_training])
    best_sellers = np.argsort(-german_sales, kind="stable")[:K].astype(np.int32)

    table = []
    for name, scorer_type in (("with", VersionScorer), ("without", ScorerWithoutContext)):
        scorer = scorer_type(state, data, split, settings.seen)
        scores = [mean_ndcg(scorer.recommend(cases, K), cases) for cases in (orders, first_orders)]
        overlap = mean_overlap(scorer.recommend(german_first_orders, K), best_sellers)
        table.append((name, *map(format_metric, scores), f"{overlap:.1f}"))
    columns = (
        "country",
        f"NDCG@10, {len(orders)} orders",
        f"{len(first_orders)} first orders",
        f"Germany's best sellers, {len(german_first_orders)} strangers",
    )
    print(text_table(columns, table))


if __name__ == "__main__":
    main()
