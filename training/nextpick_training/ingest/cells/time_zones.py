"""Builds SQL that applies the time zones that a column's times are written with."""

from datetime import timedelta

from nextpick.data.time_zones import AmbiguousZoneError, parse_zone
from nextpick.errors import InputError
from nextpick_training.ingest.raw_table import RawTable, quote_value
from nextpick_training.ingest.staging import StagingDatabase

ZoneMeanings = dict[str, timedelta | str | None]
"""Maps a zone as it is written to its offset from UTC, its IANA name, or None if it is unknown."""


def find_zones(
    staging: StagingDatabase, raw: RawTable, column: str, zone_sql: str, condition: str
) -> ZoneMeanings:
    """Interpret each zone that `zone_sql` extracts from the rows that meet a condition.

    An ambiguous abbreviation, such as BST, raises an `InputError`.
    """
    examples = staging.fetch_all(
        f"SELECT {zone_sql} AS zone, arg_min({column}, rowid) FROM {raw.sql_name} "
        f"WHERE {condition} GROUP BY zone HAVING zone <> '' ORDER BY min(rowid)"
    )
    zones = {}
    for zone, example in examples:
        try:
            zones[zone] = parse_zone(zone)
        except AmbiguousZoneError as error:
            raise InputError(f"{raw.source_name}: in {quote_value(example)}, {error}.") from error
    return zones


def zoned_time_sql(
    staging: StagingDatabase, local_time_sql: str, zone_sql: str, zones: ZoneMeanings
) -> str:
    """Return SQL for the microseconds of a local time in its zone, or NULL if that is unknown.

    DuckDB never sees an abbreviation, since it takes each for a region, and often a wrong one.
    """
    offsets = {"": 0}
    iana_names = {}
    for zone, meaning in zones.items():
        if isinstance(meaning, timedelta):
            offsets[zone] = meaning // timedelta(microseconds=1)
        elif meaning is not None:
            iana_names[zone] = meaning
    if iana_names:
        known_names = _known_zone_names(staging)
        iana_names = {
            zone: name for zone, name in iana_names.items() if name.lower() in known_names
        }

    by_offset = f"epoch_us({local_time_sql}) - {_define_map(staging, offsets)}[{zone_sql}]"
    if not iana_names:
        return by_offset
    iana_name_sql = f"{_define_map(staging, iana_names)}[{zone_sql}]"
    by_name = f"epoch_us(timezone({iana_name_sql}, {local_time_sql}))"
    return f"coalesce({by_name}, {by_offset})"


def _known_zone_names(staging: StagingDatabase) -> set[str]:
    rows = staging.fetch_all("SELECT name FROM pg_timezone_names()")
    return {name.lower() for (name,) in rows}


def _define_map(staging: StagingDatabase, entries: dict[str, int] | dict[str, str]) -> str:
    """Return SQL for a constant map with these entries."""
    return staging.define_constant(
        "map($keys, $values)", keys=list(entries), values=list(entries.values())
    )
