"""The stages that the training package registers. `run.py` runs most of them, in this order.

Each stage is a process of its own, and imports its libraries only when it runs. `fit`,
`rank_live`, `equalise`, `catch_up` and `ablate_live` load torch; `tune`, `tune_live`, `compare` and
`recheck` load faiss; `rank` and `ablate` load LightGBM; and `read_items` must work in a plain
install.
"""

import json
import os
from dataclasses import asdict
from typing import NamedTuple, Self

import numpy as np

from nextpick.catalogue.edits import parse_edits
from nextpick.catalogue.losses import find_file_losses
from nextpick.catalogue.merge import merge_items
from nextpick.catalogue.parents import LearnedProducts
from nextpick.config.rules import SeenMode, SiteRules
from nextpick.config.settings import DATABASE_VARIABLE, Settings
from nextpick.data.arrays import Bools, load_array
from nextpick.data.attributes import AttributeTable
from nextpick.data.dataset import RESERVED_COLUMNS, Dataset, ItemSnapshot
from nextpick.data.events import EventLog
from nextpick.data.segments import Segments
from nextpick.recall.paths import PATHS
from nextpick.registry.layout import Watermark
from nextpick.registry.metadata import Validation
from nextpick.registry.registry import Registry
from nextpick.registry.restoring import read_catalogue_sizes
from nextpick.stages.inputs import TrainingInput, fit_vocabularies
from nextpick.stages.workspace import Workspace
from nextpick.storage.base import FeedEntry
from nextpick.util.console import note, warn
from nextpick_training.common.budget import Budget
from nextpick_training.common.splits import (
    MAX_LIVE_CASES,
    MIN_LIVE_CASES,
    HeldOutCase,
    Split,
    sample_validation_cases,
    validation_split,
)
from nextpick_training.pipeline.fit_paths import COUNTED_PATHS, NETWORK_PATHS, fit_paths
from nextpick_training.pipeline.schedule import StageSchedule
from nextpick_training.promotion.comparison import GateCases, reserve_gate_cases
from nextpick_training.ranking.short_history import add_short_history_pipeline, short_history_share

EQUALISING_TIME_SHARE = 0.4
"""The share of the time for catching up that `equalise` may use."""


class ValidationData(NamedTuple):
    """A run's held-out events. Each stage computes them again, with the same result."""

    split: Split
    cases: dict[SeenMode, list[HeldOutCase]]
    """Each seen mode's cases to tune on, which exclude the gate's."""
    gate_cases: GateCases

    @classmethod
    def from_workspace(cls, workspace: Workspace, data: Dataset) -> Self:
        """Split the training data, sample its cases, and set some aside if the run has a gate."""
        settings = workspace.plan.settings
        log = data.events
        snapshot = Dataset.load(workspace.draft.data)
        rules = SiteRules.load(workspace.draft.rules)
        segments = Segments.load(workspace.draft.segments)
        products = LearnedProducts.load(workspace.draft.products)
        split = validation_split(log, settings.split)
        split = split.with_timeline(snapshot, rules, segments, products)
        cases = sample_validation_cases(log, split, settings.seen, settings.seed)

        gate_cases = GateCases([])
        if workspace.baseline.exists():
            is_fresh = load_array(workspace.baseline, "fresh")
            gate_cases = reserve_gate_cases(
                log, split, is_fresh, cases[settings.seen], settings.seen, settings.seed
            )
        return cls(split, gate_cases.remove_from(cases), gate_cases)

    def live_cases(self, log: EventLog, settings: Settings) -> list[HeldOutCase]:
        """Return the cases to tune the live pipeline on, or none if they would be too few.

        They include each user's first events. Only a split by time can be replayed.
        """
        if self.split.name != "temporal" or len(self.split.baskets) < MIN_LIVE_CASES:
            return []
        seen = settings.seen
        sampled = self.split.sample_cases(log, seen, settings.seed, MAX_LIVE_CASES)
        cases = self.gate_cases.remove_from({seen: sampled})[seen]
        return cases if len(cases) >= MIN_LIVE_CASES else []


