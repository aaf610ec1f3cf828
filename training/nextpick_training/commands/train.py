"""`nextpick train` trains a model version, publishes it, and makes it live if it is good."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from nextpick.catalogue.losses import format_loss_refusal
from nextpick.cli.options import CommonOptions, TextModelFlag
from nextpick.config.settings import Settings
from nextpick.errors import InputError, RefusedError
from nextpick.registry.metadata import GateFindings, ModeValidation, Validation
from nextpick.registry.pointer import Pointer
from nextpick.registry.registry import Registry
from nextpick.stages.run import clean_up_without_run, exclusive_run
from nextpick.util.console import note, text_table, warn
from nextpick_training.commands.extras import require_training_extra
from nextpick_training.commands.options import BudgetOptions, InputOptions
from nextpick_training.commands.repeat import parse_interval, run_repeatedly
from nextpick_training.commands.torchrun import run_as_leader
from nextpick_training.ingest.sources import choose_input_sources
from nextpick_training.ingest.table_source import InputSources
from nextpick_training.pipeline.run import train_and_publish
from nextpick_training.pipeline.sources import BaseData, read_export, read_live_version
from nextpick_training.pipeline.training_input import load_training_input
from nextpick_training.promotion.items_file import check_items_file, publish_items_file
from nextpick_training.promotion.verdict import describe_scores

MIN_NDCG_DIVISOR = 1e-9
"""Keeps a relative gain finite when the score that it is measured against is 0."""


def train(
    budget: BudgetOptions,
    inputs: InputOptions,
    common: CommonOptions,
    events: Annotated[
        list[Path] | None,
        Argument(
            help="Event files, or a MovieLens folder.",
            show_default="what the live version learned from",
        ),
    ] = None,
    split: Annotated[
        Literal["temporal", "replay", "leave-one-out", "last-basket"] | None,
        Option(help="How validation is cut.", show_default="temporal, if there are times"),
    ] = None,
    no_promote: Annotated[bool, Option("--no-promote", help="Publish without going live.")] = False,
    force: Annotated[
        bool,
        Option("--force", help="Go live even if the gate refuses the models or the items file."),
    ] = False,
    every: Annotated[
        str | None, Option(metavar="6h", help="Keep running, and start again this often.")
    ] = None,
    text_model: TextModelFlag = None,
) -> None:
    """Learn from files and live events together, and publish a model version."""
    settings = common.settings(inputs, budget, split=split, every=every, text_model=text_model)
    if settings.split == "sampled":
        raise InputError("The sampled split is for `evaluate`. Set split to another, or unset it.")
    require_training_extra()

    def run() -> None:
        sources = choose_input_sources(events or [], settings)
        result = train_once(sources, settings, promote=not no_promote, force=force)
        _report_result(result, settings, common)

    with run_as_leader():
        if settings.every is None:
            run()
        else:
            run_repeatedly(run, parse_interval(settings.every))


def train_once(
    sources: InputSources, settings: Settings, promote: bool, force: bool = False
) -> dict[str, Any]:
    """Make one training run, and return the result that `train --json` prints.

    Without a source of events, the run continues from the live version's data. With `force`,
    neither the promotion gate nor the check of the items file can refuse the new version.
    """
    registry = Registry.from_settings(settings)
    reading_started = time.time()
    base_data = _read_export(sources, registry, settings) if sources.events else None
    reading_seconds = time.time() - reading_started

    with exclusive_run(settings) as run:
        registry = run.registry
        # Reading the input counts against the time budget. Waiting for another run does not.
        started = time.time() - reading_seconds
        pointer_before = registry.pointer(fresh=True)
        if base_data is None:
            base_data = read_live_version(sources, registry, settings)

        item_losses = check_items_file(base_data.item_file, registry, force, promote)
        items_refused = bool(item_losses) and not force
        if items_refused:
            base_data = replace(base_data, item_file=None)

        training_input = load_training_input(base_data, run.store, registry, settings, run.feed)
        training_input.check_scenarios(settings.all_scenarios)
        allow_cold_start = not sources.events
        manifest = train_and_publish(
            training_input, settings, started, allow_cold_start, force, metadata=base_data.metadata
        )

        promoted = False
        items_are_live = False
        if promote and not manifest.is_refused:
            promoted = _promote(manifest.version, registry, pointer_before)
            items_are_live = promoted and base_data.item_file is not None
        elif promote and base_data.item_file is not None:
            # The gate refused the models, but the catalogue can still be brought up to date.
            items_are_live = publish_items_file(
                base_data.item_file, training_input.edits, registry, pointer_before.catalogue
            )

    metadata = manifest.metadata
    return {
        "version": manifest.version,
        "promoted": promoted,
        "seconds": round(time.time() - started, 1),
        "paths": list(metadata.training),
        "data": metadata.data.model_dump(),
        "validation": metadata.validation.model_dump(),
        "matched": training_input.matched_live_events,
        "gate": None if metadata.gate is None else metadata.gate.model_dump(),
        "items": {"live": items_are_live, "refused": items_refused, "lost": item_losses},
        **run.cleanup_counts,
    }


def _read_export(sources: InputSources, registry: Registry, settings: Settings) -> BaseData:
    """Read the input. If it is unusable, still clean up, so that erased users are removed."""
    try:
        return read_export(sources, registry, settings)
    except InputError:
        clean_up_without_run(settings)
        raise


def _promote(version: str, registry: Registry, pointer_before: Pointer) -> bool:
    """Make a version live, unless someone rolled back or restored a catalogue during the run."""
    promoted = registry.promote(version, pointer_before.live, pointer_before.catalogue)
    if not promoted:
        warn("Someone changed the live version or the catalogue meanwhile, and that stays.")
    return promoted


def _report_result(result: dict[str, Any], settings: Settings, common: CommonOptions) -> None:
    """Print a run's result. Raise a `RefusedError` if its models or its items file were refused."""
    validation = Validation.model_validate(result["validation"])
    text = f"{_format_scores(validation, settings.seen)}\n\n{_format_outcome(result)}"
    common.print_result(result, text, one_line=bool(settings.every))
    if result["gate"] is not None:
        gate = GateFindings.model_validate(result["gate"])
        _report_verdict(result["version"], gate, validation.served_ndcg)
    if result["items"]["refused"]:
        raise RefusedError(format_loss_refusal(result["items"]["lost"]))


