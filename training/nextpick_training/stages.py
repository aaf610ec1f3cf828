"""The stages that training registers. Each imports what it needs only when it runs.

`fit` and `catch_up` load torch, `tune` loads faiss, `rank` and `ablate` load LightGBM, and
`read_items` must work in a plain install.
"""

from nextpick.config import Seen
from nextpick.data.dataset import Dataset
from nextpick.making.workspace import Workspace
from nextpick.terminal import note, warn
from nextpick_training.budget import Budget
from nextpick_training.evaluation.splits import Case, Split, validation_cases, validation_split
from nextpick_training.timetable import Timetable


def _validation(workspace: Workspace, data: Dataset) -> tuple[Split, dict[Seen, list[Case]]]:
    settings = workspace.plan.settings
    split = validation_split(data.events, settings.split)
    return split, validation_cases(data.events, split, settings.seen, settings.seed)


def _budget(workspace: Workspace, stage: str) -> Budget:
    return Timetable(**workspace.facts()["timetable"]).budget(stage, workspace)


def fit(workspace: Workspace) -> None:
    from nextpick_training.fit_paths import fit_paths

    data = Dataset.load(workspace.draft.data)
    split, cases = _validation(workspace, data)
    held_out = int((~split.learned).sum())
    note(f"Fitting; {held_out:,} events are held out for validation ({split.name})")
    workspace.record(timetable=vars(Timetable.of(workspace.plan, data, held_out, cases)))
    training = fit_paths(
        workspace, data, _budget(workspace, "fit"), learned=split.learned, validation=cases
    )
    workspace.record(training=training, validation={"split": split.name, "events": held_out})


def tune(workspace: Workspace) -> None:
    from nextpick_training.tuning.fusion_stage import tune_draft

    _, cases = _validation(workspace, Dataset.load(workspace.draft.data))
    note("Tuning the fusion")
    modes = tune_draft(workspace, cases, _budget(workspace, "tune"))
    workspace.record(validation=workspace.facts()["validation"] | {"modes": modes})


def rank(workspace: Workspace) -> None:
    from nextpick_training.tuning.ranker_stage import add_rankers

    note("Fitting the ranker")
    validation = workspace.facts()["validation"]
    for seen, facts in add_rankers(workspace, _budget(workspace, "rank")).items():
        validation["modes"][seen]["ranker"] = facts
    workspace.record(validation=validation)


def catch_up(workspace: Workspace) -> None:
    data = Dataset.load(workspace.draft.data)
    split = validation_split(data.events, workspace.plan.settings.split)
    if split.learned.all():
        return
    from nextpick_training.fit_paths import fit_paths

    note("Catching up on the held-out events")
    budget = _budget(workspace, "catch_up")
    workspace.record(
        catch_up=fit_paths(workspace, data, budget, learned=split.learned, validation=None)
    )


def ablate(workspace: Workspace) -> None:
    from nextpick_training.tuning.ranker_stage import save_ablations

    save_ablations(workspace)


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
