"""IDs stay text. These are the few things that are mended, or refused, in them."""

from nextpick.data.ids import MAX_ID_LENGTH
from nextpick_training.reading.faults import RowCheck
from nextpick_training.reading.scratch import StagingDatabase
from nextpick_training.reading.source import NESTED_MARKER

ZERO_FRACTION_PATTERN = r"(?:\.0+|,00?)$"
"""`1,000` is a thousand."""


def normalise_id_sql(staging: StagingDatabase, table: str, cell: str) -> str:
    """The column with `17850.0` as `17850`, unless an ID like `1.5` shows that dots are meant."""
    (all_whole,) = staging.fetch_one(
        f"SELECT bool_and(regexp_matches({cell}, '{ZERO_FRACTION_PATTERN}')) FROM {table} "
        f"WHERE (contains({cell}, '.') OR contains({cell}, ',')) "
        rf"AND regexp_full_match({cell}, '-?\d+[.,]\d+')"
    )
    whole = rf"regexp_replace({cell}, '^(-?(?:0|[1-9]\d*)){ZERO_FRACTION_PATTERN}', '\1')"
    return whole if all_whole else cell


def build_id_checks(column: str) -> list[RowCheck]:
    return [
        RowCheck(
            "ID too long",
            f"length({column}) > {MAX_ID_LENGTH}",
            f"An ID may have {MAX_ID_LENGTH} characters: shorten or hash longer ones.",
        ),
        RowCheck(
            "malformed ID",
            f"starts_with({column}, '{NESTED_MARKER}') OR contains({column}, '\n')",
            "An ID is one line of text or an integer, not a list or an object.",
        ),
        RowCheck(
            "rounded ID",
            rf"contains({column}, '+') AND regexp_full_match({column}, '\d([.,]\d+)?[eE]\+\d+')",
            "The ID was saved as a number and has lost digits. Export the column as text.",
        ),
    ]
