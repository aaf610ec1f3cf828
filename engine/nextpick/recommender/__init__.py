"""Answering one request. Start reading at `Recommender.recommend`, in `recommender`.

In the order in which a request uses them, the other modules are:

- `state`: the model version, and what has changed since it was built.
- `options` and `cursor`: the query, combined with its scenario and its earlier pages.
- `live_history` and `history`: the user's events, from the store and from the version.
- `masking`: the items that the request may return.
- `candidates` and `tail`: recall, ranking and fallbacks.
- `sources`: the items of the built-in scenarios, such as `best_sellers`.
- `rerank`: the scenario's pins, quotas, caps and boosts.
- `diversity`: spreading a page over categories or meanings.
- `rotation` and `impression_reader`: the items that the user has often been shown and ignored.
- `explain`: why an item is in the list, or is not.
- `live_reasons`: what recent votes show about an item, in words.

These serve work that is more than one list:

- `loaded_user`: one read of the store, for several uses.
- `page`: the rows of a page, of which no two have the same product.
- `affinity`: the first stage of finding an item's audience.
"""
