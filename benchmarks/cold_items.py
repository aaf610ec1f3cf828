"""HR@10 of `two_tower` and `eges` on items that training knows by their attributes alone.

    python benchmarks/cold_items.py EVENTS --items FILE [--steps N | --minutes M]

Every event on a seeded tenth of the items is withheld. Each is then a case, whose history is its
user's earlier events on the other items. The target is ranked among the withheld items, and in
the whole catalogue with the history masked. Chance is 10 over the number of candidates.
"""

import argparse
import time
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from nextpick.config.settings import Settings, load_settings
from nextpick.data.arrays import Array, Bools, Ints, Rows
from nextpick.data.dataset import Dataset
from nextpick.data.features import Vocabulary
from nextpick.recall.context import Batch, RecallContext
from nextpick.recall.paths import PATHS
from nextpick.recall.vectors import VectorPath
from nextpick.util.console import text_table
from nextpick_training.common.budget import Budget
from nextpick_training.common.context import FitContext
from nextpick_training.common.splits import (
    first_interactions,
    sample_validation_cases,
    validation_split,
)
from nextpick_training.ingest.dataset import read_dataset

NAMES = ("two_tower", "eges")
WITHHELD_SHARE, FITTING_SHARE = 0.1, 0.85
DEFAULT_MINUTES = 3.0
K = 10
COLUMNS = ("path", "withheld only", "times chance", "catalogue", "times chance", "steps", "seconds")


@dataclass(frozen=True)
class Task:
    """Rows are those of `data`, which holds no event on a withheld item."""

    data: Dataset
    withheld: Rows
    cases: list[tuple[RecallContext, int]]


def make_task(whole: Dataset, seed: int) -> Task:
    log, listed = whole.events, np.flatnonzero(whole.listed_items[: whole.active_item_count])
    count = round(WITHHELD_SHARE * len(listed))
    withheld = np.random.default_rng(seed).choice(listed, count, replace=False)
    cold = np.isin(log.items, withheld)
    data = whole.filter_events(~cold)
    item_rows, user_rows = (
        data.items.ids.rows(whole.items.ids),
        data.users.ids.rows(whole.users.ids),
    )
    cases = []
    for event in np.flatnonzero(cold & first_interactions(log)).tolist():
        user = log.users[event]
        before = np.arange(log.offsets[user], event)
        if len(before := before[~cold[before]]):
            history = RecallContext(
                int(user_rows[user]), item_rows[log.items[before]], log.times[before]
            )
            cases.append((history, int(item_rows[log.items[event]])))
    return Task(data, item_rows[withheld], cases)


def train(
    name: str, data: Dataset, settings: Settings, folder: Path, seconds: float | None
) -> tuple[FitContext, dict[str, Any]]:
    """Fit with validation and then catch up, as `nextpick train` does for each path."""
    split = validation_split(data.events, settings.split)
    budget = Budget(settings.steps, None if seconds is None else time.time() + seconds)
    job = FitContext(
        name=name,
        settings=settings,
        data=data,
        events=data.events.filter(split.is_training),
        item_features=Vocabulary.fit(data.items, np.arange(data.active_item_count)).encode(
            data.items
        ),
        tie_breakers=data.items.ids.tie_breakers(settings.seed),
        validation=sample_validation_cases(data.events, split, settings.seen, settings.seed),
        is_new_event=None,
        budget=budget.portion(FITTING_SHARE),
        folder=folder / name,
        checkpoint=folder / f"{name}.pt",
    )
    fit = import_module(f"nextpick_training.models.{name}").fit
    torch.manual_seed(settings.seed)
    facts = fit(job)
    if not split.is_training.all():
        fit(
            replace(
                job,
                events=data.events,
                validation={},
                is_new_event=~split.is_training,
                budget=budget,
            )
        )
    return job, facts


def is_hit(scores: Array, allowed: Bools, ties: Ints, target: int) -> bool:
    ahead = (scores > scores[target]) | ((scores == scores[target]) & (ties < ties[target]))
    return bool(allowed[target] and np.count_nonzero(ahead & allowed) < K)


def hit_rates(job: FitContext, task: Task) -> Array:
    """By exact search: among the withheld items, then in the catalogue."""
    path = PATHS[job.name](job.folder, job.tie_breakers)
    assert isinstance(path, VectorPath)
    path.arrays |= path.catalogue_arrays(job.item_features)
    # Scoring each distinct vector once makes items with the same attributes tie exactly.
    vectors, places = np.unique(path.arrays["vectors"][:-1], axis=0, return_inverse=True)
    searchable = path.arrays["searchable"][:-1]
    cold = searchable & np.isin(np.arange(len(searchable)), task.withheld)
    hits = np.zeros(2)
    for history, target in task.cases:
        (query,), (able,) = path.encode(Batch([history]))
        if able:
            scores, unseen = (vectors @ query)[places.ravel()], searchable.copy()
            unseen[history.items] = False
            hits += [
                is_hit(scores, allowed, job.tie_breakers, target) for allowed in (cold, unseen)
            ]
    return hits / len(task.cases)


def measure(name: str, task: Task, settings: Settings, seconds: float | None) -> list[object]:
    with TemporaryDirectory() as folder:
        started = time.process_time()
        job, facts = train(name, task.data, settings, Path(folder), seconds)
        spent = round(time.process_time() - started)
        rates = hit_rates(job, task)
    lifts = rates * (len(task.withheld), len(task.data.items)) / K
    figures = (f"{rates[0]:.4f}", f"{lifts[0]:.1f}", f"{rates[1]:.4f}", f"{lifts[1]:.1f}")
    return [name, *figures, facts["steps"], spent]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("events", type=Path)
    parser.add_argument("--items", type=Path, required=True)
    parser.add_argument("--steps", type=int, help="at most, for each path")
    parser.add_argument("--minutes", type=float, help="for training, shared equally by the paths")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--config", type=Path)
    parser.add_argument("--paths", nargs="+", choices=NAMES, default=NAMES)
    args = parser.parse_args()
    flags = {name: getattr(args, name) for name in ("items", "steps", "minutes", "seed")}
    settings = load_settings(args.config, **flags)
    minutes = settings.minutes or (None if settings.steps else DEFAULT_MINUTES)
    seconds = None if minutes is None else 60 * minutes / len(args.paths)
    torch.set_flush_denormal(True)
    task = make_task(read_dataset([args.events], settings)[0], settings.seed)
    withheld, items = len(task.withheld), len(task.data.items)
    print(
        f"{len(task.cases):,} cases on {withheld:,} withheld items of {items:,}. "
        f"Chance HR@{K} is {K / withheld:.5f} among them, and {K / items:.5f} in the catalogue."
    )
    print(text_table(COLUMNS, [measure(name, task, settings, seconds) for name in args.paths]))


if __name__ == "__main__":
    main()
