"""Measure MRR@20 on the split that comes with Serenade's example set.

    python benchmarks/serenade.py EVENTS [--without-valid] [--minutes M | --steps N] [--home FOLDER]

A version learns from the sessions outside `test`. Each click of a test session, after its first,
is predicted from the earlier ones, which are sent as `recent` with `seen=allow`. No live events are
sent. The exit status is 1 if the target is missed.
"""

import argparse
import csv
import gzip
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from moving_sites import train
from verdicts import Verdict, report_and_exit

import nextpick
from nextpick.data.arrays import Array
from nextpick.data.dataset import Dataset
from nextpick.data.events import SECOND, EventLog
from nextpick.registry.layout import VersionLayout
from nextpick.registry.registry import Registry

DEPTH = 20
MIN_MRR = 0.398


def read_parts(path: Path, parts: set[str]) -> Dataset:
    """Return the clicks whose `split` is one of these, with each session as a user."""
    with gzip.open(path, "rt") if path.suffix == ".gz" else path.open() as file:
        rows = [row for row in csv.DictReader(file) if row["split"] in parts]
    user_ids, users = np.unique([row["session_id"] for row in rows], return_inverse=True)
    item_ids, items = np.unique([row["item_id"] for row in rows], return_inverse=True)
    times = np.array([int(row["timestamp"]) * SECOND for row in rows])
    log = EventLog.from_rows(users, items, times)
    return Dataset.build(user_ids.tolist(), item_ids.tolist(), log)


def reciprocal_ranks(home: Path, test: Dataset) -> Array:
    """Return 1 / rank for each next click, or 0 if its item is not listed."""
    results = []
    with nextpick.load(home=home) as model:
        for user in range(test.events.user_count):
            session = test.items.ids.ids(test.events.items[test.events.user_slice(user)])
            for position, target in enumerate(session[1:], start=1):
                answer = model.recommend(recent=session[:position], k=DEPTH, seen="allow")
                listed = [item.id for item in answer.items]
                results.append(1 / (listed.index(target) + 1) if target in listed else 0.0)
    return np.array(results)


def main() -> None:
    """Run the command line that the module's docstring describes."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("events", type=Path)
    parser.add_argument("--without-valid", action="store_true", help="learn from `train` alone")
    budget = parser.add_mutually_exclusive_group()
    budget.add_argument("--minutes", type=float, help="train for this long")
    budget.add_argument("--steps", type=int, help="train each model for this many steps")
    parser.add_argument("--home", type=Path, help="keep the version here, or reuse the one here")
    args = parser.parse_args()

    training = read_parts(args.events, {"train"} if args.without_valid else {"train", "valid"})
    with TemporaryDirectory() as temporary_home:
        home = args.home or Path(temporary_home)
        registry = Registry(str(home / "models"))
        if registry.live_version() is None:
            train(training, home, args.minutes, args.steps)
        layout = VersionLayout(registry.verified_folder(registry.require_live_version()))
        if set(Dataset.load(layout.data).users.ids) != set(training.users.ids):
            sys.exit(f"The version in {home} was trained on other sessions. Use another --home.")
        results = reciprocal_ranks(home, read_parts(args.events, {"test"}))

    mrr = results.mean()
    print(f"{len(results):,} next clicks, HR@{DEPTH} {np.mean(results > 0):.4f}", end="\n\n")
    report_and_exit([Verdict(f"MRR@{DEPTH} of {MIN_MRR}", f"{mrr:.4f}", round(mrr, 3) >= MIN_MRR)])


if __name__ == "__main__":
    main()
