"""How well BGE, GES and EGES tell held-out edges of an item graph from non-edges, as AUC.

    python benchmarks/link_prediction.py FOLDER [--steps N] [--share-ids] [--start-from-svd]

FOLDER has items.csv, and edges.csv with a header and the columns from, to and count. In place of
the edges it may have events.csv, from which the graph is built as in training. The items and the
events may be compressed. A third of the linked pairs is held out, in both directions at once. A
tenth of the others only chooses when to stop. A pair's score is the cosine of its items, or 0 if
one of them has no vector.
"""

import argparse
import csv
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import sparse, stats
from scipy.sparse.linalg import svds

from nextpick.config.settings import Settings
from nextpick.data.arrays import Array, Bools, Floats, Ints
from nextpick.data.attributes import AttributeTable, VectorColumn
from nextpick.data.features import TokenFeatures, Vocabulary
from nextpick.data.ids import IdMap
from nextpick.recall.paths.eges import EgesSettings
from nextpick.util.console import text_table
from nextpick_training.common.budget import Budget
from nextpick_training.ingest.dataset import read_attribute_table, read_dataset
from nextpick_training.ingest.sources import choose_input_sources, choose_source
from nextpick_training.models.eges import LEARNING_RATE, EgesNet
from nextpick_training.models.eges_warm_start import project_pretrained_vectors
from nextpick_training.nn.base import Network
from nextpick_training.sampling.walks import WalkSampler, build_item_graph
from nextpick_training.trainer.loop import TrainingSchedule, optimise

VARIANTS = ("bge", "ges", "eges")
TEST_SHARE = 1 / 3
VALIDATION_SHARE = 0.1
CHECK_EVERY = 100
COLUMNS = ("model", "both seen", "the rest", "all", "validation", "best step", "steps", "seconds")


@dataclass(frozen=True)
class LabelledPairs:
    """Pairs of items to be scored: held-out edges, and as many pairs that are not edges."""

    pairs: Ints
    """[pairs, 2]: the rows of the two items."""
    is_edge: Bools

    def has_both_in(self, item_mask: Bools) -> Bools:
        """Return, for each pair, whether both of its items are marked."""
        return np.asarray(item_mask[self.pairs].all(axis=1))

    def scores(self, vectors: Floats) -> Array:
        """Return the dot product of each pair's vectors."""
        first, second = self.pairs.T
        return np.asarray((vectors[first] * vectors[second]).sum(axis=1))


@dataclass(frozen=True)
class LinkTask:
    """The graph to learn from, and the pairs to validate and test on."""

    graph: sparse.csr_matrix
    is_seen: Bools
    """For each item, whether it has an edge in `graph`."""
    features: TokenFeatures
    validation: LabelledPairs
    test: LabelledPairs


def find_csv(folder: Path, name: str) -> Path:
    """Return the folder's CSV file of this name, or its compressed copy if it has one."""
    compressed = folder / f"{name}.csv.gz"
    return compressed if compressed.exists() else folder / f"{name}.csv"


def read_graph(folder: Path) -> tuple[AttributeTable, sparse.csr_matrix]:
    """Read the items, and the [items, items] counts of the edges between different items."""
    if not (folder / "edges.csv").exists():
        settings = Settings(items=find_csv(folder, "items"))
        sources = choose_input_sources([find_csv(folder, "events")], settings)
        data, _ = read_dataset(sources, settings)
        return data.items, build_item_graph(data.events, len(data.items), EgesSettings())

    with (folder / "edges.csv").open(newline="") as file:
        _header, *edges = csv.reader(file)
    edges = [edge for edge in edges if edge[0] != edge[1]]
    sources, targets, counts = zip(*edges, strict=True)
    items = read_attribute_table(
        choose_source(find_csv(folder, "items"), Settings()), "item", Settings()
    )
    ids = IdMap.from_ids(dict.fromkeys([*items.ids, *sources, *targets]))
    coordinates = (ids.rows(sources), ids.rows(targets))
    graph = sparse.csr_matrix((np.array(counts, float), coordinates), shape=(len(ids), len(ids)))
    return items.reindex(ids), graph


def add_non_edges(edges: Ints, links: sparse.csr_matrix, rng: np.random.Generator) -> LabelledPairs:
    """Join [edges, 2] edges with as many pairs drawn uniformly from those that `links` lacks."""
    non_edges = np.empty((0, 2), np.int64)
    while len(non_edges) < len(edges):
        drawn = rng.integers(links.shape[0], size=edges.shape)
        first, second = drawn.T
        is_non_edge = (np.ravel(links[first, second]) == 0) & (first != second)
        non_edges = np.vstack((non_edges, drawn[is_non_edge]))[: len(edges)]
    is_edge = np.repeat([True, False], len(edges))
    return LabelledPairs(np.vstack((edges, non_edges)), is_edge)


