"""The stages that training registers. Each imports what it needs only when it runs.

`fit` and `catch_up` load torch, `tune` loads faiss, and `read_items` must work in a plain install.
"""

from nextpick.data.dataset import Dataset
from nextpick.making.workspace import Workspace
from nextpick.terminal import note, warn
from nextpick_training.budget import Budget
from nextpick_training.evaluation.splits import Case, Split, validation_split

FIT_SHARE, TUNE_SHARE = 0.82, 0.35
"""Each is a share of the time left when the stage starts."""

STAGE_SECONDS = 3.0
"""About what a stage takes to start, and to write its files."""

INDEX_SECONDS_PER_ITEM = 1e-4


def _validation(workspace: Workspace, data: Dataset) -> tuple[Split, list[Case]]:
    settings = workspace.plan.settings
    split = validation_split(data.events, settings.split)
    cases = split.cases(data.events, settings.seen, settings.seed)
    return split, [case for case in cases if data.events.positions[case.start] > 0]


def fit(workspace: Workspace) -> None:
    from nextpick_training.fit_paths import fit_paths

    data = Dataset.load(workspace.draft.data)
    split, cases = _validation(workspace, data)
    held_out = int((~split.learned).sum())
    note(f"Fitting; {held_out:,} events are held out for validation ({split.name})")
    later_stages = 5 * STAGE_SECONDS + 2 * INDEX_SECONDS_PER_ITEM * len(data.items)
    budget = Budget.of(workspace.plan).part(FIT_SHARE, reserve=later_stages)
    training = fit_paths(workspace, data, budget, learned=split.learned, validation=cases)
    workspace.record(training=training, validation={"split": split.name, "events": held_out})


def tune(workspace: Workspace) -> None:
    from nextpick_training.tuning.stage import tune_draft

    _, cases = _validation(workspace, Dataset.load(workspace.draft.data))
    note("Tuning the fusion")
    budget = Budget.of(workspace.plan).part(TUNE_SHARE, _index_seconds(workspace) + STAGE_SECONDS)
    facts = tune_draft(workspace.draft, cases, workspace.plan.settings.seen, budget)
    workspace.record(validation=workspace.facts()["validation"] | facts)


def catch_up(workspace: Workspace) -> None:
    data = Dataset.load(workspace.draft.data)
    split = validation_split(data.events, workspace.plan.settings.split)
    if split.learned.all():
        return
    from nextpick_training.fit_paths import fit_paths

    note("Catching up on the held-out events")
    budget = Budget.of(workspace.plan).part(1.0, reserve=_index_seconds(workspace))
    caught_up = fit_paths(workspace, data, budget, learned=split.learned, validation=None)
    workspace.record(catch_up=caught_up)


def read_items(workspace: Workspace) -> None:
    from nextpick_training.reading import read_items

    settings = workspace.plan.settings
    if settings.items is not None:
        data = Dataset.load(workspace.draft.data)
        # A file with several likely ID columns must be keyed as it was in training.
        item_col = settings.item_col or workspace.facts().get("columns", {}).get("item")
        keyed = settings.model_copy(update={"item_col": item_col})
        file = read_items(settings.items, keyed, data.items.kinds)
        if untrained := [name for name in file.columns if name not in data.items.columns]:
            warn(
                f"The models were trained without {', '.join(untrained)}. Train again to use them."
            )
        data = data.with_item_file(file)
        data.save(workspace.draft.data)
        workspace.record(data=workspace.facts()["data"] | {"catalogue": len(data.items)})


def _index_seconds(workspace: Workspace) -> float:
    """What to leave for indexing again and publishing, going by the first indexing."""
    return 1.2 * float(workspace.facts()["seconds"]["index"]) + STAGE_SECONDS
