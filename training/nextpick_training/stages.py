"""The stages that training registers. Each imports what it needs only when it runs.

`fit`, `level` and `catch_up` load torch; `tune`, `compare` and `recheck` load faiss; `rank` and
`ablate` load LightGBM; and `read_items` must work in a plain install.
"""

import json
import time
from typing import NamedTuple

import numpy as np

from nextpick.catalogue.edits import edits_in
from nextpick.catalogue.losses import file_losses
from nextpick.catalogue.renewal import renewed
from nextpick.data.arrays import Bools, load_array
from nextpick.data.dataset import Dataset
from nextpick.data.listing import STATES
from nextpick.making.material import Material
from nextpick.making.workspace import Workspace
from nextpick.rules import Rules, Seen
from nextpick.stores.base import Change
from nextpick.terminal import note, warn
from nextpick.versions.origin import Origin
from nextpick.versions.registry import Registry
from nextpick.versions.restoring import catalogue_sizes
from nextpick_training.budget import Budget
from nextpick_training.evaluation.splits import Case, Split, validation_cases, validation_split
from nextpick_training.gating.cases import Reserve, reserve
from nextpick_training.timetable import Timetable


class Held(NamedTuple):
    """The held-out events, as every stage of a run cuts them."""

    split: Split
    validation: dict[Seen, list[Case]]
    for_gate: Reserve

    @classmethod
    def of(cls, workspace: Workspace, data: Dataset) -> "Held":
        settings, log = workspace.plan.settings, data.events
        everything = Dataset.load(workspace.draft.data)
        rules = Rules.load(workspace.draft.rules)
        split = validation_split(log, settings.split).within(everything, rules)
        seen = settings.seen
        cases, for_gate = validation_cases(log, split, seen, settings.seed), Reserve([])
        if workspace.baseline.exists():
            fresh = load_array(workspace.baseline, "fresh")
            for_gate = reserve(log, split, fresh, cases[seen], seen, settings.seed)
        return cls(split, for_gate.taken_from(cases), for_gate)


def _budget(workspace: Workspace, stage: str) -> Budget:
    return Timetable(**workspace.facts()["timetable"]).budget(stage, workspace)


def fit(workspace: Workspace) -> None:
    from nextpick_training.fit_paths import fit_paths

    start_seconds, data = time.process_time(), workspace.lessons()
    if workspace.facts()["starting"]:
        everything, budget = np.ones(len(data.events), bool), Budget.of(workspace.plan)
        training = fit_paths(workspace, data, budget, learned=everything, validation={})
        workspace.record(training=training, validation={"split": "none", "events": 0, "modes": {}})
        return
    split, cases, for_gate = Held.of(workspace, data)
    held_out = int((~split.learned).sum())
    note(f"Fitting; {held_out:,} events are held out for validation ({split.name})")
    timetable = Timetable.of(workspace.plan, data, held_out, cases, start_seconds)
    if workspace.baseline.exists():
        may_level = bool(for_gate.cases and _head_start(workspace, split).any())
        timetable = timetable.with_gate(len(for_gate.cases), may_level)
    workspace.record(timetable=vars(timetable))
    training = fit_paths(
        workspace, data, _budget(workspace, "fit"), learned=split.learned, validation=cases
    )
    workspace.record(training=training, validation={"split": split.name, "events": held_out})


def tune(workspace: Workspace) -> None:
    from nextpick_training.tuning.fusion_stage import tune_draft

    data = workspace.lessons()
    split, cases, _ = Held.of(workspace, data)
    note("Tuning the fusion")
    modes = tune_draft(workspace, data.events, split, cases, _budget(workspace, "tune"))
    workspace.record(validation=workspace.facts()["validation"] | {"modes": modes})


def rank(workspace: Workspace) -> None:
    from nextpick_training.tuning.ranker_stage import add_rankers

    note("Fitting the ranker")
    validation = workspace.facts()["validation"]
    for seen, facts in add_rankers(workspace, _budget(workspace, "rank")).items():
        validation["modes"][seen]["ranker"] = facts
    workspace.record(validation=validation)


