"""`nextpick train`."""

import time
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from nextpick.cli.options import Common
from nextpick.cli.tables import text_table
from nextpick.versions.registry import Registry
from nextpick_training.commands.options import BudgetOptions, InputOptions
from nextpick_training.reading import read_dataset
from nextpick_training.training_run import require_training_extra, train_and_publish


def train(
    events: Annotated[list[Path], Argument(help="Event files, or a MovieLens folder.")],
    budget: BudgetOptions,
    inputs: InputOptions,
    common: Common,
    split: Annotated[
        Literal["temporal", "leave-one-out"] | None,
        Option(help="How validation is cut.", show_default="temporal, if there are times"),
    ] = None,
    no_promote: Annotated[bool, Option("--no-promote", help="Publish without going live.")] = False,
) -> None:
    """Fit, index, tune and publish a model version."""
    started = time.time()
    settings = common.settings(inputs, budget, split=split)
    registry = Registry(settings.registry_url)
    require_training_extra()
    data, report = read_dataset(events, settings)
    manifest = train_and_publish(data, settings, started, columns=report.columns)
    name, validation = manifest.version, manifest.facts["validation"]
    promoted = not no_promote and registry.promote(name)
    document = {
        "version": name,
        "promoted": promoted,
        "seconds": round(time.time() - started, 1),
        "data": manifest.facts["data"],
        "validation": validation,
    }
    outcome = "is live" if promoted else f"is published. To use it: nextpick models promote {name}"
    common.show(document, f"{_scores(validation, settings.seen)}\n\nVersion {name} {outcome}")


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
        return f"{text}\n\nThe ranker adds {gain:.1%} to rrf."
    return text
