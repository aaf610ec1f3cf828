"""Finds the lines of orders that were cancelled, refunded or never paid for."""

import re

from nextpick.data.attributes import normalise_name
from nextpick.users.type_names import infer_meaning
from nextpick_training.ingest.raw_table import quote_value
from nextpick_training.ingest.staging import StagingDatabase
from nextpick_training.ingest.validation import RowCheck

NO_SALE_PATTERN = re.compile(
    "(wc)?(order|payment|fully)?"
    "(cancel(l?ed)?(by.+)?|refund(ed)?|returned|charge(d)?back|reversed|void(ed)?|fail(ed|ure)|"
    "error|declined|denied|rejected|expired|abandoned|fraud|trash|deleted|(auto|checkout)?draft|"
    # WooCommerce's cancelled, refunded and failed, in German, French, Spanish and Portuguese,
    # Italian and Dutch.
    "storniert|abgebrochen|(zu)?(rück)?erstattet|fehlgeschlagen|annulée?|remboursée?|échouée?|"
    "cancelad[oa]|reembolsad[oa]|fallid[oa]|malsucedido|annullato|rimborsato|fallito|"
    "geannuleerd|terugbetaald|mislukt)"
)
"""A pending or partly refunded order is not among these, as its customer still wants the items."""

MAX_LISTED_STATUSES = 12


def build_status_check(staging: StagingDatabase, all_rows: str, status_column: str) -> RowCheck:
    """Return the check that skips the lines of orders that were no sale.

    They are not read as returns, which would cancel the customer's earlier purchases. A line that
    is itself a return is kept, unless the sale that it cancels is skipped as part of its order.
    """
    statuses = _distinct_values(staging, all_rows, "status")
    no_sales = [name for name in statuses if NO_SALE_PATTERN.fullmatch(normalise_name(name))]
    _note_kept_statuses(staging, sorted(set(statuses) - set(no_sales)))
    types = _distinct_values(staging, all_rows, "type")
    returns = [name for name in types if infer_meaning(name) == "return"]

    is_no_sale = staging.is_among_sql("status", no_sales)
    is_return = (
        f"({staging.is_among_sql('type', returns)} OR coalesce(starts_with(value, '-'), false))"
    )
    skipped_orders = staging.create_table(
        f'SELECT DISTINCT "order" FROM ({all_rows}) WHERE {is_no_sale} AND NOT {is_return}'
    )
    return RowCheck(
        "cancelled order",
        f'{is_no_sale} AND (NOT {is_return} OR "order" IN (FROM {skipped_orders}))',
        "An order that was cancelled, refunded or not paid for is no purchase.",
        example_column=status_column,
    )


def _note_kept_statuses(staging: StagingDatabase, statuses: list[str]) -> None:
    """Show which statuses are taken for sales, as a shop may have its own word for "cancelled"."""
    if statuses:
        listed = ", ".join(quote_value(status) for status in statuses[:MAX_LISTED_STATUSES])
        others = " and others" if len(statuses) > MAX_LISTED_STATUSES else ""
        staging.notes.append(f"Orders are kept if their status is one of {listed}{others}.")


def _distinct_values(staging: StagingDatabase, query: str, column: str) -> list[str]:
    rows = staging.fetch_all(f"SELECT DISTINCT {column} FROM ({query}) WHERE {column} IS NOT NULL")
    return [value for (value,) in rows]
