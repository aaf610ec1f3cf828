"""Chooses among the tables of a workbook or an archive."""

from nextpick.errors import InputError
from nextpick.util.console import warn
from nextpick_training.ingest.raw_table import HeaderScorer, RawTable

MAX_LISTED_NAMES = 5
CHOICE_HINT = "Save the one that you mean as a file of its own, and name that."


def choose_tables(
    source_name: str, tables: list[RawTable], score_header: HeaderScorer
) -> list[RawTable]:
    """Return the tables with the most required columns, which must all have the same header."""
    if not tables:
        raise InputError(f"{source_name} holds no table. Check the export that made it.")
    if len(tables) == 1:
        return tables
    best_score = max(score_header(table.column_names) for table in tables)
    chosen = [table for table in tables if score_header(table.column_names) == best_score]
    if len({frozenset(table.column_names) for table in chosen}) > 1:
        raise several_tables_error(source_name, chosen)
    warn(f"{source_name} holds {len(tables)} tables. What is read is {_list_names(chosen)}.")
    return chosen


def several_tables_error(source_name: str, tables: list[RawTable]) -> InputError:
    return InputError(
        f"{source_name} holds several tables that could be meant: {_list_names(tables)}. "
        f"{CHOICE_HINT}"
    )


def _list_names(tables: list[RawTable]) -> str:
    listed = ", ".join(table.source_name for table in tables[:MAX_LISTED_NAMES])
    unlisted_count = len(tables) - MAX_LISTED_NAMES
    return f"{listed} and {unlisted_count:,} more" if unlisted_count > 0 else listed
