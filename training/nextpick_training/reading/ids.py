"""IDs stay text. These are the few things that are mended, or refused, in them."""

from nextpick.data.ids import MAX_ID_LENGTH
from nextpick_training.reading.faults import Fault
from nextpick_training.reading.scratch import Scratch
from nextpick_training.reading.source import NESTED

NO_FRACTION = r"(?:\.0+|,00?)$"
"""`1,000` is a thousand."""


def id_sql(scratch: Scratch, table: str, cell: str) -> str:
    """The column with `17850.0` as `17850`, unless an ID like `1.5` shows that dots are meant."""
    (all_whole,) = scratch.one(
        f"SELECT bool_and(regexp_matches({cell}, '{NO_FRACTION}')) FROM {table} "
        f"WHERE (contains({cell}, '.') OR contains({cell}, ',')) "
        rf"AND regexp_full_match({cell}, '-?\d+[.,]\d+')"
    )
    whole = rf"regexp_replace({cell}, '^(-?(?:0|[1-9]\d*)){NO_FRACTION}', '\1')"
    return whole if all_whole else cell


def id_faults(column: str) -> list[Fault]:
    return [
        Fault(
            "ID too long",
            f"length({column}) > {MAX_ID_LENGTH}",
            f"An ID may have {MAX_ID_LENGTH} characters: shorten or hash longer ones.",
        ),
        Fault(
            "malformed ID",
            f"starts_with({column}, '{NESTED}') OR contains({column}, '\n')",
            "An ID is one line of text or an integer, not a list or an object.",
        ),
        Fault(
            "rounded ID",
            rf"contains({column}, '+') AND regexp_full_match({column}, '\d([.,]\d+)?[eE]\+\d+')",
            "The ID was saved as a number and has lost digits. Export the column as text.",
        ),
    ]
