"""`nextpick train`."""

import time
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from nextpick.cli.options import Common
from nextpick.cli.tables import text_table
from nextpick.config import Settings
from nextpick.errors import NextpickError
from nextpick.stores.opening import open_store
from nextpick.terminal import warn
from nextpick.versions.registry import Registry
from nextpick_training.commands.options import BudgetOptions, InputOptions
from nextpick_training.commands.schedule import repeat, seconds_in
from nextpick_training.gathering.material import gather
from nextpick_training.gathering.sources import from_files, from_live_version
from nextpick_training.gathering.tidying import tidy
from nextpick_training.training_run import require_training_extra, train_and_publish


def train(
    budget: BudgetOptions,
    inputs: InputOptions,
    common: Common,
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
    every: Annotated[
        str | None, Option(metavar="6h", help="Keep running, and start again this often.")
    ] = None,
) -> None:
    """Learn from files and live events together, and publish a model version."""
    settings = common.settings(inputs, budget, split=split, every=every)
    require_training_extra()

    def run() -> None:
        result = train_once(events or [], settings, promote=not no_promote)
        name, scores = result["version"], _scores(result["validation"], settings.seen)
        outcome = (
            "is live"
            if result["promoted"]
            else f"is published. To use it: nextpick models promote {name}"
        )
        common.show(result, f"{scores}\n\nVersion {name} {outcome}", one_line=bool(settings.every))

    if settings.every is None:
        run()
    else:
        repeat(run, seconds_in(settings.every))


def train_once(events: list[Path], settings: Settings, promote: bool) -> dict[str, Any]:
    registry, began = Registry(settings.registry_url), time.time()
    files = from_files(events, registry, settings) if events else None
    reading = time.time() - began
    with registry.training(), closing(open_store(settings)) as store:
        started = time.time() - reading
        source = files or from_live_version(registry, settings)
        material = gather(source, store, registry)
        material.check_scenarios(settings.scenarios)
        manifest = train_and_publish(material, settings, started, not events, **source.facts)
        promoted = promote and registry.promote(manifest.version)
        try:
            tidied = tidy(registry, store, settings)
        except (NextpickError, OSError) as error:
            warn(f"The version is published, but tidying up must wait for the next run: {error}")
            tidied = {"pruned": 0, "trimmed": 0}
    return {
        "version": manifest.version,
        "promoted": promoted,
        "seconds": round(time.time() - started, 1),
        "paths": list(manifest.facts["training"]),
        **{name: manifest.facts[name] for name in ("data", "validation")},
        **tidied,
    }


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
