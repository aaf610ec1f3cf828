"""Opening a version with the items that came after it, as a service would come to know them."""

from dataclasses import replace

import numpy as np

from nextpick.config.settings import Settings
from nextpick.data.dataset import ItemSnapshot
from nextpick.data.text_vectors import TextVectors
from nextpick.recommender.state import ServingState
from nextpick.registry.version import Version
from nextpick.runtime.new_items import NewItemEmbedder


def state_with_later_items(
    version: Version, settings: Settings, items: ItemSnapshot, texts: TextVectors | None = None
) -> ServingState:
    """Return the version's state with a later catalogue, whose new items its paths can find.

    `texts` may have the vectors of those items' texts, which a worker would compute.
    """
    state = ServingState.from_version(version, settings, items)
    new_item_rows = np.arange(len(version.tie_breakers), len(state.catalogue), dtype=np.int32)
    embedder = NewItemEmbedder(version, state.catalogue, settings.overlay_limit)
    embedder.extend_version(state.catalogue, new_item_rows)
    return replace(state, version=embedder.add_text_vectors(state.catalogue, texts))
