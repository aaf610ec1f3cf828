"""HR@10 of `two_tower` and `eges` on items that training knows by their attributes alone.

    python benchmarks/cold_items.py EVENTS --items FILE [--steps N | --minutes M] [--text-model X]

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
from typing import Any, NamedTuple

import numpy as np
import torch

from nextpick.config.settings import Settings
from nextpick.data.arrays import Array, Bools, Ints, Rows
from nextpick.data.dataset import Dataset
from nextpick.data.features import TokenFeatures, VocabularyScope
from nextpick.recall.context import Batch, RecallContext
from nextpick.recall.paths import PATHS
from nextpick.recall.vectors import VectorPath
from nextpick.settings_loader import load_settings
from nextpick.stages.inputs import encode_item_features, fit_vocabularies
from nextpick.stages.item_texts import embed_texts_for_training
from nextpick.stages.workspace import Workspace
from nextpick.util.console import text_table
from nextpick_training.common.budget import Budget
from nextpick_training.common.context import FitContext
from nextpick_training.common.interactions import first_interactions
from nextpick_training.common.splits import (
    sample_validation_cases,
    validation_split,
)
from nextpick_training.ingest.dataset import read_dataset
from nextpick_training.ingest.sources import choose_input_sources

PATH_NAMES = ("two_tower", "eges")
WITHHELD_SHARE = 0.1
FITTING_SHARE = 0.85
"""The share of a path's budget for its first fit. The rest is for catching up."""
DEFAULT_MINUTES = 3.0
K = 10
COLUMNS = ("path", "withheld only", "times chance", "catalogue", "times chance", "steps", "seconds")


class ColdCase(NamedTuple):
    """A user's history, and the withheld item that they chose next."""

    context: RecallContext
    target: int


@dataclass(frozen=True)
class ColdItemTask:
    """The training data and the test cases. `data` has no event on a withheld item.

    All users and items are rows of `data`.
    """

    data: Dataset
    withheld: Rows
    cases: list[ColdCase]


def make_task(full_data: Dataset, seed: int) -> ColdItemTask:
    """Withhold a random share of the items, and turn the events on them into cases."""
    log = full_data.events
    candidates = np.flatnonzero(full_data.listed_items[: full_data.active_item_count])
    withheld_count = round(WITHHELD_SHARE * len(candidates))
    withheld = np.random.default_rng(seed).choice(candidates, withheld_count, replace=False)
    is_withheld_event = np.isin(log.items, withheld)

    data = full_data.filter_events(~is_withheld_event)
    item_rows = data.items.ids.rows(full_data.items.ids)
    user_rows = data.users.ids.rows(full_data.users.ids)
    cases = []
    for event in np.flatnonzero(is_withheld_event & first_interactions(log)).tolist():
        user = log.users[event]
        earlier_events = np.arange(log.offsets[user], event)
        earlier_events = earlier_events[~is_withheld_event[earlier_events]]
        if len(earlier_events):
            earlier_items = item_rows[log.items[earlier_events]]
            context = RecallContext(int(user_rows[user]), earlier_items, log.times[earlier_events])
            cases.append(ColdCase(context, target=int(item_rows[log.items[event]])))
    return ColdItemTask(data, item_rows[withheld], cases)


def encode_items(data: Dataset, settings: Settings, folder: Path) -> TokenFeatures:
    """Encode the items' attributes, and their texts with any text model, as a run does."""
    workspace = Workspace(folder)
    workspace.draft.root.mkdir()
    untimed = settings.model_copy(update={"minutes": None})
    embed_texts_for_training(workspace, data, untimed, time.time(), registry=None)
    fit_vocabularies(workspace.draft, data)
    return encode_item_features(workspace, data.items)[VocabularyScope.LEARNED]


def train(
    name: str, data: Dataset, settings: Settings, folder: Path, seconds: float | None
) -> tuple[FitContext, dict[str, Any]]:
    """Fit one path with validation and then catch up, as `nextpick train` does.

    Return the context and the metadata of the first fit.
    """
    item_features = encode_items(data, settings, folder)
    split = validation_split(data.events, settings.split)
    deadline = None if seconds is None else time.time() + seconds
    budget = Budget(settings.steps, deadline)
    context = FitContext(
        name=name,
        settings=settings,
        data=data,
        events=data.events.filter(split.is_training),
        item_features=item_features,
        tie_breakers=data.items.ids.tie_breakers(settings.seed),
        validation=sample_validation_cases(data.events, split, settings.seen, settings.seed),
        is_new_event=None,
        budget=budget.portion(FITTING_SHARE),
        folder=folder / name,
        checkpoint=folder / f"{name}.pt",
    )
    fit = import_module(f"nextpick_training.models.{name}").fit
    torch.manual_seed(settings.seed)
    metadata = fit(context)
    if not split.is_training.all():
        catch_up_context = replace(
            context,
            events=data.events,
            validation={},
            is_new_event=~split.is_training,
            budget=budget,
        )
        fit(catch_up_context)
    return context, metadata


