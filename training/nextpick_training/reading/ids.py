"""IDs stay text. These are the few things that are mended, or refused, in them."""

from nextpick.data.ids import MAX_ID_LENGTH
from nextpick_training.reading.faults import Fault
from nextpick_training.reading.scratch import Scratch
from nextpick_training.reading.source import NESTED


def id_sql(scratch: Scratch, table: str, cell: str) -> str:
    """The column with `17850.0` as `17850`, unless an ID like `1.5` shows that dots are meant."""
    (all_whole,) = scratch.one(
        rf"SELECT bool_and(regexp_matches({cell}, '\.0+$')) FROM {table} "
        rf"WHERE contains({cell}, '.') AND regexp_full_match({cell}, '-?\d+\.\d+')"
    )
    return rf"regexp_replace({cell}, '^(-?(?:0|[1-9]\d*))\.0+$', '\1')" if all_whole else cell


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
