"""A user's live attributes, as the user tower reads them."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Self

import orjson
from pydantic import BaseModel

from nextpick.catalogue.values import Shape, fitted
from nextpick.data.arrays import Floats
from nextpick.data.attributes import Table, make_column, table_shapes
from nextpick.data.features import Vocabulary
from nextpick.data.ids import IdMap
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


class Traits(BaseModel, frozen=True):
    shapes: dict[str, Shape]
    vocabulary: Vocabulary

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.model_validate_json(path.read_bytes())

    def save(self, path: Path) -> None:
        path.write_bytes(self.model_dump_json().encode())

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
