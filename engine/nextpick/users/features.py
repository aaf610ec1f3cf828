"""Turning users' live attributes into input for the two-tower model's user tower."""

from collections.abc import Callable, Mapping
from functools import lru_cache

import orjson

from nextpick.data.arrays import Floats, JsonModel
from nextpick.data.attributes import AttributeTable, column_shapes, make_column
from nextpick.data.features import Vocabulary
from nextpick.data.ids import IdMap
from nextpick.data.values import AttributeShape, coerce_attributes
from nextpick.storage.base import Attributes

USER_ENCODER_FILE = "traits.json"
"""The file in which a path keeps its `UserEncoder`. Erasing a user rewrites it in any path."""

EMBEDDING_CACHE_SIZE = 4096


def with_live_attributes(users: AttributeTable, live: Mapping[str, Attributes]) -> AttributeTable:
    """Return a table in which a user's live attributes replace all of their attributes."""
    shapes = column_shapes(users)
    live_by_row = {
        users.ids.row(user): coerce_attributes(shapes, attributes)
        for user, attributes in live.items()
    }
    columns = {}
    for name, (kind, _) in shapes.items():
        values = [
            live_by_row[row].get(name) if row in live_by_row else old_value
            for row, old_value in enumerate(users.values(name))
        ]
        columns[name] = make_column(kind, values)
    return AttributeTable(users.ids, columns)


class UserEncoder(JsonModel, frozen=True):
    """The saved attribute shapes and vocabulary with which a user's attributes are embedded."""

    shapes: dict[str, AttributeShape]
    vocabulary: Vocabulary

    def make_embedder(self, tokens: Floats) -> Callable[[Attributes], Floats | None]:
        """Return a cached function that embeds one user's attributes as a vector [dim].

        `tokens` is the tower's table of token embeddings [tokens, dim]. The function returns None
        if the tower knows none of the attributes' values.
        """

        @lru_cache(EMBEDDING_CACHE_SIZE)
        def embed(attributes_json: bytes) -> Floats | None:
            values = coerce_attributes(dict(self.shapes), orjson.loads(attributes_json))
            columns = {
                name: make_column(kind, [values.get(name)])
                for name, (kind, _) in self.shapes.items()
            }
            one_user = AttributeTable(IdMap.from_ids([""]), columns)
            features = self.vocabulary.encode(one_user)
            if not len(tokens) or not features.has_known_attributes()[0]:
                return None
            embedding: Floats = features.pool(tokens)[0]
            return embedding

        # A mapping is not hashable, so its JSON is the cache's key.
        return lambda attributes: embed(orjson.dumps(attributes))