def make_task(items: AttributeTable, graph: sparse.csr_matrix, seed: int) -> LinkTask:
    """Split the linked pairs at random into a training graph, a validation set and a test set."""
    rng = np.random.default_rng(seed)
    links = graph + graph.T
    pairs = rng.permutation(np.column_stack(sparse.triu(links).nonzero()))
    test_edges, other_edges = np.split(pairs, [round(TEST_SHARE * len(pairs))])
    validation_count = round(VALIDATION_SHARE * len(other_edges))
    validation_edges, training_edges = np.split(other_edges, [validation_count])

    ones = np.ones(len(training_edges))
    training_links = sparse.csr_matrix((ones, tuple(training_edges.T)), shape=graph.shape)
    is_seen = np.isin(np.arange(len(items)), training_edges)
    return LinkTask(
        graph=graph.multiply(training_links + training_links.T).tocsr(),
        is_seen=is_seen,
        features=Vocabulary.fit(items, np.flatnonzero(is_seen)).encode(items),
        validation=add_non_edges(validation_edges, links, rng),
        test=add_non_edges(test_edges, links, rng),
    )


def auc(scores: Array, is_edge: Bools) -> float:
    """Return the chance that an edge outscores a non-edge, with a tie counting as half."""
    edge_count = int(is_edge.sum())
    non_edge_count = int((~is_edge).sum())
    if not edge_count or not non_edge_count:
        return float("nan")
    # The Mann-Whitney U statistic.
    wins = stats.rankdata(scores)[is_edge].sum() - edge_count * (edge_count + 1) / 2
    return float(wins / (edge_count * non_edge_count))


def svd_vectors(task: LinkTask, dimensions: int, seed: int) -> VectorColumn:
    """Return unit vectors from the training graph's truncated SVD, to serve as pretrained ones."""
    links = (task.graph + task.graph.T).sign()
    item_count = links.shape[0]
    start = np.random.default_rng(seed).normal(size=item_count)
    left_vectors, singular_values, _ = svds(links, min(dimensions, item_count - 1), v0=start)
    vectors = left_vectors * np.sqrt(singular_values)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-9)
    return VectorColumn(np.where(task.is_seen[:, None], vectors, np.nan).astype(np.float32))


@torch.no_grad()
def item_vectors(net: Network[Any], task: LinkTask) -> Floats:
    """Return the [items, dimensions] vectors, with zeros for items that an index would omit."""
    uses_attributes = len(net.items.tokens) > 0
    is_described = task.features.has_known_attributes()[:-1] & uses_attributes
    is_indexed = task.is_seen | is_described
    vectors = net.item_vectors(torch.arange(net.items.size)).numpy()
    return np.asarray(vectors * is_indexed[:, None])


def measure(task: LinkTask, settings: EgesSettings, args: argparse.Namespace) -> list[object]:
    """Train and score one variant, and return its line of the table."""

    def validate(net: Network[Any]) -> float:
        return auc(task.validation.scores(item_vectors(net, task)), task.validation.is_edge)

    torch.manual_seed(args.seed)
    sampler = WalkSampler(task.graph.power(settings.edge_power))
    item_count = len(task.is_seen)
    net = EgesNet(item_count, task.features, settings)
    if args.start_from_svd:
        pretrained = svd_vectors(task, settings.dimensions, args.seed)
        projected = project_pretrained_vectors(pretrained, item_count, settings.dimensions)
        net.add_pretrained_vectors(projected)
    net.mark_trained(sampler.items, sampler.users)

    batches = sampler.batches(np.random.default_rng(args.seed))
    started = time.process_time()
    schedule = TrainingSchedule(LEARNING_RATE, Budget(args.steps), CHECK_EVERY)
    result = optimise(net, batches, schedule, validate, lambda _progress: None)
    cpu_seconds = round(time.process_time() - started, 1)
    if args.curves:
        print(settings.variant, *(f"{step}: {score:.4f}" for step, _, score in result.curve))

    scores = task.test.scores(item_vectors(net, task))
    is_edge = task.test.is_edge
    both_seen = task.test.has_both_in(task.is_seen)
    aucs = [
        auc(scores[both_seen], is_edge[both_seen]),
        auc(scores[~both_seen], is_edge[~both_seen]),
        auc(scores, is_edge),
        result.best_score,
    ]
    formatted = [f"{value:.4f}" for value in aucs]
    return [settings.variant, *formatted, result.best_step, result.steps, cpu_seconds]


def main() -> None:
    """Run the command line that the module's docstring describes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=2000, help="at most, for each model")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=VARIANTS)
    parser.add_argument("--share-ids", action="store_true")
    parser.add_argument("--start-from-svd", action="store_true")
    parser.add_argument("--curves", action="store_true", help="print each validation AUC")
    args = parser.parse_args()
    torch.set_flush_denormal(True)

    items, graph = read_graph(args.folder)
    task = make_task(items, graph, args.seed)
    both_seen = task.test.has_both_in(task.is_seen)
    is_edge = task.test.is_edge
    print(
        f"{task.graph.nnz:,} training edges reach {task.is_seen.sum():,} of "
        f"{len(task.is_seen):,} items. Both ends are seen for {both_seen[is_edge].sum():,} of "
        f"{is_edge.sum():,} held-out edges, and for {both_seen[~is_edge].sum():,} of as many "
        "non-edges."
    )
    rows = []
    for variant in args.variants:
        settings = EgesSettings(variant=variant, share_ids=args.share_ids)
        rows.append(measure(task, settings, args))
    print(text_table(COLUMNS, rows))


if __name__ == "__main__":
    main()
