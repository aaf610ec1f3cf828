"""From a data set to a draft version, and on to the registry."""

import time
from importlib.metadata import version
from typing import Any

import numpy as np

from nextpick.config.rules import SEEN_MODES
from nextpick.config.settings import Settings
from nextpick.data.dataset import Dataset
from nextpick.data.events import NO_TIME, now_micros, to_iso
from nextpick.errors import InputError
from nextpick.recall.paths import PATHS
from nextpick.registry.manifest import Manifest
from nextpick.registry.registry import Registry
from nextpick.settings_loader import dump_path_settings
from nextpick.stages.inputs import TrainingInput
from nextpick.stages.runner import StageRunner
from nextpick.stages.workspace import Workspace, open_workspace
from nextpick.util.console import note, warn
from nextpick_training.common.budget import make_plan
from nextpick_training.common.splits import has_sequences, validation_split
from nextpick_training.pipeline.preload import LIBRARY_LOADERS, SHARED_LOADER
from nextpick_training.pipeline.untuned import COLD_START_PIPELINE, UNTUNED_PIPELINE
from nextpick_training.promotion.baseline import GateBaseline
from nextpick_training.promotion.verdict import is_score_worse

RECORDED_SETTINGS = {"minutes", "steps", "seed", "seen", "ranker", "exact_search_limit", *PATHS}
MIN_TRAINING_EVENTS = 100


def train_and_publish(
    training_input: TrainingInput,
    settings: Settings,
    started: float,
    may_start: bool = False,
    force: bool = False,
    **facts: Any,
) -> Manifest:
    """The version is published whatever the gate says, and carries its verdict."""
    registry = Registry.from_settings(settings)
    baseline = GateBaseline.from_registry(registry)
    with open_workspace(registry.drafts) as workspace:
        train_draft(workspace, training_input, settings, started, may_start, baseline)
        if baseline is not None:
            workspace.record_metadata(
                gate=baseline.decide_verdict(workspace.read_metadata(), training_input, force)
            )
        return registry.publish(workspace.draft.root, workspace.read_metadata() | facts)


def train_draft(
    workspace: Workspace,
    training_input: TrainingInput,
    settings: Settings,
    started: float,
    may_start: bool = False,
    baseline: GateBaseline | None = None,
) -> None:
    """With `may_start`, too few events give a version that needs none, rather than an error."""
    starting = _is_starting(training_input.training_data, settings, may_start)
    with StageRunner(SHARED_LOADER, None if starting else LIBRARY_LOADERS) as runner:
        _begin(workspace, training_input, settings, started, starting, runner.wait_until_ready())
        if baseline is not None:
            too_few = {"skipped": "there are too few events to hold any out"} if starting else {}
            workspace.record_metadata(gate=baseline.prepare(workspace, training_input) | too_few)
        runner.run(workspace, "fit", library=None if starting else "torch")
        runner.run(workspace, "index")
        if not starting:
            runner.run(workspace, "tune")
            runner.run(workspace, "rank", library="lightgbm")
            if baseline is not None:
                _compare(runner, workspace)
            runner.run(workspace, "catch_up", library="torch")
            runner.run(workspace, "index")
            if baseline is not None:
                runner.run(workspace, "recheck")
    if (deadline := workspace.plan.deadline) and (late := time.time() - deadline) > 1:
        warn(f"The run was {late:.0f} s late and the models got little time. Raise --minutes.")


def _compare(runner: StageRunner, workspace: Workspace) -> None:
    """The live version may be ahead only because it has learned most of the held-out events."""
    runner.run(workspace, "compare")
    if is_score_worse(gate := workspace.read_metadata()["gate"]) and gate["head_start"]:
        runner.run(workspace, "level", library="torch")
        runner.run(workspace, "index")
        runner.run(workspace, "compare")


def _is_starting(data: Dataset, settings: Settings, may_start: bool) -> bool:
    """Then only the paths that need no events are fitted."""
    learnable = has_sequences(data.events, np.ones(len(data.events), bool))
    if may_start and (not learnable or len(data.events) < MIN_TRAINING_EVENTS):
        note(
            f"The learned paths join once there are {MIN_TRAINING_EVENTS} events, "
            "and users with several."
        )
        return True
    if not learnable:
        raise InputError(
            "There is nothing to learn from: no user has training events on two different items. "
            "Export a longer period, or check --user-col, --item-col and the config's [events] "
            "with `nextpick inspect`. To start without a history, give only --items."
        )
    validation_split(data.events, settings.split)  # Refused here, before torch loads.
    return False


def _begin(
    workspace: Workspace,
    training_input: TrainingInput,
    settings: Settings,
    started: float,
    starting: bool,
    import_seconds: float,
) -> None:
    data = training_input.training_data
    plan, summary = (
        make_plan(settings, len(data.events), started, data.active_item_count),
        _summary(data),
    )
    plan = plan.model_copy(update={"import_seconds": import_seconds})
    if plan.deadline is None:
        limit = f"{settings.steps:,} steps for each model"
    else:
        limit = f"at most {(plan.deadline - started) / 60:.3g} minutes"
    note(
        f"Training on {summary['events']:,} events by {summary['users']:,} users "
        f"on {summary['items']:,} items, in {limit}"
    )
    config = settings.model_dump(mode="json", include=RECORDED_SETTINGS)
    config |= dump_path_settings(settings)
    workspace.initialise(plan, nextpick=version("nextpick"), config=config, data=summary)
    workspace.record_metadata(starting=starting, trained=to_iso(now_micros()))
    training_input.save(workspace)
    for seen in SEEN_MODES:
        (COLD_START_PIPELINE if starting else UNTUNED_PIPELINE).save(workspace.draft.pipeline(seen))


def _summary(data: Dataset) -> dict[str, Any]:
    log = data.events
    times = log.times[log.times != NO_TIME]
    return {
        "events": len(log),
        "users": int(np.count_nonzero(log.lengths)),
        "items": int(np.count_nonzero(np.bincount(log.items))),
        "catalogue": len(data.items),
        "first": to_iso(times.min()) if len(times) else None,
        "last": to_iso(times.max()) if len(times) else None,
    }