def _format_outcome(result: dict[str, Any]) -> str:
    """Say whether the new version is live."""
    version = result["version"]
    if result["promoted"]:
        return f"Version {version} is live"
    text = f"Version {version} is not live. To use it: nextpick models promote {version}"
    if result["items"]["live"]:
        text += "\nThe items file is sound and has become the catalogue all the same."
    return text


def _report_verdict(version: str, gate: GateFindings, validation_ndcg: float | None) -> None:
    """Print the promotion gate's verdict, or raise a `RefusedError` if it refused the version."""
    scores = describe_scores(gate, validation_ndcg)
    findings = " ".join([*gate.reasons, scores])
    if gate.verdict == "refused":
        raise RefusedError(
            f"The gate refused version {version}, and {gate.against} stays live. {findings} "
            "Check the input with `nextpick inspect`. If the change is meant, train with --force. "
            "Without it, a change goes live once several days' runs have shown it to be sound."
        )
    if gate.verdict == "forced":
        warn(f"Without --force the gate would have refused it. {findings}")
    elif gate.accepted is not None:
        warn(f"{gate.accepted} {scores}")
    else:
        note(f"It passed the gate. {findings}")


def _format_scores(validation: Validation, seen_mode: str) -> str:
    """Make a table of the validation scores, and another of the live pipeline's if there is one."""
    results = validation.modes.get(seen_mode)
    if results is None:
        return "There were too few events to validate on, so the fusion is not tuned."
    heading = f"Validation ({validation.split}, {results.users:,} users)"
    text = f"{heading}\n{_format_pipeline_scores(results)}"
    if validation.live_ndcg is not None:
        heading = f"While live events are coming in (replay, {validation.live.users:,} users)"
        text += f"\n\n{heading}\n{_format_pipeline_scores(validation.live)}"
    return text


def _format_pipeline_scores(results: ModeValidation) -> str:
    """Make a table of each recall path's validation score and fusion weight, the best first."""
    scores = results.ndcg
    weights = results.fusion.weights
    best_first = sorted(scores, key=lambda name: -scores[name])
    rows = [(name, f"{scores[name]:.4f}", weights.get(name, "")) for name in best_first]
    text = text_table(("path", "NDCG@10", "weight"), rows)

    ranker = results.ranker
    if ranker.kept:
        gain = ranker.ranked / max(ranker.fused, MIN_NDCG_DIVISOR) - 1
        text += (
            f"\n\nThe ranker raises rrf, the merged list, by {gain:.1%} to {ranker.ranked:.4f}. "
            f"It reads {', '.join(ranker.paths)}."
        )
    return text