def compare(workspace: Workspace) -> None:
    """For the gate: score the draft, and note its lists, before it learns the held-out events."""
    from nextpick_training.gating.judging import Judge

    data = workspace.lessons()
    split, validation, for_gate = Held.of(workspace, data)
    judge, gate = Judge(workspace, data, split), workspace.facts()["gate"]
    if cases := validation[workspace.plan.settings.seen]:
        judge.note_lists(cases)
    if for_gate.cases:
        note("Comparing it with the live version")
        gate["comparison"] = judge.compare(for_gate.cases)
        gate["head_start"] = int(_head_start(workspace, split).sum())
    else:
        gate["skipped"] = for_gate.why_none
    workspace.record(gate=gate)


def level(workspace: Workspace) -> None:
    """For the gate: take away the live version's head start."""
    note("Catching up on the held-out events that the live version holds, to compare again")
    data = workspace.lessons()
    split = validation_split(data.events, workspace.plan.settings.split)
    budget = _budget(workspace, "catch_up").part(0.4)
    _learn_more(workspace, data, split, _head_start(workspace, split), budget)
    workspace.record(gate=workspace.facts()["gate"] | {"levelled": True})


def catch_up(workspace: Workspace) -> None:
    data = workspace.lessons()
    split = validation_split(data.events, workspace.plan.settings.split)
    if not split.learned.all():
        note("Catching up on the held-out events")
        _learn_more(workspace, data, split, ~split.learned, _budget(workspace, "catch_up"))


def recheck(workspace: Workspace) -> None:
    """For the gate: see that the finished version is still the one that was scored."""
    from nextpick_training.gating.judging import Judge

    data = workspace.lessons()
    split, validation, _ = Held.of(workspace, data)
    if cases := validation[workspace.plan.settings.seen]:
        overlap = Judge(workspace, data, split).overlap(cases)
        workspace.record(gate=workspace.facts()["gate"] | {"overlap": overlap})


def _head_start(workspace: Workspace, split: Split) -> Bools:
    return np.asarray(~split.learned & ~load_array(workspace.baseline, "fresh"))


def _learn_more(
    workspace: Workspace, data: Dataset, split: Split, more: Bools, budget: Budget
) -> None:
    from nextpick_training.fit_paths import fit_paths

    workspace.record(catch_up=fit_paths(workspace, data, budget, learned=split.learned, more=more))


def ablate(workspace: Workspace) -> None:
    from nextpick_training.tuning.ranker_stage import save_ablations

    save_ablations(workspace)


def read_items(workspace: Workspace) -> None:
    """Give a copy of the live version today's catalogue."""
    from nextpick_training.reading import read_table

    settings, draft, file = workspace.plan.settings, workspace.draft, None
    registry = Registry.of(settings)
    data, last = Dataset.load(draft.data), registry.catalogue()
    workspace.record(item_losses=[])
    if settings.items is not None:
        columns = workspace.facts().get("columns", {})
        file = read_table(settings.items, "item", settings, columns, last.items.kinds)
        sizes = catalogue_sizes(registry, registry.state())
        workspace.record(item_losses=file_losses(last, file, sizes))
        if untrained := [name for name in file.columns if name not in data.items.kinds | STATES]:
            warn(
                f"The models were trained without {', '.join(untrained)}. Train again to use them."
            )
    edits = edits_in(map(Change._make, json.loads(workspace.feed.read_bytes())))
    active = data.items.ids.ids(np.arange(data.active_items))
    data = data.with_listing(
        renewed(last, active, file, edits, keep_columns=True, own=data.listing)
    )
    Material(data, Rules.load(draft.rules), Origin.load(draft.origin), edits).save(workspace)
    workspace.record(data=workspace.facts()["data"] | {"catalogue": len(data.items)})
