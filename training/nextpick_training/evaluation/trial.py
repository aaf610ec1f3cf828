"""One seed's training and scoring, and the little that is kept of it."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from nextpick.answering.ordering import Ordering
from nextpick.answering.view import View
from nextpick.config import Settings
from nextpick.data.arrays import Floats, Rows
from nextpick.making.material import Material
from nextpick.making.stages import run_stages
from nextpick.making.workspace import Workspace
from nextpick.paths.vectors import VectorPath
from nextpick.temporary import temporary_folder
from nextpick.terminal import note
from nextpick.versions.version import Version
from nextpick_training.evaluation.holdout import Holdout
from nextpick_training.evaluation.scoring import Scorer
from nextpick_training.training_run import make_draft

MAPPED_ITEMS = 1000


@dataclass(frozen=True)
class Trial:
    seed: int
    lists: dict[str, Rows]
    """As `Scorer.all_lists` gives them."""
    facts: dict[str, Any]
    mapped: Rows
    """A sample of the items with training events, as rows of the data."""
    vectors: dict[str, Floats]
    """The vectors of those items, from each path that has any."""


def run_trial(holdout: Holdout, settings: Settings, started: float) -> Trial:
    data, split = holdout.data, holdout.split
    with temporary_folder() as folder:
        workspace = Workspace(folder)
        material = Material(holdout.training, holdout.rules)
        make_draft(workspace, material, settings, started)
        note("Leaving out each path in turn")
        run_stages(workspace, "ablate")
        ablations = {each.name: Ordering.load(each) for each in workspace.ablations.iterdir()}

        note(f"Scoring {holdout.user_count:,} users")
        facts, version = workspace.facts(), Version.open(workspace.draft.root)
        scorer, began = (
            Scorer(View.of(version, settings), data, split, holdout.seen),
            time.monotonic(),
        )
        lists = scorer.all_lists(holdout.cases, ablations, holdout.ablated)
        facts["seconds"]["score"] = round(time.monotonic() - began, 1)
        mapped = _items_to_map(holdout)
        vectors = {
            name: path.arrays["vectors"][scorer.version_rows[mapped]]
            for name, path in version.paths.items()
            if isinstance(path, VectorPath)
        }
    return Trial(settings.seed, lists, facts, mapped, vectors)


def _items_to_map(holdout: Holdout) -> Rows:
    """Drawn by their events, as the vector of an item that was met once is mostly noise."""
    counts, rng = holdout.item_events, np.random.default_rng(holdout.seed)
    size = min(MAPPED_ITEMS, int(np.count_nonzero(counts)))
    return rng.choice(len(counts), size, replace=False, p=counts / counts.sum()).astype(np.int32)
