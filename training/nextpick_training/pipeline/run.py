"""A training run: from its input to a draft version, and on into the registry.

`run_training_stages` lists the stages in order. Their code is in `stages.py`, apart from `index`,
which is in `nextpick_index.stage`. The entry points `nextpick.stages` in pyproject.toml give the
function for each stage's name.
"""

import time
from importlib.metadata import version

import numpy as np

from nextpick.config.rules import SEEN_MODES
from nextpick.config.settings import Settings
from nextpick.data.dataset import Dataset
from nextpick.data.events import NO_TIME, now_micros, to_iso
from nextpick.errors import InputError
from nextpick.recall.paths import PATHS
from nextpick.registry.manifest import Manifest
from nextpick.registry.metadata import DataSummary, RecordedSettings, RunMetadata
from nextpick.registry.registry import Registry
from nextpick.settings_loader import dump_path_settings
from nextpick.stages.inputs import TrainingInput
from nextpick.stages.item_texts import embed_texts_for_training
from nextpick.stages.runner import StageRunner
from nextpick.stages.workspace import RunPlan, Workspace, open_workspace
from nextpick.util.console import note, warn
from nextpick_training.common.budget import make_plan
from nextpick_training.common.splits import has_sequences, validation_split
from nextpick_training.pipeline.preload import LIBRARY_LOADERS, SHARED_LOADER
from nextpick_training.pipeline.untuned import COLD_START_PIPELINE, UNTUNED_PIPELINE
from nextpick_training.promotion.baseline import GateBaseline
from nextpick_training.promotion.verdict import is_score_worse

RECORDED_SETTINGS = {"minutes", "steps", "seed", "seen", "ranker", "exact_search_limit", *PATHS}
"""The settings that are recorded in the manifest."""
MIN_TRAINING_EVENTS = 100
"""Below this many events, a run with `allow_cold_start` fits only the paths that need none."""
MAX_UNREPORTED_DELAY_SECONDS = 1
EQUALISE_STAGE = "level"
"""The name under which `stages.equalise` is registered, and its duration is stored."""


def train_and_publish(
    training_input: TrainingInput,
    settings: Settings,
    started: float,
    allow_cold_start: bool = False,
    force: bool = False,
    metadata: RunMetadata | None = None,
) -> Manifest:
    """Train a version and publish it with the gate's verdict, whatever that is.

    The version is not made live. With `force`, the gate's verdict is "forced" instead of "refused".
    The other arguments are those of `train_draft`.
    """
    registry = Registry.from_settings(settings)
    baseline = GateBaseline.from_registry(registry)
    with open_workspace(registry.drafts) as workspace:
        train_draft(
            workspace,
            training_input,
            settings,
            started,
            allow_cold_start,
            baseline,
            metadata,
            registry,
        )
        recorded = workspace.read_metadata()
        if baseline is not None:
            recorded.gate = baseline.decide_verdict(recorded, training_input, force)
        return registry.publish(workspace.draft.root, recorded)


def train_draft(
    workspace: Workspace,
    training_input: TrainingInput,
    settings: Settings,
    started: float,
    allow_cold_start: bool = False,
    baseline: GateBaseline | None = None,
    metadata: RunMetadata | None = None,
    registry: Registry | None = None,
) -> None:
    """Train a draft version in an empty workspace.

    The time budget counts from `started`, in epoch seconds. With `allow_cold_start`, too few events
    are no error, and give a version with only the paths that need none. With a `baseline`, the
    gate's stages run too. `metadata` is what the caller has to record, such as the input's columns.
    `registry` is where the draft will be published, and gets the files of any text model.
    """
    data = training_input.training_data
    is_cold_start = allow_cold_start and _has_too_few_events(data)
    if is_cold_start:
        note(
            f"The learned paths join once there are {MIN_TRAINING_EVENTS} events, "
            "and users with several."
        )
    else:
        _require_trainable(data, settings)

    embedding_started = time.time()
    embed_texts_for_training(workspace, training_input.model_input, settings, started, registry)
    if settings.minutes is None:  # The default budget is sized for the models alone.
        started += time.time() - embedding_started

    library_loaders = None if is_cold_start else LIBRARY_LOADERS
    with StageRunner(SHARED_LOADER, library_loaders) as runner:
        import_seconds = runner.wait_until_ready()
        is_temporal = data.events.has_times and settings.split in (None, "temporal", "replay")
        plan = make_plan(settings, len(data.events), started, data.active_item_count, is_temporal)
        plan = plan.model_copy(update={"import_seconds": import_seconds})
        workspace.initialise(plan, metadata)
        _record_start(workspace, data, settings, is_cold_start)
        _announce_start(workspace, started)
        _save_input(workspace, training_input, is_cold_start)
        if baseline is not None:
            _prepare_gate(workspace, training_input, baseline, is_cold_start)
        run_training_stages(
            runner, workspace, is_cold_start=is_cold_start, has_gate=baseline is not None
        )
    _warn_if_late(plan)