def count(workspace: Workspace) -> None:
    """Schedule the run's time, and fit the paths that are no networks on the training events."""
    data = workspace.training_data()
    fit_vocabularies(workspace.draft, data)
    Segments.from_log(data.events).save(workspace.draft.segments)
    if workspace.read_metadata().is_cold_start:
        _fit_cold_start(workspace, data)
        return

    held_out = ValidationData.from_workspace(workspace, data)
    split = held_out.split
    held_out_count = int((~split.is_training).sum())
    note(f"Fitting; {held_out_count:,} events are held out for validation ({split.name})")

    live_case_count = len(held_out.live_cases(data.events, workspace.plan.settings))
    schedule = StageSchedule.from_plan(
        workspace.plan, data, held_out_count, held_out.cases, live_case_count
    )
    if workspace.baseline.exists():
        gate_case_count = len(held_out.gate_cases.cases)
        may_equalise = gate_case_count > 0 and bool(_mark_head_start(workspace, split).any())
        schedule = schedule.with_gate(gate_case_count, may_equalise)

    budget = schedule.stage_budget("fit", workspace)
    training = fit_paths(
        workspace,
        data,
        budget,
        COUNTED_PATHS,
        is_training=split.is_training,
        validation=held_out.cases,
    )
    with workspace.edit_metadata() as metadata:
        metadata.schedule = asdict(schedule)
        metadata.training = training
        metadata.validation = Validation(
            split=split.name, events=held_out_count, live_cases=live_case_count
        )


def fit(workspace: Workspace) -> None:
    """Fit the networks on the events that are not held out."""
    data = workspace.training_data()
    held_out = ValidationData.from_workspace(workspace, data)
    training = fit_paths(
        workspace,
        data,
        _stage_budget(workspace, "fit"),
        NETWORK_PATHS,
        is_training=held_out.split.is_training,
        validation=held_out.cases,
    )
    with workspace.edit_metadata() as metadata:
        metadata.training = metadata.training | training


def tune(workspace: Workspace) -> None:
    """Tune the fusion of the paths on the held-out events, for each seen mode and for /similar."""
    from nextpick_training.ranking.fusion import tune_draft_fusion
    from nextpick_training.ranking.similar import tune_similar_fusions

    data = workspace.training_data()
    held_out = ValidationData.from_workspace(workspace, data)
    note("Tuning the fusion")
    budget = _stage_budget(workspace, "tune")
    modes = tune_draft_fusion(workspace, data.events, held_out.split, held_out.cases, budget)
    short_share = short_history_share(data.events, held_out.cases[workspace.plan.settings.seen])
    with workspace.edit_metadata() as metadata:
        metadata.validation.modes = modes
        metadata.validation.short_history_share = round(short_share, 4)

    budget = _stage_budget(workspace, "tune_similar")
    similar = tune_similar_fusions(workspace, data.events, held_out.split.is_training, budget)
    with workspace.edit_metadata() as metadata:
        metadata.validation.similar = similar


def rank(workspace: Workspace) -> None:
    """Fit a ranker for each seen mode and for /similar, on the examples that `tune` saved."""
    from nextpick_training.ranking.ranker import add_rankers
    from nextpick_training.ranking.similar import add_similar_rankers

    note("Fitting the ranker")
    summaries = add_rankers(workspace, _stage_budget(workspace, "rank"))
    with workspace.edit_metadata() as metadata:
        for seen, summary in summaries.items():
            metadata.validation.modes[seen].ranker = summary

    similar = add_similar_rankers(workspace, _stage_budget(workspace, "rank_similar"))
    with workspace.edit_metadata() as metadata:
        metadata.validation.similar = similar
    add_short_history_pipeline(workspace.draft, metadata.validation.short_history_share)


