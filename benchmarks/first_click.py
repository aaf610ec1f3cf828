"""Measure the lists that a new visitor gets after their first clicks, on Online Retail.

    python benchmarks/first_click.py ONLINE_RETAIL_FOLDER [--minutes M | --steps N] [--home FOLDER]

A version learns from the orders before a cut. It is then asked with `recent`, both with its
pipeline for short histories and without it. The exit status is 1 if a target is missed.
"""

import argparse
import csv
from collections import Counter
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from similar import (
    FIRST_TEST_DAY,
    NDCG,
    Case,
    K,
    Lister,
    Task,
    add_budget_options,
    budget_flags,
    group_sales,
    read_rows,
    score,
    train,
)
from verdicts import Verdict, report_and_exit

from nextpick.recommender.recommender import Recommender
from nextpick.recommender.state import ServingState
from nextpick.registry.version import Version
from nextpick.schemas.requests import Query
from nextpick.util.batching import run_one
from nextpick.util.console import text_table
from nextpick_training.evaluation.intervals import BootstrapEstimates
from nextpick_training.report.text import format_interval, format_metric

CLICK_COUNTS = (1, 3, 5)
LIST_COUNT = 200
MAX_LIST_SHARE = 0.4
TEA_SET = "22139"


def make_lister(version: Version) -> Lister:
    """Make a function that asks `/recommend` of a version for an unknown user."""
    recommender = Recommender(ServingState.from_version(version))

    def list_items(recent: list[str]) -> list[str]:
        answer = run_one(recommender.recommend(Query(recent=recent, k=K)))
        return [item.id for item in answer.items]

    return list_items


def cut_orders(orders: list[list[str]], click_count: int) -> list[Case]:
    """Give so many random lines of each order that has more."""
    rng = np.random.default_rng(0)
    shuffled = [rng.permutation(items).tolist() for items in orders if len(items) > click_count]
    return [Case(items[:click_count], set(items[click_count:])) for items in shuffled]


def measure_accuracy(listers: dict[str, Lister], orders: list[list[str]]) -> list[Verdict]:
    """Print the NDCG after each number of clicks, and judge the pipeline's gain."""
    table = []
    verdicts = []
    for click_count in CLICK_COUNTS:
        cases = cut_orders(orders, click_count)
        scores = {name: score(lister, cases) for name, lister in listers.items()}
        estimates = BootstrapEstimates([{name: {NDCG: scores[name]} for name in scores}], seed=0)
        gain = estimates.differences("with", "without", [NDCG])[NDCG]
        means = [format_metric(values.mean()) for values in scores.values()]
        interval = format_interval(gain["interval"], sign="+")
        table.append((str(click_count), f"{len(cases):,}", *means, interval))
        target = f"{NDCG} with {click_count} given, no worse than without"
        verdicts.append(Verdict(target, f"{gain['difference']:+}", gain["difference"] >= 0))
    print(text_table(("Clicks", "Orders", *listers, "Gain, 95% over orders"), table), end="\n\n")
    return verdicts


def measure_variety(
    listers: dict[str, Lister], items: list[str], titles: dict[str, str]
) -> Verdict:
    """Print how often the most listed item is in one-click lists, and the list for a tea set."""
    clicked = np.random.default_rng(0).choice(items, LIST_COUNT, replace=False).tolist()
    shares = {}
    for name, lister in listers.items():
        counts = Counter(listed for item in clicked for listed in lister([item]))
        commonest, count = counts.most_common(1)[0]
        shares[name] = count / LIST_COUNT
        print(f"{name.capitalize()} the pipeline, {LIST_COUNT} lists hold {len(counts):,} items.")
        print(f"{titles.get(commonest, commonest)} is in {count} of them.")
        print(f"After {titles[TEA_SET]}:")
        print(*(f"  {titles.get(item, item)}" for item in lister([TEA_SET])), sep="\n", end="\n\n")
    target = f"no item in over {MAX_LIST_SHARE:.0%} of the lists"
    return Verdict(target, f"{shares['with']:.1%}", shares["with"] <= MAX_LIST_SHARE)


def main() -> None:
    """Run the command line that the module's docstring describes."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--home", type=Path, help="keep the version in this new folder")
    add_budget_options(parser)
    args = parser.parse_args()

    products = args.folder / "products.csv"
    with products.open(encoding="utf-8", newline="") as file:
        titles = {row["StockCode"]: row["Description"] for row in csv.DictReader(file)}
    rows = read_rows(args.folder / "invoices.csv.gz")
    training_rows = [row for row in rows if row["InvoiceDate"] < FIRST_TEST_DAY]
    test_rows = [row for row in rows if row["InvoiceDate"] >= FIRST_TEST_DAY]
    sold_items = sorted({item for _, items in group_sales(training_rows) for item in items})
    test_orders = [items for _, items in group_sales(test_rows)]

    with TemporaryDirectory() as temporary:
        customers_rows = [row for row in training_rows if row["CustomerID"]]
        task = Task(customers_rows, ["--items", str(products)], cases=[])
        version = train(task, args.home or Path(temporary), budget_flags(args))
        listers = {
            "with": make_lister(version),
            "without": make_lister(replace(version, short_history_pipeline=None)),
        }
        verdicts = [measure_variety(listers, sold_items, titles)]
        verdicts += measure_accuracy(listers, test_orders)
    report_and_exit(verdicts)


if __name__ == "__main__":
    main()
