"""Measure Recall@10 on each user's last basket, with seen items allowed.

    python benchmarks/baskets.py BASKETS [--second-last] [--minutes M | --steps N] [--home FOLDER]

The file has the columns `user_id`, `basket_no` and `item_id`. `nextpick train` learns from all but
each user's last basket, with basket n dated n days after a fixed day. Each user's list is then
scored against that basket. The exit status is 1 if the target is missed.
"""

import argparse
import csv
import gzip
import os
import subprocess
import sys
from collections import Counter, defaultdict
from datetime import date, timedelta
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from verdicts import Verdict, report_and_exit

import nextpick
from nextpick.data.arrays import Array
from nextpick.registry.registry import Registry
from nextpick.util.console import text_table
from nextpick_training.common.metrics import K

MIN_RECALL = 0.170
FIRST_DAY = date(2000, 1, 1)
NORMAL_95_QUANTILE = 1.96

Baskets = dict[str, list[list[str]]]
"""Each user's baskets of item IDs, oldest first."""
Lists = dict[str, list[str]]


def read_baskets(path: Path) -> Baskets:
    """Read a CSV file, which may be compressed."""
    numbered: defaultdict[str, defaultdict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
    with gzip.open(path, "rt") if path.suffix == ".gz" else path.open() as file:
        for row in csv.DictReader(file):
            numbered[row["user_id"]][int(row["basket_no"])].append(row["item_id"])
    return {user: [own[number] for number in sorted(own)] for user, own in numbered.items()}


def without_last(baskets: Baskets) -> Baskets:
    """Drop each user's last basket, and the users who have no other."""
    return {user: own[:-1] for user, own in baskets.items() if len(own) > 1}


def format_events(baskets: Baskets) -> list[list[str]]:
    """Return the rows of an events file, with its header."""
    rows = [["user", "item", "date"]]
    for user, own in baskets.items():
        for number, basket in enumerate(own):
            day = (FIRST_DAY + timedelta(days=number)).isoformat()
            rows += [[user, item, day] for item in basket]
    return rows


def train_unless_trained(baskets: Baskets, home: Path, budget: list[str]) -> None:
    """Run `nextpick train` for a site that allows seen items, unless the home has that version."""
    rows = format_events(baskets)
    events_file = home / "events.csv"
    if Registry(str(home / "models")).live_version() is not None:
        lines = events_file.read_text().splitlines() if events_file.exists() else []
        if list(csv.reader(lines)) != rows:
            sys.exit(f"The version in {home} was trained on other baskets. Use another --home.")
        return
    home.mkdir(parents=True, exist_ok=True)
    with events_file.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    command = [sys.executable, "-m", "nextpick", "train", str(events_file), "--home", str(home)]
    variables = os.environ | {"NEXTPICK_SEEN": "allow"}
    subprocess.run([*command, *budget], check=True, stdout=sys.stderr, env=variables)


def served_lists(home: Path, baskets: Baskets) -> Lists:
    """Ask the live version for each user's list."""
    with nextpick.load(home=home) as model:
        return {
            user: [item.id for item in model.recommend(user, k=K, seen="allow").items]
            for user in baskets
        }


def own_favourites(baskets: Baskets) -> Lists:
    """List each user's most frequent items, and fill up with the site's."""
    counts = {user: Counter(chain.from_iterable(own)) for user, own in baskets.items()}
    site_counts = Counter(item for own in counts.values() for item in own.elements())
    popular = [item for item, _ in site_counts.most_common(K)]
    lists = {}
    for user, own in counts.items():
        favourites = sorted(own, key=lambda item: (-own[item], -site_counts[item]))
        lists[user] = list(dict.fromkeys(favourites + popular))[:K]
    return lists


def recalls(lists: Lists, baskets: Baskets) -> Array:
    """Return [users]: the share of each user's last basket that their list holds."""
    targets = {user: set(baskets[user][-1]) for user in lists}
    return np.array([len(own & set(lists[user])) / len(own) for user, own in targets.items()])


def format_row(name: str, values: Array) -> tuple[str, str, str]:
    """Return a mean over users with its 95% interval."""
    mean = values.mean()
    margin = NORMAL_95_QUANTILE * values.std() / np.sqrt(len(values))
    return name, f"{mean:.4f}", f"{mean - margin:.4f} to {mean + margin:.4f}"


def main() -> None:
    """Run the command line that the module's docstring describes."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("baskets", type=Path)
    parser.add_argument(
        "--second-last", action="store_true", help="drop the last baskets first, to try out ideas"
    )
    budget = parser.add_mutually_exclusive_group()
    budget.add_argument("--minutes", type=float, help="train for this long")
    budget.add_argument("--steps", type=int, help="train each model for this many steps")
    parser.add_argument("--home", type=Path, help="keep the version here, or reuse the one here")
    args = parser.parse_args()
    limits = {"--minutes": args.minutes, "--steps": args.steps}
    budget_flags = [f"{flag}={value}" for flag, value in limits.items() if value is not None]

    baskets = read_baskets(args.baskets)
    if args.second_last:
        baskets = without_last(baskets)
    training = without_last(baskets)
    with TemporaryDirectory() as temporary_home:
        home = args.home or Path(temporary_home)
        train_unless_trained(training, home, budget_flags)
        served = recalls(served_lists(home, training), baskets)

    favourites = recalls(own_favourites(training), baskets)
    rows = [format_row("nextpick", served), format_row("own favourites", favourites)]
    print(text_table((f"{len(served):,} users", f"Recall@{K}", "95% interval"), rows), end="\n\n")
    if not args.second_last:
        is_met = round(served.mean(), 3) >= MIN_RECALL
        report_and_exit(
            [Verdict(f"Recall@{K} of {MIN_RECALL:.3f}", f"{served.mean():.4f}", is_met)]
        )


if __name__ == "__main__":
    main()
