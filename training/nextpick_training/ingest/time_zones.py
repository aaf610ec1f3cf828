"""Applying the zones that a column's times are written with."""

from datetime import timedelta

from nextpick.data.time_zones import AmbiguousZoneError, parse_zone
from nextpick.errors import InputError
from nextpick_training.ingest.raw_table import RawTable, quote_value
from nextpick_training.ingest.staging import StagingDatabase


def find_zones(
    staging: StagingDatabase, source: RawTable, cell: str, zone: str, condition: str
) -> dict[str, timedelta | str | None]:
    """What `read_zone` makes of each value of the SQL `zone`, in the rows that meet a condition."""
    examples = staging.fetch_all(
        f"SELECT {zone} AS zone, arg_min({cell}, rowid) FROM {source.table} WHERE {condition} "
        "GROUP BY zone HAVING zone <> '' ORDER BY min(rowid)"
    )
    zones = {}
    for text, example in examples:
        try:
            zones[text] = parse_zone(text)
        except AmbiguousZoneError as error:
            raise InputError(f"{source.path}: in {quote_value(example)}, {error}.") from error
    return zones


def zoned_time_sql(
    staging: StagingDatabase, local: str, zone: str, zones: dict[str, timedelta | str | None]
) -> str:
    """Microseconds from the SQL for a local time and for its zone. NULL if the zone is unknown.

    DuckDB never sees an abbreviation, since it takes each for a place, and often a wrong one.
    """
    offsets = {"": 0}
    names = {}
    for text, meaning in zones.items():
        if isinstance(meaning, timedelta):
            offsets[text] = meaning // timedelta(microseconds=1)
        elif meaning is not None:
            names[text] = meaning
    if names:
        known = {
            name.lower() for (name,) in staging.fetch_all("SELECT name FROM pg_timezone_names()")
        }
        names = {text: name for text, name in names.items() if name.lower() in known}
    by_offset = f"epoch_us({local}) - {_map(staging, offsets)}[{zone}]"
    if not names:
        return by_offset
    by_name = f"epoch_us(timezone({_map(staging, names)}[{zone}], {local}))"
    return f"coalesce({by_name}, {by_offset})"


def _map(staging: StagingDatabase, entries: dict[str, int] | dict[str, str]) -> str:
    return staging.define_constant(
        "map($keys, $values)", keys=[*entries], values=[*entries.values()]
    )
