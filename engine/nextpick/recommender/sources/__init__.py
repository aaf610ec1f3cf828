"""The sources of the built-in scenarios, which choose their items without the trained models.

Each source is one module with a function `list_items`. It reads the version's events, the user's
live events and the live counts, so it works on a version of any format.
"""

from collections.abc import Callable, Mapping
from functools import partial

from nextpick.catalogue.mask import ItemMask
from nextpick.config.rules import Source
from nextpick.data.arrays import NO_ROWS, Rows
from nextpick.ranking.pipeline import RankingPipeline
from nextpick.ranking.ranker import RECALL_DEPTH
from nextpick.recommender.candidates import CandidateGenerator, RankedList, ScoredItem
from nextpick.recommender.options import RequestOptions
from nextpick.recommender.sources import (
    best_sellers,
    buy_again,
    new_arrivals,
    recently_viewed,
    trending,
)
from nextpick.util.batching import Batchable

ItemLister = Callable[[CandidateGenerator, RequestOptions, ItemMask, int], Rows]
"""Returns up to a number of the distinct items that a mask allows, best first.

The mask and the result name each product by its representative.
"""

ITEM_LISTERS: Mapping[Source, ItemLister] = {
    "recently_viewed": recently_viewed.list_items,
    "buy_again": buy_again.list_items,
    "best_sellers": best_sellers.list_items,
    "trending": trending.list_items,
    "new_arrivals": new_arrivals.list_items,
}

VARIANT_FINDERS: Mapping[Source, Callable[[CandidateGenerator, RequestOptions], Rows]] = {
    "recently_viewed": recently_viewed.find_variants,
    "buy_again": buy_again.find_variants,
}
"""For a source of the user's own items: returns the variants to show, the preferred last."""

RANK_OFFSET = 10
"""The scores of a source's items fall from 1 as `RANK_OFFSET / (RANK_OFFSET + position)`."""


def supply_items(
    generator: CandidateGenerator,
    pipeline: RankingPipeline,
    options: RequestOptions,
    mask: ItemMask,
    count: int,
) -> Batchable[list[ScoredItem]]:
    """Return up to `count` allowed items: the best of the request's source, and then fallbacks."""
    ranked = yield from rank_from_source(generator, pipeline, options, mask, count)
    if len(ranked.scored_items) == count:
        return ranked.scored_items
    return (yield from generator.fill_from_fallbacks(ranked, mask, count, options.fallbacks))


def rank_from_source(
    generator: CandidateGenerator,
    pipeline: RankingPipeline,
    options: RequestOptions,
    mask: ItemMask,
    count: int,
) -> Batchable[RankedList]:
    """Return the best `count` allowed items of the request's source, which may be the models."""
    source = options.source
    if source == "models":
        if options.asks_for_repeats:
            mask = buy_again.restrict_to_purchases(generator, options, mask)
        return (yield from generator.recall_and_rank(pipeline, mask, count))

    # As with a path, an explanation can give the rank of an item that is just off the page.
    catalogue = generator.state.catalogue
    product_mask = catalogue.product_mask(mask)
    rows = ITEM_LISTERS[source](generator, options, product_mask, max(count, RECALL_DEPTH)).tolist()
    path_ranks = partial(_find_rank, source, rows)
    scored_items = [
        ScoredItem(row, RANK_OFFSET / (RANK_OFFSET + position), (source,), path_ranks)
        for position, row in enumerate(rows[:count])
    ]
    preferred = NO_ROWS
    if source in VARIANT_FINDERS and catalogue.products is not None:
        preferred = VARIANT_FINDERS[source](generator, options)
    return generator.choose_variants(RankedList(scored_items, path_ranks), mask, preferred)


def _find_rank(source: str, rows: list[int], row: int) -> dict[str, int]:
    return {source: rows.index(row) + 1} if row in rows else {}
