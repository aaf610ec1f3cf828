"""How well BGE, GES and EGES tell held-out edges of an item graph from non-edges, as AUC.

    python benchmarks/link_prediction.py FOLDER [--steps N] [--share-ids] [--start-from-svd]

FOLDER has items.csv, and edges.csv with a header and the columns from, to and count. A third of
the linked pairs is held out, in both directions at once. A tenth of the others only chooses when
to stop. A pair's score is the cosine of its items, or 0 if one of them has no vector.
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

from nextpick.config.settings import EgesSettings, Settings
from nextpick.data.arrays import Array, Bools, Floats, Ints
from nextpick.data.attributes import AttributeTable, VectorColumn
from nextpick.data.features import TokenFeatures, Vocabulary
from nextpick.data.ids import IdMap
from nextpick.util.console import text_table
from nextpick_training.common.budget import Budget
from nextpick_training.ingest.dataset import read_table
from nextpick_training.models.eges import LEARNING_RATE, EgesNet
from nextpick_training.models.eges_warm_start import project_pretrained_vectors
from nextpick_training.nn.base import Network
from nextpick_training.sampling.walks import WalkSampler
from nextpick_training.trainer.loop import TrainingSchedule, optimise

VARIANTS = ("bge", "ges", "eges")
TEST_SHARE, VALIDATION_SHARE = 1 / 3, 0.1
CHECK_EVERY = 100
COLUMNS = ("model", "both seen", "the rest", "all", "validation", "best step", "steps", "seconds")


@dataclass(frozen=True)
class Exam:
    pairs: Ints  # [pairs, 2]
    linked: Bools

    def both(self, marked: Bools) -> Bools:
        return np.asarray(marked[self.pairs].all(axis=1))

    def scores(self, vectors: Floats) -> Array:
        return np.asarray((vectors[self.pairs[:, 0]] * vectors[self.pairs[:, 1]]).sum(axis=1))


@dataclass(frozen=True)
class Task:
    graph: sparse.csr_matrix
    seen: Bools
    features: TokenFeatures
    validation: Exam
    test: Exam


def read_graph(folder: Path) -> tuple[AttributeTable, sparse.csr_matrix]:
    with (folder / "edges.csv").open(newline="") as file:
        _, *edges = csv.reader(file)
    sources, targets, counts = zip(*(edge for edge in edges if edge[0] != edge[1]), strict=True)
    listed = read_table(folder / "items.csv", "item", Settings())
    ids = IdMap.from_ids(dict.fromkeys([*listed.ids, *sources, *targets]))
    entries = np.array(counts, float), (ids.rows(sources), ids.rows(targets))
    return listed.reindex(ids), sparse.csr_matrix(entries, shape=(len(ids), len(ids)))


def exam_of(edges: Ints, links: sparse.csr_matrix, rng: np.random.Generator) -> Exam:
    """The edges, and as many pairs drawn uniformly from those that the whole graph lacks."""
    others = np.empty((0, 2), np.int64)
    while len(others) < len(edges):
        drawn = rng.integers(links.shape[0], size=edges.shape)
        free = (np.ravel(links[drawn[:, 0], drawn[:, 1]]) == 0) & (drawn[:, 0] != drawn[:, 1])
        others = np.vstack((others, drawn[free]))[: len(edges)]
    return Exam(np.vstack((edges, others)), np.arange(2 * len(edges)) < len(edges))


def make_task(items: AttributeTable, graph: sparse.csr_matrix, seed: int) -> Task:
    rng, links = np.random.default_rng(seed), graph + graph.T
    pairs = rng.permutation(np.column_stack(sparse.triu(links).nonzero()))
    test, training = np.split(pairs, [round(TEST_SHARE * len(pairs))])
    validation, learned = np.split(training, [round(VALIDATION_SHARE * len(training))])
    kept = sparse.csr_matrix((np.ones(len(learned)), tuple(learned.T)), shape=graph.shape)
    seen = np.isin(np.arange(len(items)), learned)
    features = Vocabulary.fit(items, np.flatnonzero(seen)).encode(items)
    exams = (exam_of(edges, links, rng) for edges in (validation, test))
    return Task(graph.multiply(kept + kept.T).tocsr(), seen, features, *exams)


def auc(scores: Array, linked: Bools) -> float:
    """The chance that an edge outscores a non-edge, a tie counting as half."""
    edges, others = int(linked.sum()), int((~linked).sum())
    wins = stats.rankdata(scores)[linked].sum() - edges * (edges + 1) / 2
    return float(wins / (edges * others)) if edges and others else float("nan")


def svd_vectors(task: Task, dimensions: int, seed: int) -> VectorColumn:
    """Stand-ins for pretrained vectors: the directions of the training graph's truncated SVD."""
    links = (task.graph + task.graph.T).sign()
    start = np.random.default_rng(seed).normal(size=links.shape[0])
    left, values, _ = svds(links, min(dimensions, links.shape[0] - 1), v0=start)
    vectors = left * np.sqrt(values)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-9)
    return VectorColumn(np.where(task.seen[:, None], vectors, np.nan).astype(np.float32))


@torch.no_grad()
def item_vectors(net: Network[Any], task: Task) -> Floats:
    """Zeros for the items that the index would leave out."""
    described = task.features.has_known_attributes()[:-1] & (len(net.items.tokens) > 0)
    return np.asarray(
        net.item_vectors(torch.arange(net.items.size)).numpy() * (task.seen | described)[:, None]
    )


def measure(task: Task, settings: EgesSettings, args: argparse.Namespace) -> list[object]:
    def validate(net: Network[Any]) -> float:
        return auc(task.validation.scores(item_vectors(net, task)), task.validation.linked)

    torch.manual_seed(args.seed)
    sampler, items = WalkSampler(task.graph.power(settings.edge_power)), len(task.seen)
    net = EgesNet(items, task.features, settings)
    if args.start_from_svd:
        pretrained = svd_vectors(task, settings.dimensions, args.seed)
        net.add_pretrained_vectors(
            project_pretrained_vectors(pretrained, items, settings.dimensions)
        )
    net.mark_trained(sampler.items, sampler.users)
    batches, started = sampler.batches(np.random.default_rng(args.seed)), time.process_time()
    schedule = TrainingSchedule(LEARNING_RATE, Budget(args.steps), CHECK_EVERY)
    outcome = optimise(net, batches, schedule, validate, lambda _: None)
    seconds = round(time.process_time() - started, 1)
    if args.curves:
        print(settings.variant, *(f"{point[0]}: {point[-1]:.4f}" for point in outcome.curve))
    scores, warm = task.test.scores(item_vectors(net, task)), task.test.both(task.seen)
    figures = [auc(scores[part], task.test.linked[part]) for part in (warm, ~warm, warm | ~warm)]
    shown = [f"{figure:.4f}" for figure in (*figures, outcome.best_score)]
    return [settings.variant, *shown, outcome.best_step, outcome.steps, seconds]


def main() -> None:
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
    task = make_task(*read_graph(args.folder), args.seed)
    warm, linked = task.test.both(task.seen), task.test.linked
    print(
        f"{task.graph.nnz:,} training edges reach {task.seen.sum():,} of {len(task.seen):,} items. "
        f"Both ends are seen for {warm[linked].sum():,} of {linked.sum():,} held-out edges, "
        f"and for {warm[~linked].sum():,} of as many non-edges."
    )
    models = (EgesSettings(variant=each, share_ids=args.share_ids) for each in args.variants)
    print(text_table(COLUMNS, [measure(task, settings, args) for settings in models]))


if __name__ == "__main__":
    main()
