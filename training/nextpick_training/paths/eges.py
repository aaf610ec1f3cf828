"""Fit EGES on walks over the graph of consecutive items."""

from typing import Any

from nextpick_training.job import Job
from nextpick_training.learning.fitting import fit_network
from nextpick_training.learning.item_graph import item_graph
from nextpick_training.learning.walks import WalkSampler
from nextpick_training.nets.eges import EgesNet

TIME_SHARE = 0.08
LEARNING_RATE = 1e-2


def fit(job: Job) -> dict[str, Any]:
    settings, items = job.settings.eges, job.data.active_items
    # In a dense graph most edges were taken once, by chance. A power lets the others stand out.
    graph = item_graph(job.events, items, settings).power(settings.edge_power)
    sampler = WalkSampler(graph, settings.walk_return, settings.walk_outward)
    facts = fit_network(job, EgesNet(items, job.item_features, settings), sampler, LEARNING_RATE)
    return facts | {"edges": graph.nnz}
