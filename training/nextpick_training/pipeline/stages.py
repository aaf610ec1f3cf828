"""The stages that training registers. Each imports what it needs only when it runs.

`fit`, `level` and `catch_up` load torch; `tune`, `compare` and `recheck` load faiss; `rank` and
`ablate` load LightGBM; and `read_items` must work in a plain install.
"""

import json
from typing import NamedTuple

import numpy as np

from nextpick.catalogue.edits import parse_edits
from nextpick.catalogue.losses import find_file_losses
from nextpick.catalogue.merge import merge_items
from nextpick.config.rules import SeenMode, SiteRules
from nextpick.data.arrays import Bools, load_array
from nextpick.data.dataset import ELIGIBILITY_COLUMNS, Dataset
from nextpick.registry.layout import Watermark
from nextpick.registry.registry import Registry
from nextpick.registry.restoring import read_catalogue_sizes
from nextpick.stages.inputs import TrainingInput
from nextpick.stages.workspace import Workspace
from nextpick.storage.base import FeedEntry
from nextpick.util.console import note, warn
from nextpick_training.common.budget import Budget
from nextpick_training.common.splits import (
    HeldOutCase,
    Split,
    sample_validation_cases,
    validation_split,
)
from nextpick_training.pipeline.schedule import StageSchedule
from nextpick_training.promotion.comparison import GateCases, reserve_gate_cases


class ValidationData(NamedTuple):
    """The held-out events, as every stage of a run cuts them."""

    split: Split
    validation: dict[SeenMode, list[HeldOutCase]]
    gate_cases: GateCases

    @classmethod
    def from_workspace(cls, workspace: Workspace, data: Dataset) -> "ValidationData":
        settings, log = workspace.plan.settings, data.events
        everything = Dataset.load(workspace.draft.data)
        rules = SiteRules.load(workspace.draft.rules)
        split = validation_split(log, settings.split).with_timeline(everything, rules)
        seen = settings.seen
        cases, for_gate = sample_validation_cases(log, split, seen, settings.seed), GateCases([])
        if workspace.baseline.exists():
            fresh = load_array(workspace.baseline, "fresh")
            for_gate = reserve_gate_cases(log, split, fresh, cases[seen], seen, settings.seed)
        return cls(split, for_gate.remove_from(cases), for_gate)


def _budget(workspace: Workspace, stage: str) -> Budget:
    return StageSchedule(**workspace.read_metadata()["timetable"]).stage_budget(stage, workspace)


def fit(workspace: Workspace) -> None:
    from nextpick_training.pipeline.fit_paths import fit_paths

    data = workspace.training_data()
    if workspace.read_metadata()["starting"]:
        everything, budget = np.ones(len(data.events), bool), Budget.from_plan(workspace.plan)
        training = fit_paths(workspace, data, budget, is_training=everything, validation={})
        workspace.record_metadata(
            training=training, validation={"split": "none", "events": 0, "modes": {}}
        )
        return
    split, cases, for_gate = ValidationData.from_workspace(workspace, data)
    held_out = int((~split.is_training).sum())
    note(f"Fitting; {held_out:,} events are held out for validation ({split.name})")
    timetable = StageSchedule.from_plan(workspace.plan, data, held_out, cases)
    if workspace.baseline.exists():
        may_level = bool(for_gate.cases and _head_start(workspace, split).any())
        timetable = timetable.with_gate(len(for_gate.cases), may_level)
    workspace.record_metadata(timetable=vars(timetable))
    training = fit_paths(
        workspace, data, _budget(workspace, "fit"), is_training=split.is_training, validation=cases
    )
    workspace.record_metadata(
        training=training, validation={"split": split.name, "events": held_out}
    )


def tune(workspace: Workspace) -> None:
    from nextpick_training.ranking.fusion import tune_draft_fusion

    data = workspace.training_data()
    split, cases, _ = ValidationData.from_workspace(workspace, data)
    note("Tuning the fusion")
    modes = tune_draft_fusion(workspace, data.events, split, cases, _budget(workspace, "tune"))
    workspace.record_metadata(validation=workspace.read_metadata()["validation"] | {"modes": modes})


def rank(workspace: Workspace) -> None:
    from nextpick_training.ranking.ranker import add_rankers

    note("Fitting the ranker")
    validation = workspace.read_metadata()["validation"]
    for seen, facts in add_rankers(workspace, _budget(workspace, "rank")).items():
        validation["modes"][seen]["ranker"] = facts
    workspace.record_metadata(validation=validation)


