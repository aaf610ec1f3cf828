"""`nextpick evaluate`."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from typer import Argument, Option

from nextpick.cli.options import Common
from nextpick.cli.tables import text_table
from nextpick.config import Seen, SplitName
from nextpick.errors import InputError
from nextpick.making.workspace import Workspace
from nextpick.terminal import note
from nextpick.versions.version import Version
from nextpick_training.commands.options import BudgetOptions, InputOptions
from nextpick_training.evaluation.scoring import Scorer
from nextpick_training.evaluation.splits import split_for_testing
from nextpick_training.reading import read_dataset
from nextpick_training.training_run import make_draft, require_training_extra


def evaluate(
    events: Annotated[list[Path], Argument(help="Event files, or a MovieLens folder.")],
    budget: BudgetOptions,
    inputs: InputOptions,
    common: Common,
    split: Annotated[
        SplitName | None,
        Option(help="How test events are cut.", show_default="temporal, if there are times"),
    ] = None,
    seen: Annotated[
        Seen | None, Option(help="Whether a user's own items count.", show_default="hide")
    ] = None,
) -> None:
    """Train without the test events, then score each path and the pipeline. Publishes nothing."""
    started = time.time()
    settings = common.settings(inputs, budget, split=split, seen=seen)
    require_training_extra()
    data, _ = read_dataset(events, settings)
    test = split_for_testing(data.events, settings.split)
    cases = test.cases(data.events, settings.seen, settings.seed)
    if not cases:
        raise InputError(
            "There is nothing to test on: no user's held-out events hold an item new to them. "
            "Export a longer period, or use --seen allow."
        )
    users = len({case.user for case in cases})
    with TemporaryDirectory(prefix="nextpick-") as folder:
        workspace = Workspace(Path(folder))
        make_draft(workspace, data.keep_events(test.learned), settings, started)
        note(f"Scoring {users:,} users")
        results = Scorer(Version.open(workspace.draft.root), data, test, settings.seen).results(
            cases
        )
        facts = workspace.facts()
    document = {"split": test.name, "seen": settings.seen, "users": users, "results": results}
    rows = [(name, *(f"{x:.4f}" for x in scores.values())) for name, scores in results.items()]
    table = text_table(("", *map(str.upper, results["pipeline"])), rows)
    common.show(
        document | {name: facts[name] for name in ("validation", "training", "seconds")},
        f"Test ({test.name}, {users:,} users)\n{table}",
    )
