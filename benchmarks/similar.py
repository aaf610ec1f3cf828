"""Measure one relation of `/similar` on a real shop's log, and set it beside its target.

    python benchmarks/similar.py together ONLINE_RETAIL_FOLDER [flags]
    python benchmarks/similar.py alike REES46_FOLDER [flags]

A version learns from the events before a cut. Some items of each later order or visit are then
given, and the list is scored by its NDCG@10 on the others. With --validation, the test period is
left out and the period before it is predicted. The exit status is 1 if a target is missed.
"""

import argparse
import csv
import gzip
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from verdicts import Verdict, report_and_exit

from nextpick.data.arrays import Array
from nextpick.recommender.recommender import Recommender
from nextpick.recommender.state import ServingState
from nextpick.registry.registry import Registry
from nextpick.registry.version import Version
from nextpick.schemas.requests import SimilarQuery
from nextpick.util.batching import run_one
from nextpick.util.console import text_table
from nextpick_training.evaluation.intervals import BootstrapEstimates
from nextpick_training.report.text import format_interval, format_metric

K = 10
NDCG = f"ndcg@{K}"

FIRST_TEST_DAY = "2011-11-20"
FIRST_VALIDATION_DAY = "2011-11-01"
TEST_ORDER_LINES = range(3, 31)
GIVEN_LINES = 2
TARGET_RATIO = 1.10

RIVAL_MAX_LINES = 100
RIVAL_HALF_LIFE = timedelta(days=30)

TEST_SECONDS = 12 * 3600
MAX_VISITS = 4000

Row = dict[str, str]
Lister = Callable[[list[str]], list[str]]
"""Takes the given items, and returns a list."""


class Case(NamedTuple):
    """One later order or visit."""

    given: list[str]
    targets: set[str]


@dataclass(frozen=True)
class Task:
    """The rows of an event file to train on, further flags for `train`, and the cases."""

    training_rows: list[Row]
    flags: list[str]
    cases: list[Case]