def is_hit(scores: Array, allowed: Bools, tie_breakers: Ints, target: int) -> bool:
    """Say whether the target is in the top K of the allowed items. The arrays are [items]."""
    wins_tie = (scores == scores[target]) & (tie_breakers < tie_breakers[target])
    is_ahead = (scores > scores[target]) | wins_tie
    return bool(allowed[target] and np.count_nonzero(is_ahead & allowed) < K)


def hit_rates(context: FitContext, task: ColdItemTask) -> tuple[float, float]:
    """Return the hit rates among the withheld items and in the catalogue, by exact search."""
    path = PATHS[context.name](context.folder, context.tie_breakers)
    assert isinstance(path, VectorPath)
    path.arrays |= path.catalogue_arrays(context.item_features)
    # Scoring each distinct vector once makes items with the same attributes tie exactly.
    vectors, vector_of_item = np.unique(path.arrays["vectors"][:-1], axis=0, return_inverse=True)
    is_searchable = path.arrays["searchable"][:-1]
    is_withheld = is_searchable & np.isin(np.arange(len(is_searchable)), task.withheld)

    withheld_hits = 0
    catalogue_hits = 0
    for case in task.cases:
        queries, has_query = path.encode(Batch([case.context]))
        if not has_query[0]:
            continue
        scores = (vectors @ queries[0])[vector_of_item.ravel()]
        is_unseen = is_searchable.copy()
        is_unseen[case.context.items] = False
        withheld_hits += is_hit(scores, is_withheld, context.tie_breakers, case.target)
        catalogue_hits += is_hit(scores, is_unseen, context.tie_breakers, case.target)
    return withheld_hits / len(task.cases), catalogue_hits / len(task.cases)


def measure(
    name: str, task: ColdItemTask, settings: Settings, seconds: float | None
) -> list[object]:
    """Train and score one path, and return its line of the table."""
    with TemporaryDirectory() as folder:
        started = time.process_time()
        context, metadata = train(name, task.data, settings, Path(folder), seconds)
        cpu_seconds = round(time.process_time() - started)
        withheld_rate, catalogue_rate = hit_rates(context, task)
    return [
        name,
        f"{withheld_rate:.4f}",
        f"{withheld_rate * len(task.withheld) / K:.1f}",
        f"{catalogue_rate:.4f}",
        f"{catalogue_rate * len(task.data.items) / K:.1f}",
        metadata["steps"],
        cpu_seconds,
    ]


def main() -> None:
    """Run the command line that the module's docstring describes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("events", type=Path)
    parser.add_argument("--items", type=Path, required=True)
    parser.add_argument("--steps", type=int, help="at most, for each path")
    parser.add_argument("--minutes", type=float, help="for training, shared equally by the paths")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--text-model", help="a name on the hub, or a folder")
    parser.add_argument("--config", type=Path)
    parser.add_argument("--paths", nargs="+", choices=PATH_NAMES, default=PATH_NAMES)
    args = parser.parse_args()
    flags = {name: vars(args)[name] for name in ("items", "steps", "minutes", "seed", "text_model")}
    settings = load_settings(args.config, **flags)
    minutes = settings.minutes
    if not minutes and not settings.steps:
        minutes = DEFAULT_MINUTES
    seconds_per_path = 60 * minutes / len(args.paths) if minutes else None

    torch.set_flush_denormal(True)
    data, _ = read_dataset(choose_input_sources([args.events], settings), settings)
    task = make_task(data, settings.seed)
    withheld_count = len(task.withheld)
    item_count = len(task.data.items)
    print(
        f"{len(task.cases):,} cases on {withheld_count:,} withheld items of {item_count:,}. "
        f"Chance HR@{K} is {K / withheld_count:.5f} among them, "
        f"and {K / item_count:.5f} in the catalogue."
    )
    rows = [measure(name, task, settings, seconds_per_path) for name in args.paths]
    print(text_table(COLUMNS, rows))


if __name__ == "__main__":
    main()
