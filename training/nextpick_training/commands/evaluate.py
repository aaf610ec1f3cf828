"""`nextpick evaluate` measures the quality of the recommendations on held-out events."""

import time
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from nextpick.cli.options import CommonOptions, TextModelFlag
from nextpick.config.rules import SeenMode
from nextpick.config.settings import Settings, SplitName
from nextpick.errors import InputError
from nextpick.stages.inputs import TrainingInput
from nextpick.util.console import note
from nextpick_training.commands.extras import require_training_extra
from nextpick_training.commands.options import BudgetOptions, EventFiles, InputOptions
from nextpick_training.commands.torchrun import run_as_leader
from nextpick_training.common.splits import MAX_REPLAY_CASES, split_for_testing
from nextpick_training.evaluation.holdout import Holdout
from nextpick_training.ingest.dataset import read_dataset
from nextpick_training.ingest.sources import choose_input_sources
from nextpick_training.report.destination import require_writable
from nextpick_training.report.runs import SeedRun, run_seed
from nextpick_training.report.summary import summarise
from nextpick_training.report.text import format_summary

SEED_LIMIT = 2**32
REPORT_PACKAGES = ("jinja2", "matplotlib")


def evaluate(
    budget: BudgetOptions,
    inputs: InputOptions,
    common: CommonOptions,
    events: EventFiles = None,
    split: Annotated[
        SplitName | None,
        Option(help="How test events are cut.", show_default="temporal, if there are times"),
    ] = None,
    seen: Annotated[
        SeenMode | None, Option(help="Whether a user's own items count.", show_default="hide")
    ] = None,
    seeds: Annotated[
        int, Option(min=1, metavar="N", help="Train N times, each with the next seed.")
    ] = 1,
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Also write the results as one web page.")
    ] = None,
    text_model: TextModelFlag = None,
) -> None:
    """Train without the test events, then score each path and the pipeline. Publishes nothing."""
    started = time.time()
    events = events or []
    settings = common.settings(inputs, budget, split=split, seen=seen, text_model=text_model)
    if settings.seed + seeds > SEED_LIMIT:
        raise InputError(f"Every seed must be below {SEED_LIMIT:,}. Lower --seed.")
    if report:
        require_training_extra(*REPORT_PACKAGES)
        require_writable(report, [*events, settings.items, settings.users, common.config])
    else:
        require_training_extra()

    with run_as_leader():
        holdout = _build_holdout(events, settings)
        seed_runs = _run_seeds(holdout, settings, seeds, started)
    summary = summarise(holdout, seed_runs)
    common.print_result(summary, format_summary(summary))
    if report:
        _write_report(report, summary, holdout, seed_runs[0], events)


def _build_holdout(events: list[Path], settings: Settings) -> Holdout:
    """Read the input, and split its positive events into training events and test cases."""
    full_data, read_report = read_dataset(choose_input_sources(events, settings), settings)
    rules = read_report.rules(settings)
    full_input = TrainingInput(full_data, rules)
    positives = full_input.training_data
    if not len(positives.events):
        raise InputError("No event counts as a positive. Check [events] in the config.")
    split = split_for_testing(positives.events, settings.split)
    split = split.with_timeline(full_data, rules, products=full_input.learned_products)
    max_cases = MAX_REPLAY_CASES if split.name == "replay" else None
    cases = split.sample_cases(positives.events, settings.seen, settings.seed, max_cases)
    if not cases:
        raise InputError(
            "There is nothing to test on: no user's held-out events hold an item new to them. "
            "Export a longer period, or use --seen allow."
        )
    return Holdout(positives, split, cases, settings.seen, settings.seed, rules)


def _run_seeds(
    holdout: Holdout, settings: Settings, seed_count: int, command_started: float
) -> list[SeedRun]:
    """Train and score once for each seed.

    Reading the input counts against the first seed's minutes, as it does in `train`.
    """
    seed_runs = []
    for index in range(seed_count):
        seed_settings = settings.model_copy(update={"seed": settings.seed + index})
        if seed_count > 1:
            note(f"Seed {seed_settings.seed} ({index + 1} of {seed_count})")
        started = command_started if index == 0 else time.time()
        seed_runs.append(run_seed(holdout, seed_settings, started))
    return seed_runs


def _write_report(
    path: Path, summary: dict[str, Any], holdout: Holdout, seed_run: SeedRun, events: list[Path]
) -> None:
    # A plain install has neither of the packages that this imports.
    from nextpick_training.report.html import render_page

    input_names = ", ".join(event_path.absolute().name for event_path in events)
    page = render_page(summary, holdout, seed_run, input_names or "the events query")
    path.write_text(page, encoding="utf-8", errors="replace")
    note(f"Wrote {path}")
