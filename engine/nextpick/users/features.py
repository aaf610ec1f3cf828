"""A user's live attributes, as the user tower reads them."""

from collections.abc import Callable, Mapping
from functools import lru_cache

import orjson

from nextpick.data.arrays import Floats, JsonModel
from nextpick.data.attributes import AttributeTable, column_shapes, make_column
from nextpick.data.features import Vocabulary
from nextpick.data.ids import IdMap
from nextpick.data.values import AttributeShape, coerce_attributes
from nextpick.storage.base import Attributes

EMBEDDING_CACHE_SIZE = 4096


def with_live_attributes(users: AttributeTable, live: Mapping[str, Attributes]) -> AttributeTable:
    """A user's live attributes replace all of those from a file."""
    shapes = column_shapes(users)
    given = {users.ids.row(user): coerce_attributes(shapes, each) for user, each in live.items()}
    columns = {
        name: make_column(
            kind,
            [
                given[row].get(name) if row in given else old
                for row, old in enumerate(users.values(name))
            ],
        )
        for name, (kind, _) in shapes.items()
    }
    return AttributeTable(users.ids, columns)


class UserEncoder(JsonModel, frozen=True):
    shapes: dict[str, AttributeShape]
    vocabulary: Vocabulary

    def make_embedder(self, tokens: Floats) -> Callable[[Attributes], Floats | None]:
        """The function gives None for attributes that say nothing that the tower knows."""

        @lru_cache(EMBEDDING_CACHE_SIZE)
        def embed(text: bytes) -> Floats | None:
            values = coerce_attributes(dict(self.shapes), orjson.loads(text))
            columns = {
                n: make_column(kind, [values.get(n)]) for n, (kind, _) in self.shapes.items()
            }
            features = self.vocabulary.encode(AttributeTable(IdMap.from_ids([""]), columns))
            return (
                features.pool(tokens)[0]
                if len(tokens) and features.has_known_attributes()[0]
                else None
            )

        return lambda attributes: embed(orjson.dumps(attributes))
