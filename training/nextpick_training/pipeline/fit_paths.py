"""Fitting every path in turn, first on the training part and then on the held-out events too."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

from nextpick.config.rules import SeenMode, SiteRules
from nextpick.data.arrays import Bools
from nextpick.data.dataset import Dataset
from nextpick.data.segments import Segments
from nextpick.recall.paths import PATHS
from nextpick.stages.inputs import encode_item_features
from nextpick.stages.workspace import Workspace
from nextpick_training.common.budget import Budget
from nextpick_training.common.context import FitContext
from nextpick_training.common.splits import HeldOutCase

COUNTED_PATHS = [name for name, path in PATHS.items() if not path.is_network]
NETWORK_PATHS = [name for name, path in PATHS.items() if path.is_network]

MAX_THREADS = 8
"""These networks are small: more threads would mostly wait for each other."""


def fit_paths(
    workspace: Workspace,
    data: Dataset,
    budget: Budget,
    names: Sequence[str],
    *,
    is_training: Bools,
    validation: dict[SeenMode, list[HeldOutCase]] | None = None,
    catch_up_on: Bools | None = None,
) -> dict[str, Any]:
    """Fit the named recall paths into the draft, and return each one's metadata for the manifest.

    The first fit passes `validation`, and learns from the events that `is_training` marks.
    Catching up passes `catch_up_on` instead, which marks the held-out events to learn as well.
    """
    settings = workspace.plan.settings
    draft = workspace.draft
    features = encode_item_features(workspace, data.items)
    is_included = is_training if catch_up_on is None else is_training | catch_up_on
    events = data.events if is_included.all() else data.events.filter(is_included)
    modules = {name: import_module(f"nextpick_training.models.{name}") for name in names}
    remaining_shares = sum(module.TIME_SHARE for module in modules.values())
    if names == COUNTED_PATHS:  # The rest of the budget is for the networks.
        remaining_shares = max(remaining_shares, 1.0)
    tie_breakers = data.items.ids.tie_breakers(settings.seed)

    metadata_by_path = {}
    for name, module in modules.items():
        if PATHS[name].is_network:
            _prepare_torch(settings.seed)
        context = FitContext(
            name=name,
            settings=settings,
            data=data,
            events=events,
            item_features=features[PATHS[name].vocabulary_scope],
            tie_breakers=tie_breakers,
            validation=validation or {},
            is_new_event=None if catch_up_on is None else ~is_training[is_included],
            budget=budget.portion(min(module.TIME_SHARE / max(remaining_shares, 1e-9), 1)),
            folder=draft.paths / name,
            checkpoint=workspace.checkpoints / f"{name}.pt",
            segments=Segments.load(draft.segments),
            rules=SiteRules.load(draft.rules),
        )
        metadata_by_path[name] = module.fit(context)
        remaining_shares -= module.TIME_SHARE
    return metadata_by_path


def _prepare_torch(seed: int) -> None:
    import torch

    torch.manual_seed(seed)
    torch.set_num_threads(min(torch.get_num_threads(), MAX_THREADS))
    # Weights that decay towards zero would otherwise slow every product many times over.
    torch.set_flush_denormal(True)
