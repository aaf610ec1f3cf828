"""Fitting every path in turn, first on the training part and then on the held-out events too."""

from importlib import import_module
from typing import Any

from nextpick.data.arrays import Bools
from nextpick.data.dataset import Dataset
from nextpick.making.tokens import fit_vocabularies, item_features
from nextpick.making.workspace import Workspace
from nextpick.paths import PATHS
from nextpick.rules import Seen
from nextpick_training.budget import Budget
from nextpick_training.evaluation.splits import Case
from nextpick_training.job import Job

MOST_THREADS = 8
"""These networks are small: more threads would mostly wait for each other."""


def fit_paths(
    workspace: Workspace,
    data: Dataset,
    budget: Budget,
    *,
    learned: Bools,
    validation: dict[Seen, list[Case]] | None = None,
    more: Bools | None = None,
) -> dict[str, Any]:
    """With `validation`, fit on the `learned` events. Without, catch up on `more`."""
    settings, draft = workspace.plan.settings, workspace.draft
    if validation is not None:
        fit_vocabularies(draft, data)
    features, starting = item_features(workspace, data.items), workspace.facts()["starting"]
    names = [name for name, path in PATHS.items() if not (starting and path.needs_events)]
    known = learned if more is None else learned | more
    events = data.events if known.all() else data.events.keep(known)
    modules = {name: import_module(f"nextpick_training.paths.{name}") for name in names}
    claims = sum(module.TIME_SHARE for module in modules.values())
    ties, facts = data.items.ids.tie_breakers(settings.seed), {}
    for name, module in modules.items():
        if not starting:
            _prepare_torch(settings.seed)
        job = Job(
            name=name,
            settings=settings,
            data=data,
            events=events,
            item_features=features[PATHS[name].reads_all_labels],
            ties=ties,
            validation=validation or {},
            fresh=None if more is None else ~learned[known],
            budget=budget.part(min(module.TIME_SHARE / max(claims, 1e-9), 1)),
            folder=draft.paths / name,
            checkpoint=workspace.checkpoints / f"{name}.pt",
        )
        facts[name] = module.fit(job)
        claims -= module.TIME_SHARE
    return facts


def _prepare_torch(seed: int) -> None:
    import torch

    torch.manual_seed(seed)
    torch.set_num_threads(min(torch.get_num_threads(), MOST_THREADS))
    # Weights that decay towards zero would otherwise slow every product many times over.
    torch.set_flush_denormal(True)
    # The first optimiser takes seconds to import what it needs, which no path should pay alone.
    torch.optim.AdamW([torch.zeros(1)])