def tune_live(workspace: Workspace) -> None:
    """Tune the fusion that serves while live events are coming in, on a replay."""
    from nextpick_training.ranking.live import tune_live_pipeline

    data = workspace.training_data()
    held_out = ValidationData.from_workspace(workspace, data)
    cases = held_out.live_cases(data.events, workspace.plan.settings)
    note("Replaying the held-out events")
    budget = _stage_budget(workspace, "tune_live")
    validation = tune_live_pipeline(workspace, data.events, held_out.split, cases, budget)
    with workspace.edit_metadata() as metadata:
        metadata.validation.live = validation


def rank_live(workspace: Workspace) -> None:
    """Fit the live pipeline's ranker on the examples that `tune_live` saved."""
    from nextpick_training.ranking.live_ranker import add_live_ranker

    if not workspace.live_ranker_examples.exists():
        return
    note("Fitting the live ranker")
    summary = add_live_ranker(workspace, _stage_budget(workspace, "rank_live"))
    with workspace.edit_metadata() as metadata:
        metadata.validation.live.ranker = summary


def compare(workspace: Workspace) -> None:
    """Score the draft and the live version for the gate, and save some lists for `recheck`."""
    from nextpick_training.promotion.comparison import VersionComparer

    data = workspace.training_data()
    held_out = ValidationData.from_workspace(workspace, data)
    comparer = VersionComparer(workspace, data, held_out.split)
    cases = held_out.cases[workspace.plan.settings.seen]
    if cases:
        comparer.save_lists(cases)

    if not held_out.gate_cases.cases:
        with workspace.edit_metadata() as metadata:
            metadata.require_gate().skipped = held_out.gate_cases.skip_reason
        return

    note("Comparing it with the live version")
    comparison = comparer.compare(held_out.gate_cases.cases)
    head_start = int(_mark_head_start(workspace, held_out.split).sum())
    with workspace.edit_metadata() as metadata:
        findings = metadata.require_gate()
        findings.comparison = comparison
        findings.head_start = head_start


def equalise(workspace: Workspace) -> None:
    """Let the draft learn the held-out events that the live version has, for a fair comparison.

    This stage is registered, run and timed under the name `level`.
    """
    note("Catching up on the held-out events that the live version holds, to compare again")
    data = workspace.training_data()
    split = validation_split(data.events, workspace.plan.settings.split)
    budget = _stage_budget(workspace, "catch_up").portion(EQUALISING_TIME_SHARE)
    _catch_up_on(workspace, data, split, _mark_head_start(workspace, split), budget)
    with workspace.edit_metadata() as metadata:
        metadata.require_gate().equalised = True


def catch_up(workspace: Workspace) -> None:
    """Let every path learn the held-out events, now that nothing more is measured on them."""
    data = workspace.training_data()
    split = validation_split(data.events, workspace.plan.settings.split)
    is_held_out = ~split.is_training
    if is_held_out.any():
        note("Catching up on the held-out events")
        _catch_up_on(workspace, data, split, is_held_out, _stage_budget(workspace, "catch_up"))


def recheck(workspace: Workspace) -> None:
    """Measure, for the gate, how much of the lists that `compare` saved survived catching up."""
    from nextpick_training.promotion.comparison import VersionComparer

    data = workspace.training_data()
    held_out = ValidationData.from_workspace(workspace, data)
    cases = held_out.cases[workspace.plan.settings.seen]
    if not cases:
        return
    overlap = VersionComparer(workspace, data, held_out.split).measure_overlap(cases)
    with workspace.edit_metadata() as metadata:
        metadata.require_gate().overlap = overlap


def ablate(workspace: Workspace) -> None:
    """Fit a ranking pipeline without each path in turn. Only `nextpick evaluate` runs this."""
    from nextpick_training.ranking.ranker import save_ablations

    save_ablations(workspace)


def ablate_live(workspace: Workspace) -> None:
    """Do the same for the live pipeline."""
    from nextpick_training.ranking.live_ranker import save_live_ablations

    save_live_ablations(workspace)


