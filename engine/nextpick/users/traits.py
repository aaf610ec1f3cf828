"""A user's live attributes, as the user tower reads them."""

from collections.abc import Callable, Mapping
from functools import lru_cache

import orjson

from nextpick.catalogue.values import Shape, fitted
from nextpick.data.arrays import Floats
from nextpick.data.attributes import Table, make_column, table_shapes
from nextpick.data.features import Vocabulary
from nextpick.data.ids import IdMap
from nextpick.data.saving import Saved
from nextpick.stores.base import Attributes

REMEMBERED = 4096


def with_live_attributes(users: Table, live: Mapping[str, Attributes]) -> Table:
    """A user's live attributes replace all of those from a file."""
    shapes = table_shapes(users)
    given = {users.ids.row(user): fitted(shapes, each) for user, each in live.items()}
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
    return Table(users.ids, columns)


class Traits(Saved, frozen=True):
    shapes: dict[str, Shape]
    vocabulary: Vocabulary

    def embedder(self, tokens: Floats) -> Callable[[Attributes], Floats | None]:
        """The function gives None for attributes that say nothing that the tower knows."""

        @lru_cache(REMEMBERED)
        def embed(text: bytes) -> Floats | None:
            values = fitted(dict(self.shapes), orjson.loads(text))
            columns = {
                n: make_column(kind, [values.get(n)]) for n, (kind, _) in self.shapes.items()
            }
            features = self.vocabulary.encode(Table(IdMap.of([""]), columns))
            return features.pool(tokens)[0] if len(tokens) and features.described()[0] else None

        return lambda attributes: embed(orjson.dumps(attributes))
