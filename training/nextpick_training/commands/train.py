"""`nextpick train`."""

import time
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from nextpick.cli.options import Common
from nextpick.cli.tables import text_table
from nextpick.config import Settings
from nextpick.errors import InputError, RefusedError
from nextpick.making.runs import exclusive_run
from nextpick.terminal import note, warn
from nextpick.versions.overview import served_score
from nextpick.versions.registry import Registry
from nextpick_training.commands.extras import require_training_extra
from nextpick_training.commands.options import BudgetOptions, InputOptions
from nextpick_training.commands.schedule import repeat, seconds_in
from nextpick_training.gathering.material import gather
from nextpick_training.gathering.sources import from_files, from_live_version
from nextpick_training.gating.verdict import scores_in_words
from nextpick_training.torchrun import leading
from nextpick_training.training_run import train_and_publish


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
    force: Annotated[bool, Option("--force", help="Go live even if the gate refuses.")] = False,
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
        common.show(result, f"{scores}\n\n{_outcome(result)}", one_line=bool(settings.every))
        if gate is not None:
            _tell_verdict(result["version"], gate, served_score(result["validation"]))

    with leading():
        if settings.every is None:
            run()
        else:
            repeat(run, seconds_in(settings.every))


def train_once(
    events: list[Path], settings: Settings, promote: bool, force: bool = False
) -> dict[str, Any]:
    registry, began = Registry.of(settings), time.time()
    files = from_files(events, registry, settings) if events else None
    reading = time.time() - began
    with exclusive_run(settings) as run:
        registry = run.registry
        started, base = time.time() - reading, registry.state(exact=True).live
        source = files or from_live_version(registry, settings)
        material = gather(source, run.store, registry)
        material.check_scenarios(settings.all_scenarios)
        manifest = train_and_publish(material, settings, started, not events, force, **source.facts)
        promote &= not manifest.refused
        promoted = promote and registry.promote(manifest.version, replacing=base)
        if promote and not promoted:
            warn("Someone made another version live meanwhile, and that one stays.")
    return {
        "version": manifest.version,
        "promoted": promoted,
        "seconds": round(time.time() - started, 1),
        "paths": list(manifest.facts["training"]),
        **{name: manifest.facts[name] for name in ("data", "validation")},
        "matched": material.matched,
        "gate": manifest.facts.get("gate"),
        **run.cleaned,
    }


def _outcome(result: dict[str, Any]) -> str:
    if result["promoted"]:
        return "Version {version} is live".format(**result)
    return "Version {version} is not live. To use it: nextpick models promote {version}".format(
        **result
    )


def _tell_verdict(version: str, gate: dict[str, Any], own_validation: float | None) -> None:
    findings = " ".join([*gate["reasons"], scores_in_words(gate, own_validation)])
    if gate["verdict"] == "refused":
        raise RefusedError(
            f"The gate refused version {version}, and {gate['against']} stays live. {findings} "
            "Check the input with `nextpick inspect`. If the change is meant, train with --force."
        )
    if gate["verdict"] == "forced":
        warn(f"Without --force the gate would have refused it. {findings}")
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
