"""Finds the texts that a column of IDs has in place of a missing ID, such as `NULL` or `0`."""

from collections.abc import Sequence

from nextpick.data.ids import PLACEHOLDER_IDS
from nextpick_training.ingest.staging import StagingDatabase

LIKELY_PLACEHOLDERS = (
    *("null", "none", "nil", "nan", "n/a", "not set", "unknown", "guest", "anonymous", "anon"),
    *("-1", "-", "?"),
)
"""These, in any case, are seldom real IDs."""
POSSIBLE_PLACEHOLDERS = ("0", "na")
"""These are often real IDs."""

# Where a stand-in can keep its rows, a possible placeholder needs this many visits or orders, and
# this many times those of the busiest real user.
MIN_STAND_INS = 3
MIN_STAND_IN_RATIO = 2

# Where its rows would be lost, any doubtful user needs more evidence.
MIN_USER_ROWS = 20
MIN_USER_ROW_RATIO = 5

MIN_ITEM_ROWS = 3


def find_user_placeholders(
    staging: StagingDatabase, table: str, user: str, stand_in: str | None
) -> list[str]:
    """Return the placeholders among the users. `user` and `stand_in` are SQL expressions."""
    certain, likely, possible = _classify_ids(staging, table, user)
    if stand_in is not None:
        words = [id_ for id_ in likely if id_ != "0"]
        doubtful = [id_ for id_ in likely + possible if id_ not in words]
        activity = f"count(DISTINCT {stand_in})"
        counts, busiest = _measure_activity(
            staging, table, user, activity, doubtful, certain + words
        )
        limit = max(MIN_STAND_INS, MIN_STAND_IN_RATIO * busiest)
        # A sample of users may have a real 0 and no 1, so even that 0 must be the busiest.
        limits = {id_: limit if id_ in possible else busiest for id_ in doubtful}
        return certain + words + [id_ for id_ in doubtful if counts[id_] >= limits[id_]]
    doubtful = likely + possible
    counts, busiest = _measure_activity(staging, table, user, "count(*)", doubtful, certain)
    limit = max(MIN_USER_ROWS, MIN_USER_ROW_RATIO * busiest)
    return certain + [id_ for id_ in doubtful if busiest and counts[id_] >= limit]


def find_item_placeholders(staging: StagingDatabase, table: str, item: str) -> list[str]:
    """Return the placeholders among the items. A likely one counts if no item has more rows."""
    certain, likely, _ = _classify_ids(staging, table, item)
    counts, busiest = _measure_activity(staging, table, item, "count(*)", likely, certain)
    limit = max(MIN_ITEM_ROWS, busiest)
    return certain + [id_ for id_ in likely if busiest and counts[id_] >= limit]


def find_stand_in_placeholders(staging: StagingDatabase, table: str, column: str) -> list[str]:
    """Return the placeholders among the IDs of visitors or orders."""
    certain, likely, _ = _classify_ids(staging, table, column)
    return certain + likely


def blank_sql(staging: StagingDatabase, column: str, placeholders: Sequence[str]) -> str:
    """Return SQL for a column in which these placeholders are blank."""
    if not placeholders:
        return column
    return f"if({staging.is_among_sql(column, placeholders)}, NULL, {column})"


def _classify_ids(
    staging: StagingDatabase, table: str, column: str
) -> tuple[list[str], list[str], list[str]]:
    """Return a column's certain, likely and possible placeholders."""
    wanted = [*map(str.lower, PLACEHOLDER_IDS), *LIKELY_PLACEHOLDERS, *POSSIBLE_PLACEHOLDERS, "1"]
    rows = staging.fetch_all(
        f"SELECT id FROM (SELECT DISTINCT {column} AS id FROM {table}) "
        "WHERE list_contains($wanted, lower(id)) ORDER BY id",
        wanted=wanted,
    )
    found = [id_ for (id_,) in rows]
    certain = []
    likely = []
    possible = []
    for id_ in found:
        # IDs that are numbered from 0 go on with 1.
        is_lone_zero = id_ == "0" and "1" not in found
        if id_ in PLACEHOLDER_IDS:
            certain.append(id_)
        elif id_.lower() in POSSIBLE_PLACEHOLDERS and not is_lone_zero:
            possible.append(id_)
        elif id_ != "1":
            likely.append(id_)
    return certain, likely, possible


def _measure_activity(
    staging: StagingDatabase,
    table: str,
    column: str,
    activity: str,
    doubtful: list[str],
    placeholders: list[str],
) -> tuple[dict[str, int], int]:
    """Return an SQL aggregate for each doubtful ID, and its greatest value for any real ID."""
    if not doubtful:
        return {}, 0
    totals = staging.create_table(
        f"SELECT {column} AS id, {activity} AS total FROM {table} GROUP BY 1 HAVING id IS NOT NULL"
    )
    counts = staging.fetch_all(f"FROM {totals} WHERE list_contains($ids, id)", ids=doubtful)
    (busiest,) = staging.fetch_one(
        f"SELECT coalesce(max(total), 0) FROM {totals} WHERE NOT list_contains($ids, id)",
        ids=doubtful + placeholders,
    )
    return dict(counts), busiest