def read_items(workspace: Workspace) -> None:
    """Give a copy of the live version the current catalogue. Only `nextpick index` runs this."""
    draft = workspace.draft
    registry = Registry.from_settings(workspace.plan.settings)
    data = Dataset.load(draft.data)
    last_catalogue = registry.load_catalogue()

    item_file = _read_item_file(workspace, last_catalogue)
    item_losses = []
    if item_file is not None:
        sizes = read_catalogue_sizes(registry, registry.pointer())
        item_losses = find_file_losses(last_catalogue, item_file, sizes)
        _warn_of_untrained_columns(item_file, data)

    feed = json.loads(workspace.feed_file.read_bytes())
    edits = parse_edits(FeedEntry(*fields) for fields in feed)
    active_items = data.items.ids.ids(np.arange(data.active_item_count))
    catalogue = merge_items(
        last_catalogue,
        active_items,
        item_file,
        edits,
        keep_columns=True,
        version_snapshot=data.item_snapshot,
    )
    data = data.with_item_snapshot(catalogue)

    rules = SiteRules.load(draft.rules)
    watermark = Watermark.load(draft.watermark)
    TrainingInput(data, rules, watermark, edits, reindexed=draft).save(workspace)
    with workspace.edit_metadata() as metadata:
        metadata.item_losses = item_losses
        metadata.data.catalogue = len(data.items)


def _stage_budget(workspace: Workspace, stage: str) -> Budget:
    """Return a stage's budget under the schedule that `count` recorded."""
    schedule = StageSchedule(**workspace.read_metadata().schedule)
    return schedule.stage_budget(stage, workspace)


def _fit_cold_start(workspace: Workspace, data: Dataset) -> None:
    """Fit the paths that need no events, with nothing held out."""
    all_events = np.ones(len(data.events), bool)
    budget = Budget.from_plan(workspace.plan)
    names = [name for name, path in PATHS.items() if not path.needs_events]
    training = fit_paths(workspace, data, budget, names, is_training=all_events, validation={})
    with workspace.edit_metadata() as metadata:
        metadata.training = training
        metadata.validation = Validation(split="none", events=0, modes={})


def _mark_head_start(workspace: Workspace, split: Split) -> Bools:
    """Return, for each event, whether the draft holds it out although the live version has it."""
    is_fresh = load_array(workspace.baseline, "fresh")
    return np.asarray(~split.is_training & ~is_fresh)


def _catch_up_on(
    workspace: Workspace, data: Dataset, split: Split, is_added: Bools, budget: Budget
) -> None:
    """Continue fitting every path, with the held-out events that `is_added` marks."""
    training = fit_paths(
        workspace, data, budget, list(PATHS), is_training=split.is_training, catch_up_on=is_added
    )
    with workspace.edit_metadata() as metadata:
        metadata.catch_up = training


def _read_item_file(workspace: Workspace, last_catalogue: ItemSnapshot) -> AttributeTable | None:
    """Read the items table that the settings name, or return None if they name none."""
    from nextpick_training.ingest.dataset import read_attribute_table
    from nextpick_training.ingest.sources import choose_items_source

    settings = workspace.plan.settings
    database = os.environ.get(DATABASE_VARIABLE)
    source = choose_items_source(settings.model_copy(update={"database": database}))
    if source is None:
        return None
    columns = workspace.read_metadata().columns
    rules = settings.rules(SiteRules.load(workspace.draft.rules))
    settings = settings.model_copy(update={"catalogue": rules.catalogue})
    items = last_catalogue.items
    return read_attribute_table(source, "item", settings, columns, items.kinds, list(items.ids))


def _warn_of_untrained_columns(item_file: AttributeTable, data: Dataset) -> None:
    known_columns = data.items.kinds | RESERVED_COLUMNS
    untrained = [name for name in item_file.columns if name not in known_columns]
    if untrained:
        warn(f"The models were trained without {', '.join(untrained)}. Train again to use them.")