def read_rows(path: Path) -> list[Row]:
    with gzip.open(path, "rt", encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def group_sales(rows: list[Row]) -> list[tuple[datetime, list[str]]]:
    """Return the time and the distinct items of each invoice, guests' included, without returns."""
    times = {}
    items: defaultdict[str, set[str]] = defaultdict(set)
    for row in rows:
        if int(row["Quantity"]) > 0:
            times.setdefault(row["InvoiceNo"], row["InvoiceDate"])
            items[row["InvoiceNo"]].add(row["StockCode"])
    return [(datetime.fromisoformat(times[number]), sorted(items[number])) for number in items]


def build_together_task(folder: Path, is_validation: bool) -> Task:
    """Give two random lines of each later order that has a usual size."""
    rows = read_rows(folder / "invoices.csv.gz")
    cut = FIRST_TEST_DAY
    if is_validation:
        rows = [row for row in rows if row["InvoiceDate"] < cut]
        cut = FIRST_VALIDATION_DAY
    rng = np.random.default_rng(0)
    cases = []
    for _, items in group_sales([row for row in rows if row["InvoiceDate"] >= cut]):
        if len(items) in TEST_ORDER_LINES:
            rng.shuffle(items)
            cases.append(Case(items[:GIVEN_LINES], set(items[GIVEN_LINES:])))
    flags = ["--items", str(folder / "products.csv"), "--session-col", "InvoiceNo"]
    return Task([row for row in rows if row["InvoiceDate"] < cut], flags, cases)


def build_alike_task(folder: Path, is_validation: bool) -> Task:
    """Give the first item of each of a sample of the visits that begin after the cut."""
    rows = sorted(read_rows(folder / "events.csv.gz"), key=lambda row: int(row["timestamp"]))
    cut = int(rows[-1]["timestamp"]) - TEST_SECONDS
    if is_validation:
        rows = [row for row in rows if int(row["timestamp"]) <= cut]
        cut -= TEST_SECONDS
    training_rows = [row for row in rows if int(row["timestamp"]) <= cut]
    earlier_visits = {row["session_id"] for row in training_rows}
    visits: defaultdict[str, list[str]] = defaultdict(list)
    for row in rows:
        if row["session_id"] not in earlier_visits:
            visits[row["session_id"]].append(row["item_id"])
    cases = [Case(items[:1], set(items) - {items[0]}) for items in visits.values()]
    cases = [case for case in cases if case.targets]
    sample = np.random.default_rng(0).permutation(len(cases))[:MAX_VISITS]
    flags = ["--items", str(folder / "items.csv.gz")]
    return Task(training_rows, flags, [cases[index] for index in sample])


class PairCounting:
    """The rival, which shares no code with nextpick.

    An item's score is the sum, over the given items, of the pair's count over the square root of
    the given item's count and the fourth root of its own. Orders fade with their age.
    """

    def __init__(self, rows: list[Row]) -> None:
        orders = [order for order in group_sales(rows) if len(order[1]) <= RIVAL_MAX_LINES]
        end = max(time for time, _ in orders)
        self._ids = sorted({item for _, items in orders for item in items})
        self._numbers = {item: number for number, item in enumerate(self._ids)}
        # The diagonal holds each item's own count.
        self._pair_counts = np.zeros((len(self._ids), len(self._ids)))
        for time, items in orders:
            numbers = [self._numbers[item] for item in items]
            self._pair_counts[np.ix_(numbers, numbers)] += 0.5 ** ((end - time) / RIVAL_HALF_LIFE)

    def __call__(self, given: list[str]) -> list[str]:
        counts = self._pair_counts.diagonal()
        known = [self._numbers[item] for item in given if item in self._numbers]
        scores = np.zeros(len(counts))
        for number in known:
            scores += self._pair_counts[number] / (counts[number] ** 0.5 * counts**0.25)
        scores[known] = -np.inf
        # Items that no pair has counted follow in order of popularity.
        return [self._ids[number] for number in np.lexsort((-counts, -scores))[:K]]


def export_events(task: Task, home: Path) -> Path:
    home.mkdir(parents=True, exist_ok=True)
    path = home / "events.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(task.training_rows[0]))
        writer.writeheader()
        writer.writerows(task.training_rows)
    return path


def add_budget_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that limit training."""
    budget = parser.add_mutually_exclusive_group()
    budget.add_argument("--minutes", type=float, help="train for this long")
    budget.add_argument("--steps", type=int, help="train each model for this many steps")


def budget_flags(args: argparse.Namespace) -> list[str]:
    """Return those options as flags of `nextpick train`."""
    limits = {"minutes": args.minutes, "steps": args.steps}
    return [f"--{name}={limit}" for name, limit in limits.items() if limit is not None]


def train(task: Task, home: Path, flags: list[str]) -> Version:
    """Run `nextpick train` in a new home, and open its version."""
    arguments = [str(export_events(task, home)), "--home", str(home), *task.flags, *flags]
    command = [sys.executable, "-m", "nextpick", "train", *arguments]
    subprocess.run(command, check=True, stdout=sys.stderr)
    registry = Registry(str(home / "models"))
    return Version.open(registry.verified_folder(registry.require_live_version()))


def make_lister(version: Version, **parameters: Any) -> Lister:
    """Make a function that asks `/similar` of a version, with these further parameters."""
    recommender = Recommender(ServingState.from_version(version))

    def list_items(given: list[str]) -> list[str]:
        answer = run_one(recommender.similar(SimilarQuery(item=given, k=K, **parameters)))
        return [item.id for item in answer.items]

    return list_items


def without_tuning(version: Version) -> Version:
    """Return the version with only the fixed blend, as one from release 0.1.0 has."""
    paths = {
        name: path for name, path in version.paths.items() if not path.uses.is_only_for_similar
    }
    return replace(version, paths=paths, similar_pipelines={})


def score(lister: Lister, cases: list[Case]) -> Array:
    """Return each case's NDCG."""
    discounts = 1 / np.log2(np.arange(K) + 2)
    scores = []
    for given, targets in cases:
        hit_ranks = [rank for rank, item in enumerate(lister(given)) if item in targets]
        scores.append(discounts[hit_ranks].sum() / discounts[: len(targets)].sum())
    return np.array(scores)


def measure(relation: str, task: Task, version: Version) -> list[Verdict]:
    """Print each row's mean over the cases, and judge the relation's lead over its rivals."""
    listers = {
        relation: make_lister(version, relation=relation),
        "default": make_lister(version),
        "fixed blend": make_lister(without_tuning(version)),
        "content": make_lister(version, paths=["content"]),
        "ibcf": make_lister(version, paths=["ibcf"]),
    }
    if relation == "together":
        listers["pair counting"] = PairCounting(task.training_rows)
    scores = {row: score(lister, task.cases) for row, lister in listers.items()}
    estimates = BootstrapEstimates([{row: {NDCG: scores[row]} for row in scores}], seed=0)
    leads = {row: estimates.differences(relation, row, [NDCG])[NDCG] for row in scores}
    table = [
        (
            row,
            format_metric(scores[row].mean()),
            format_interval(estimates.interval(row, NDCG)),
            format_interval(leads[row]["interval"], sign="+"),
        )
        for row in scores
    ]
    print(f"{len(task.cases):,} cases")
    print(text_table(("", f"NDCG@{K}", "95% over cases", f"Lead of {relation}"), table), end="\n\n")

    if relation == "together":
        ratio = scores[relation].mean() / scores["pair counting"].mean()
        target = f"{TARGET_RATIO:.2f} times pair counting"
        return [Verdict(target, f"{ratio:.3f}", ratio >= TARGET_RATIO)]
    verdicts = []
    for rival in ("fixed blend", "content", "ibcf"):
        lead = leads[rival]
        is_met = lead["difference"] > 0 and not lead["within_noise"]
        verdicts.append(Verdict(f"above {rival}, beyond noise", f"{lead['difference']:+}", is_met))
    return verdicts


TASK_BUILDERS = {"together": build_together_task, "alike": build_alike_task}


def main() -> None:
    """Run the command line that the module's docstring describes."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("relation", choices=TASK_BUILDERS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--validation", action="store_true", help="leave the test period out")
    add_budget_options(parser)
    args = parser.parse_args()

    task = TASK_BUILDERS[args.relation](args.folder, args.validation)
    with TemporaryDirectory() as home:
        verdicts = measure(args.relation, task, train(task, Path(home), budget_flags(args)))
    report_and_exit(verdicts)


if __name__ == "__main__":
    main()