def compare(workspace: Workspace) -> None:
    """For the gate: score the draft, and note its lists, before it learns the held-out events."""
    from nextpick_training.promotion.comparison import VersionComparer

    data = workspace.training_data()
    split, validation, for_gate = ValidationData.from_workspace(workspace, data)
    judge, gate = VersionComparer(workspace, data, split), workspace.read_metadata()["gate"]
    if cases := validation[workspace.plan.settings.seen]:
        judge.save_lists(cases)
    if for_gate.cases:
        note("Comparing it with the live version")
        gate["comparison"] = judge.compare(for_gate.cases)
        gate["head_start"] = int(_head_start(workspace, split).sum())
    else:
        gate["skipped"] = for_gate.skip_reason
    workspace.record_metadata(gate=gate)


def level(workspace: Workspace) -> None:
    """For the gate: take away the live version's head start."""
    note("Catching up on the held-out events that the live version holds, to compare again")
    data = workspace.training_data()
    split = validation_split(data.events, workspace.plan.settings.split)
    budget = _budget(workspace, "catch_up").portion(0.4)
    _learn_more(workspace, data, split, _head_start(workspace, split), budget)
    workspace.record_metadata(gate=workspace.read_metadata()["gate"] | {"levelled": True})


def catch_up(workspace: Workspace) -> None:
    data = workspace.training_data()
    split = validation_split(data.events, workspace.plan.settings.split)
    if not split.is_training.all():
        note("Catching up on the held-out events")
        _learn_more(workspace, data, split, ~split.is_training, _budget(workspace, "catch_up"))


def recheck(workspace: Workspace) -> None:
    """For the gate: see that the finished version is still the one that was scored."""
    from nextpick_training.promotion.comparison import VersionComparer

    data = workspace.training_data()
    split, validation, _ = ValidationData.from_workspace(workspace, data)
    if cases := validation[workspace.plan.settings.seen]:
        overlap = VersionComparer(workspace, data, split).measure_overlap(cases)
        workspace.record_metadata(gate=workspace.read_metadata()["gate"] | {"overlap": overlap})


def _head_start(workspace: Workspace, split: Split) -> Bools:
    return np.asarray(~split.is_training & ~load_array(workspace.baseline, "fresh"))


def _learn_more(
    workspace: Workspace, data: Dataset, split: Split, more: Bools, budget: Budget
) -> None:
    from nextpick_training.pipeline.fit_paths import fit_paths

    workspace.record_metadata(
        catch_up=fit_paths(workspace, data, budget, is_training=split.is_training, catch_up_on=more)
    )


def ablate(workspace: Workspace) -> None:
    from nextpick_training.ranking.ranker import save_ablations

    save_ablations(workspace)


def read_items(workspace: Workspace) -> None:
    """Give a copy of the live version today's catalogue."""
    from nextpick_training.ingest.dataset import read_attribute_table
    from nextpick_training.ingest.sources import choose_source

    settings, draft, file = workspace.plan.settings, workspace.draft, None
    registry = Registry.from_settings(settings)
    data, last = Dataset.load(draft.data), registry.load_catalogue()
    workspace.record_metadata(item_losses=[])
    if settings.items is not None:
        columns = workspace.read_metadata().get("columns", {})
        source = choose_source(settings.items, settings)
        file = read_attribute_table(source, "item", settings, columns, last.items.kinds)
        sizes = read_catalogue_sizes(registry, registry.pointer())
        workspace.record_metadata(item_losses=find_file_losses(last, file, sizes))
        if untrained := [
            name for name in file.columns if name not in data.items.kinds | ELIGIBILITY_COLUMNS
        ]:
            warn(
                f"The models were trained without {', '.join(untrained)}. Train again to use them."
            )
    edits = parse_edits(map(FeedEntry._make, json.loads(workspace.feed_file.read_bytes())))
    active = data.items.ids.ids(np.arange(data.active_item_count))
    data = data.with_item_snapshot(
        merge_items(
            last, active, file, edits, keep_columns=True, version_snapshot=data.item_snapshot
        )
    )
    TrainingInput(data, SiteRules.load(draft.rules), Watermark.load(draft.watermark), edits).save(
        workspace
    )
    workspace.record_metadata(
        data=workspace.read_metadata()["data"] | {"catalogue": len(data.items)}
    )
