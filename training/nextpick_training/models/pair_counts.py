"""Fitting a pair path, which counts how often two items are in one group."""

from typing import Any

import numpy as np
from scipy import sparse
from sparse_dot_topn import sp_matmul_topn

from nextpick.data.arrays import Array, Ints, save_arrays
from nextpick.data.events import DAY
from nextpick.data.time_span import data_end
from nextpick.recall.paths import PATHS
from nextpick_training.common.context import FitContext
from nextpick_training.common.metrics import mean_ndcg
from nextpick_training.sampling.counts import build_neighbours_in_blocks, to_neighbour_arrays
from nextpick_training.sampling.groups import ItemGroups
from nextpick_training.sampling.similar_cases import build_similar_batches, sample_similar_cases
from nextpick_training.trainer.search import (
    SEARCH_NDCG_DEPTH,
    Hyperparameters,
    search_hyperparameters,
)

GRID = {
    "half_life_days": (90.0, 20.0, 5.0, 1.0),
    "size_discount": (0.5, 0.0, 1.0),
    "popularity_discount": (0.25, 0.0, 0.5),
    "shrinkage": (5.0, 1.0, 25.0),
    "gain": (10.0, 2.0, 50.0),
}
"""A group of `n` lines counts `1 / n ** size_discount`. A link is the pair's count over the given
item's, and over the other item's to the power `popularity_discount`. `shrinkage` is added to both
items' counts. The table holds `log(1 + gain * link)`, so a higher gain favours the items that go
with all of a basket."""

RECENT_HALF_LIFE_SHARE = 0.2
SMALL_SIZE_DISCOUNT = 1.5
MIN_FADED_WEIGHT = 1e-3
"""An old group keeps this weight, so that an item without newer ones still has neighbours."""

NEIGHBOURS = 300
MAX_ENTRIES = 4_000_000
"""The limit on the neighbours of all the items together, in each table."""

HELD_OUT_SHARE = 0.1
MAX_SEARCH_CASES = 1500


def fit_pair_path(context: FitContext, groups: ItemGroups) -> dict[str, Any]:
    """Tune and save the tables of a pair path. Without enough groups, the path is left out."""
    is_first_fit = context.is_new_event is None
    if not (groups.has_pairs if is_first_fit else context.folder.exists()):
        return {}
    if is_first_fit:
        options = _tune_options(context, groups)
    else:
        options = search_hyperparameters(context, GRID, score=None)

    end = data_end(groups.log)
    links, counts = count_links(groups, end, options)
    arrays = to_neighbour_arrays(links)
    log_counts = [np.log1p(counts)]
    changes_by_table = {
        "recent": {"half_life_days": RECENT_HALF_LIFE_SHARE * options["half_life_days"]},
        "small": {"size_discount": SMALL_SIZE_DISCOUNT},
    }
    for name, changes in changes_by_table.items():
        links, counts = count_links(groups, end, {**options, **changes})
        arrays |= to_neighbour_arrays(links, prefix=f"{name}_")
        log_counts.append(np.log1p(counts) - log_counts[0])
    # The last column is for any item that is newer than these.
    padded_counts = np.pad(np.array(log_counts, np.float32), ((0, 0), (0, 1)))
    save_arrays(context.folder, log_counts=padded_counts, **arrays)
    return {"options": options, "groups": len(groups)}


def count_links(
    groups: ItemGroups, end: int, options: Hyperparameters, sources: Array | None = None
) -> tuple[sparse.csr_matrix, Array]:
    """Return each item's strongest links as [items, items], and each item's weighted count.

    Groups fade with their age at the time `end`. If `sources` are given, only they get links.
    """
    item_count = int(groups.log.items.max()) + 1
    items = groups.items
    weights = _line_weights(groups, end, options)
    counts = np.bincount(items, weights, minlength=item_count)
    shrunk_counts = counts + options["shrinkage"]

    def to_matrix(line_values: Array) -> sparse.csr_matrix:
        entries = (line_values.astype(np.float32), items, groups.offsets)
        return sparse.csr_matrix(entries, shape=(len(groups), item_count), copy=True)

    shares = weights / shrunk_counts[items]
    if sources is not None:
        shares *= np.isin(items, sources)
    item_groups = to_matrix(shares).T.tocsr()
    item_groups.eliminate_zeros()
    # Measuring against the usual line's item keeps the links on one scale for any discount.
    line_counts = shrunk_counts[items]
    usual_count = line_counts.sum() / max(len(items), 1)
    group_items = to_matrix((usual_count / line_counts) ** options["popularity_discount"])

    def find_neighbours(block: Ints, count: int) -> sparse.csr_matrix:
        # Take one more, since each item finds itself, and then take those entries out.
        links = sp_matmul_topn(item_groups[block], group_items, top_n=count + 1)
        links.data[links.indices == block.repeat(np.diff(links.indptr))] = 0
        links.eliminate_zeros()
        return links

    links = build_neighbours_in_blocks(groups.log, find_neighbours, NEIGHBOURS, MAX_ENTRIES)
    links.data = np.log1p(np.float32(options["gain"]) * links.data)
    return links, counts


def _line_weights(groups: ItemGroups, end: int, options: Hyperparameters) -> Array:
    """Return [lines]: how much each line counts, by its group's age and size.

    All of a user's lines of one item count as at most one new line, so nobody can make a pair
    common by repeating it.
    """
    age_days = (end - groups.times).clip(min=0) / DAY
    fading = np.maximum(0.5 ** (age_days / options["half_life_days"]), MIN_FADED_WEIGHT)
    weights = fading[groups.line_groups]
    user_totals = np.bincount(groups.user_items, weights)[groups.user_items]
    weights /= user_totals.clip(min=1)

    # A group of one line has no pair, and must not count for more than one of two.
    line_sizes = groups.sizes.clip(min=2)[groups.line_groups]
    size_weights = line_sizes ** -options["size_discount"]
    return np.asarray(weights * size_weights * len(size_weights) / max(size_weights.sum(), 1))


def _tune_options(context: FitContext, groups: ItemGroups) -> Hyperparameters:
    """Choose the options with which the earlier groups predict the latest ones best.

    These are all training events. The validation events are left for the ranker to learn from.
    """
    seed = context.settings.seed
    shuffled = np.random.default_rng(seed).permutation(len(groups))
    oldest_first = shuffled[np.argsort(groups.times[shuffled], kind="stable")]
    cut = round(len(groups) * (1 - HELD_OUT_SHARE))
    earlier = groups.take(oldest_first[:cut])
    all_events = np.ones(len(groups.log), bool)
    cases = sample_similar_cases(
        groups.take(oldest_first[cut:]), all_events, seed, MAX_SEARCH_CASES
    )
    if not cases:
        return search_hyperparameters(context, GRID, score=None)

    end = int(earlier.times[-1])
    sources = np.concatenate([case.given for case in cases])

    def score(options: Hyperparameters) -> float:
        links, _ = count_links(earlier, end, options, sources)
        arrays = to_neighbour_arrays(links)
        path = PATHS[context.name](context.folder, context.tie_breakers, options, arrays)
        lists: list[Array] = []
        for _, batch in build_similar_batches(cases, len(context.tie_breakers)):
            lists.extend(path.recall(batch, SEARCH_NDCG_DEPTH).rows)
        return mean_ndcg(lists, list(cases), SEARCH_NDCG_DEPTH)

    return search_hyperparameters(context, GRID, score)
