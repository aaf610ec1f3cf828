"""`nextpick evaluate`."""

import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from nextpick.cli.options import CommonOptions
from nextpick.config.rules import SeenMode
from nextpick.config.settings import Settings, SplitName
from nextpick.errors import InputError
from nextpick.stages.inputs import TrainingInput
from nextpick.util.console import note
from nextpick_training.commands.extras import require_training_extra
from nextpick_training.commands.options import BudgetOptions, InputOptions
from nextpick_training.commands.torchrun import run_as_leader
from nextpick_training.common.splits import split_for_testing
from nextpick_training.evaluation.holdout import Holdout
from nextpick_training.ingest.dataset import read_dataset
from nextpick_training.report.destination import require_writable
from nextpick_training.report.runs import SeedRun, run_seed
from nextpick_training.report.summary import summarise
from nextpick_training.report.text import format_summary

SEED_LIMIT = 2**32
REPORT_PACKAGES = ("jinja2", "matplotlib")


def evaluate(
    events: Annotated[list[Path], Argument(help="Event files, or a MovieLens folder.")],
    budget: BudgetOptions,
    inputs: InputOptions,
    common: CommonOptions,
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
) -> None:
    """Train without the test events, then score each path and the pipeline. Publishes nothing."""
    started = time.time()
    settings = common.settings(inputs, budget, split=split, seen=seen)
    if settings.seed + seeds > SEED_LIMIT:
        raise InputError(f"Every seed must be below {SEED_LIMIT:,}. Lower --seed.")
    require_training_extra(*(REPORT_PACKAGES if report else ()))
    if report:
        require_writable(report, [*events, settings.items, settings.users, common.config])
    with run_as_leader():
        holdout = _hold_out(events, settings)
        trials = _run_trials(holdout, settings, seeds, started)
    summary = summarise(holdout, trials)
    common.print_result(summary, format_summary(summary))
    if report:
        # A plain install has neither of the packages that this imports.
        from nextpick_training.report.html import render_page

        source = ", ".join(path.absolute().name for path in events)
        page = render_page(summary, holdout, trials[0], source)
        report.write_text(page, encoding="utf-8", errors="replace")
        note(f"Wrote {report}")


def _hold_out(events: list[Path], settings: Settings) -> Holdout:
    everything, reading = read_dataset(events, settings)
    rules = reading.rules(settings)
    data = TrainingInput(everything, rules).training_data
    if not len(data.events):
        raise InputError("No event counts as a positive. Check [events] in the config.")
    split = split_for_testing(data.events, settings.split).with_timeline(everything, rules)
    cases = split.sample_cases(data.events, settings.seen, settings.seed)
    if not cases:
        raise InputError(
            "There is nothing to test on: no user's held-out events hold an item new to them. "
            "Export a longer period, or use --seen allow."
        )
    return Holdout(data, split, cases, settings.seen, settings.seed, rules)


def _run_trials(holdout: Holdout, settings: Settings, seeds: int, started: float) -> list[SeedRun]:
    """Reading the input counts against the first seed's minutes, as it does in `train`."""
    trials = []
    for place in range(seeds):
        seeded = settings.model_copy(update={"seed": settings.seed + place})
        if seeds > 1:
            note(f"Seed {seeded.seed} ({place + 1} of {seeds})")
        trials.append(run_seed(holdout, seeded, time.time() if place else started))
    return trials
