"""Exporting every user's recommendations to one file, with a row for each recommended item."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from nextpick.data.ids import stable_hash
from nextpick.recall.context import REQUEST_BATCH_SIZE
from nextpick.recommender.options import build_options
from nextpick.runtime.retries import answer_with_retries
from nextpick.runtime.runtime import Runtime
from nextpick.runtime.table_files import write_table
from nextpick.schemas.requests import Query
from nextpick.schemas.responses import Recommendation
from nextpick.util.batching import Batchable
from nextpick.util.console import track_progress

BASE_COLUMNS = {"user": "VARCHAR", "rank": "INTEGER", "item": "VARCHAR", "score": "DOUBLE"}
SQL_TYPES = {"number": "DOUBLE", "boolean": "BOOLEAN", "list": "VARCHAR[]", "vector": "FLOAT[]"}
USERS_PER_SYNC = 8 * REQUEST_BATCH_SIZE


class ExportShard(NamedTuple):
    """One of `total` parts of an export. A user's shard depends only on their ID."""

    number: int = 0
    total: int = 1

    def has(self, user: str) -> bool:
        """Say whether a user belongs to this shard."""
        return self.total == 1 or stable_hash(user) % self.total == self.number


def export_recommendations(
    runtime: Runtime, query: Query, out: Path, users: Sequence[str]
) -> dict[str, Any]:
    """Answer `query` for each of the users, write the lists to `out`, and return a summary.

    The file appears whole or not at all, and all its lists come from one version.
    """
    runtime.embed_new_texts(seconds=float("inf"))
    counts = {"users": 0, "rows": 0}

    def rows() -> Iterator[list[Any]]:
        for answer in _recommend_for_users(runtime, query, users):
            counts["users"] += 1
            counts["rows"] += len(answer.items)
            for rank, item in enumerate(answer.items, start=1):
                attributes = item.attributes or {}
                yield [answer.user, rank, item.id, item.score, *attributes.values()]

    location = write_table(out, _column_types(runtime, query), rows())
    return {"out": location, "model": runtime.state.version.name, **counts}


def _recommend_for_users(
    runtime: Runtime, query: Query, users: Sequence[str]
) -> Iterator[Recommendation]:
    """Yield each user's list, computed in batches, and sync with the store now and then."""

    def recommend(user: str) -> Batchable[Recommendation]:
        return runtime.recommender.recommend(query.model_copy(update={"user": user}))

    for index in track_progress(len(users), "users"):
        if index % USERS_PER_SYNC == 0:
            runtime.sync()
        if index % REQUEST_BATCH_SIZE == 0:
            batch = users[index : index + REQUEST_BATCH_SIZE]
            yield from answer_with_retries(runtime.store, recommend, batch)


def _column_types(runtime: Runtime, query: Query) -> dict[str, str]:
    """Return each column's SQL type. An attribute whose name is taken gets the prefix `item_`."""
    columns = dict(BASE_COLUMNS)
    fields = build_options(runtime.state, query).fields
    for field in dict.fromkeys(fields):
        taken_names = {column.lower() for column in columns}
        name = field
        while name.lower() in taken_names:
            name = f"item_{name}"
        kind = runtime.state.catalogue.attributes[field].kind
        columns[name] = SQL_TYPES.get(kind, "VARCHAR")
    return columns