def run_training_stages(
    runner: StageRunner, workspace: Workspace, *, is_cold_start: bool, has_gate: bool
) -> None:
    """Run the stages of a training run, in order."""
    if is_cold_start:
        runner.run(workspace, "count")
        runner.run(workspace, "index")
        return

    # Fit the recall paths on all but the held-out events, and index their vectors.
    runner.run(workspace, "count")
    runner.run(workspace, "fit", library="torch")
    runner.run(workspace, "index")

    # On the held-out events, tune the fusion of the paths and fit the ranker.
    runner.run(workspace, "tune")
    runner.run(workspace, "rank", library="lightgbm")

    # Do the same on a replay of those events, for the times when live events are coming in.
    if workspace.read_metadata().validation.live_cases:
        runner.run(workspace, "tune_live")
        runner.run(workspace, "rank_live", library="torch")

    # Score the draft against the live version, while some events are still new to both.
    if has_gate:
        runner.run(workspace, "compare")
        if _may_have_lost_to_head_start(workspace):
            runner.run(workspace, EQUALISE_STAGE, library="torch")
            runner.run(workspace, "index")
            runner.run(workspace, "compare")

    # Let the paths learn the held-out events too, and index their final vectors.
    runner.run(workspace, "catch_up", library="torch")
    runner.run(workspace, "index")

    # Check that catching up has not broken the draft that was scored.
    if has_gate:
        runner.run(workspace, "recheck")


def _may_have_lost_to_head_start(workspace: Workspace) -> bool:
    """Say whether the live version may be ahead only because it has learned held-out events."""
    findings = workspace.read_metadata().require_gate()
    return is_score_worse(findings) and findings.head_start > 0


def _has_too_few_events(data: Dataset) -> bool:
    return len(data.events) < MIN_TRAINING_EVENTS or not _has_sequences(data)


def _has_sequences(data: Dataset) -> bool:
    all_events = np.ones(len(data.events), bool)
    return has_sequences(data.events, all_events)


def _require_trainable(data: Dataset, settings: Settings) -> None:
    """Raise an InputError if the events cannot be learned from or split, before torch loads."""
    if not _has_sequences(data):
        raise InputError(
            "There is nothing to learn from: no user has training events on two different items. "
            "Export a longer period, or check --user-col, --item-col and the config's [events] "
            "with `nextpick inspect`. To start without a history, give only --items."
        )
    validation_split(data.events, settings.split)


def _record_start(
    workspace: Workspace, data: Dataset, settings: Settings, is_cold_start: bool
) -> None:
    """Record the metadata that is known before the first stage."""
    config = settings.model_dump(mode="json", include=RECORDED_SETTINGS)
    config |= dump_path_settings(settings)
    with workspace.edit_metadata() as metadata:
        metadata.release = version("nextpick")
        metadata.config = RecordedSettings(**config)
        metadata.data = _summarise_data(data)
        metadata.is_cold_start = is_cold_start
        metadata.trained = to_iso(now_micros())


def _summarise_data(data: Dataset) -> DataSummary:
    log = data.events
    times = log.times[log.times != NO_TIME]
    return DataSummary(
        events=len(log),
        users=int(np.count_nonzero(log.lengths)),
        items=int(np.count_nonzero(np.bincount(log.items))),
        catalogue=len(data.items),
        first=to_iso(times.min()) if len(times) else None,
        last=to_iso(times.max()) if len(times) else None,
    )


def _announce_start(workspace: Workspace, started: float) -> None:
    """Tell the user how much data the run has, and how long it may take."""
    plan = workspace.plan
    if plan.deadline is None:
        budget = f"{plan.settings.steps:,} steps for each model"
    else:
        budget = f"{(plan.deadline - started) / 60:.3g} min"
    summary = workspace.read_metadata().data
    note(
        f"Training on {summary.events:,} events by {summary.users:,} users "
        f"on {summary.items:,} items, with a budget of {budget}"
    )


def _save_input(workspace: Workspace, training_input: TrainingInput, is_cold_start: bool) -> None:
    """Save the data, and the pipelines that the draft serves with unless `tune` replaces them."""
    training_input.save(workspace)
    pipeline = COLD_START_PIPELINE if is_cold_start else UNTUNED_PIPELINE
    for seen in SEEN_MODES:
        pipeline.save(workspace.draft.pipeline(seen))


def _prepare_gate(
    workspace: Workspace, training_input: TrainingInput, baseline: GateBaseline, is_cold_start: bool
) -> None:
    """Record the gate's findings on the data, to which its stages add those on the models."""
    findings = baseline.prepare(workspace, training_input)
    if is_cold_start:
        findings.skipped = "there are too few events to hold any out"
    with workspace.edit_metadata() as metadata:
        metadata.gate = findings


def _warn_if_late(plan: RunPlan) -> None:
    if plan.deadline is None:
        return
    delay = time.time() - plan.deadline
    if delay > MAX_UNREPORTED_DELAY_SECONDS:
        warn(f"The run was {delay:.0f} s late and the models got little time. Raise --minutes.")
