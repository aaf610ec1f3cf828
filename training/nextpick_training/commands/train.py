"""`nextpick train`."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from nextpick.catalogue.losses import format_loss_refusal
from nextpick.cli.options import CommonOptions
from nextpick.config.settings import Settings
from nextpick.errors import InputError, RefusedError
from nextpick.registry.overview import served_ndcg
from nextpick.registry.pointer import Pointer
from nextpick.registry.registry import Registry
from nextpick.stages.run import clean_up_alone, exclusive_run
from nextpick.util.console import note, text_table, warn
from nextpick_training.commands.extras import require_training_extra
from nextpick_training.commands.options import BudgetOptions, InputOptions
from nextpick_training.commands.repeat import parse_interval, run_repeatedly
from nextpick_training.commands.torchrun import run_as_leader
from nextpick_training.pipeline.join import load_training_input
from nextpick_training.pipeline.run import train_and_publish
from nextpick_training.pipeline.sources import (
    TrainingSource,
    read_source_from_files,
    read_source_from_live_version,
)
from nextpick_training.promotion.items_file import check_items_file, publish_items_file
from nextpick_training.promotion.verdict import describe_scores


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
        Literal["temporal", "leave-one-out"] | None,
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
) -> None:
    """Learn from files and live events together, and publish a model version."""
    settings = common.settings(inputs, budget, split=split, every=every)
    if settings.split == "sampled":
        raise InputError("The sampled split is for `evaluate`. Set split to another, or unset it.")
    require_training_extra()

    def run() -> None:
        result = train_once(events or [], settings, promote=not no_promote, force=force)
        scores, gate = _scores(result["validation"], settings.seen), result["gate"]
        common.print_result(
            result, f"{scores}\n\n{_outcome(result)}", one_line=bool(settings.every)
        )
        if gate is not None:
            _tell_verdict(result["version"], gate, served_ndcg(result["validation"]))
        if result["items"]["refused"]:
            raise RefusedError(format_loss_refusal(result["items"]["lost"]))

    with run_as_leader():
        if settings.every is None:
            run()
        else:
            run_repeatedly(run, parse_interval(settings.every))


def train_once(
    events: list[Path], settings: Settings, promote: bool, force: bool = False
) -> dict[str, Any]:
    registry, began = Registry.from_settings(settings), time.time()
    files = _read_files(events, registry, settings) if events else None
    reading = time.time() - began
    with exclusive_run(settings) as run:
        registry = run.registry
        started = time.time() - reading
        before = registry.pointer(fresh=True)
        source = files or read_source_from_live_version(registry, settings)
        lost = check_items_file(source.item_file, registry, force, promote)
        items_refused = bool(lost) and not force
        if items_refused:
            source = replace(source, item_file=None)
        training_input = load_training_input(source, run.store, registry)
        training_input.check_scenarios(settings.all_scenarios)
        manifest = train_and_publish(
            training_input, settings, started, not events, force, **source.metadata
        )
        promoted = (
            promote and not manifest.is_refused and _promote(manifest.version, registry, before)
        )
        items_are_live = promoted and source.item_file is not None
        if promote and manifest.is_refused and source.item_file is not None:
            items_are_live = publish_items_file(
                source.item_file, training_input.edits, registry, before.catalogue
            )
    return {
        "version": manifest.version,
        "promoted": promoted,
        "seconds": round(time.time() - started, 1),
        "paths": list(manifest.facts["training"]),
        **{name: manifest.facts[name] for name in ("data", "validation")},
        "matched": training_input.matched_live_events,
        "gate": manifest.facts.get("gate"),
        "items": {"live": items_are_live, "refused": items_refused, "lost": lost},
        **run.cleanup_counts,
    }


def _read_files(events: list[Path], registry: Registry, settings: Settings) -> TrainingSource:
    """Read the files. If they are unusable, clean up all the same, so that erased users go."""
    try:
        return read_source_from_files(events, registry, settings)
    except InputError:
        clean_up_alone(settings)
        raise


def _promote(version: str, registry: Registry, before: Pointer) -> bool:
    """A rollback, or a catalogue that was restored, during the run stands."""
    promoted = registry.promote(version, before.live, before.catalogue)
    if not promoted:
        warn("Someone changed the live version or the catalogue meanwhile, and that stays.")
    return promoted


def _outcome(result: dict[str, Any]) -> str:
    if result["promoted"]:
        return "Version {version} is live".format(**result)
    text = "Version {version} is not live. To use it: nextpick models promote {version}"
    if result["items"]["live"]:
        text += "\nThe items file is sound and has become the catalogue all the same."
    return text.format(**result)


def _tell_verdict(version: str, gate: dict[str, Any], own_validation: float | None) -> None:
    findings = " ".join([*gate["reasons"], describe_scores(gate, own_validation)])
    if gate["verdict"] == "refused":
        raise RefusedError(
            f"The gate refused version {version}, and {gate['against']} stays live. {findings} "
            "Check the input with `nextpick inspect`. If the change is meant, train with --force. "
            "Without it, a change goes live once several days' runs have shown it to be sound."
        )
    if gate["verdict"] == "forced":
        warn(f"Without --force the gate would have refused it. {findings}")
    elif "accepted" in gate:
        warn(f"{gate['accepted']} {describe_scores(gate, own_validation)}")
    else:
        note(f"It passed the gate. {findings}")


def _scores(validation: dict[str, Any], seen: str) -> str:
    if (mode := validation["modes"].get(seen)) is None:
        return "There were too few events to validate on, so the fusion is not tuned."
    scores = sorted(mode["ndcg@10"].items(), key=lambda entry: -entry[1])
    rows = [
        (name, f"{score:.4f}", mode["fusion"]["weights"].get(name, "")) for name, score in scores
    ]
    heading = f"Validation ({validation['split']}, {mode['users']:,} users)"
    text = f"{heading}\n{text_table(('path', 'NDCG@10', 'weight'), rows)}"
    if (ranker := mode.get("ranker", {})).get("kept"):
        gain = ranker["ranked"] / max(ranker["fused"], 1e-9) - 1
        return f"{text}\n\nThe ranker adds {gain:.1%} to rrf, from {', '.join(ranker['paths'])}."
    return text
