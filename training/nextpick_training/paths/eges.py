"""Fit EGES on walks over the graph of consecutive items."""

from dataclasses import replace
from typing import Any

from nextpick_training.budget import Budget
from nextpick_training.evaluation.splits import MIN_VALIDATION_CASES
from nextpick_training.job import FitContext
from nextpick_training.learning.fitting import fit_network
from nextpick_training.learning.item_graph import build_item_graph
from nextpick_training.learning.speed_ups import pretrained_column, project_pretrained_vectors
from nextpick_training.learning.validation import NetworkValidator
from nextpick_training.learning.walks import WalkSampler
from nextpick_training.nets.eges import DECAYS, EgesNet
from nextpick_training.tuning.options import Hyperparameters, search_hyperparameters

TIME_SHARE = 0.05
LEARNING_RATE = 1e-2
MAX_DECAY_SEARCH_CASES = 1000


def fit(context: FitContext) -> dict[str, Any]:
    settings, items = context.settings.eges, context.data.active_item_count
    # In a dense graph most edges were taken once, by chance. A power lets the others stand out.
    graph = build_item_graph(context.events, items, settings).power(settings.edge_power)
    sampler = WalkSampler(graph, settings.walk_return, settings.walk_outward)
    net = EgesNet(items, context.item_features, settings)
    if settings.start_from is not None and context.is_new_event is None:
        column = pretrained_column(context.data.items, settings.start_from)
        net.add_pretrained_vectors(project_pretrained_vectors(column, items, settings.dimensions))
    facts = fit_network(context, net, sampler, LEARNING_RATE)
    return facts | {"edges": graph.nnz, "options": _choose_decay(context, net)}


def _choose_decay(context: FitContext, net: EgesNet) -> Hyperparameters:
    cases, seen = (
        context.validation.get(context.settings.seen, [])[:MAX_DECAY_SEARCH_CASES],
        context.settings.seen,
    )
    validate = NetworkValidator(context.data.events, cases, context.data.active_item_count, seen)

    def score(options: Hyperparameters) -> float:
        net.options = options
        return validate(net)

    untimed = replace(context, budget=Budget())
    return search_hyperparameters(
        untimed, {"decay": DECAYS}, score if len(cases) >= MIN_VALIDATION_CASES else None
    )
