"""Fit EGES on walks over the graph of consecutive items."""

from dataclasses import replace
from typing import Any

from nextpick_training.budget import Budget
from nextpick_training.evaluation.splits import LEAST_CASES
from nextpick_training.job import Job
from nextpick_training.learning.fitting import fit_network
from nextpick_training.learning.item_graph import item_graph
from nextpick_training.learning.speed_ups import pretrained_column, starting_vectors
from nextpick_training.learning.validation import Validator
from nextpick_training.learning.walks import WalkSampler
from nextpick_training.nets.eges import DECAYS, EgesNet
from nextpick_training.tuning.options import Options, choose_options

TIME_SHARE = 0.05
LEARNING_RATE = 1e-2
DECAY_CASES = 1000


def fit(job: Job) -> dict[str, Any]:
    settings, items = job.settings.eges, job.data.active_items
    # In a dense graph most edges were taken once, by chance. A power lets the others stand out.
    graph = item_graph(job.events, items, settings).power(settings.edge_power)
    sampler = WalkSampler(graph, settings.walk_return, settings.walk_outward)
    net = EgesNet(items, job.item_features, settings)
    if settings.start_from is not None and job.fresh is None:
        column = pretrained_column(job.data.items, settings.start_from)
        net.start_from(starting_vectors(column, items, settings.dimensions))
    facts = fit_network(job, net, sampler, LEARNING_RATE)
    return facts | {"edges": graph.nnz, "options": _choose_decay(job, net)}


def _choose_decay(job: Job, net: EgesNet) -> Options:
    cases, seen = job.validation.get(job.settings.seen, [])[:DECAY_CASES], job.settings.seen
    validate = Validator(job.data.events, cases, job.data.active_items, seen)

    def score(options: Options) -> float:
        net.options = options
        return validate(net)

    untimed = replace(job, budget=Budget())
    return choose_options(untimed, {"decay": DECAYS}, score if len(cases) >= LEAST_CASES else None)
