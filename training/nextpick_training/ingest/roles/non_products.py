"""Finds the items of a shop that are no products, such as postage, fees and discounts.

They are only pointed out, because nothing but their names tells them from products.
"""

import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from nextpick.data.attributes import normalise_name
from nextpick.data.dataset import HIDDEN, Dataset
from nextpick_training.ingest.raw_table import RawTable, sql_column_name
from nextpick_training.ingest.roles.names import rank_by_groups
from nextpick_training.ingest.staging import StagingDatabase

NAME_COLUMN_NAMES = ("(line)?(item|product)(name|title|description)", "title description")
ATTRIBUTE_NAME_PATTERN = re.compile("(item|product)?(name|title|description)")
QUANTITY_PATTERN = re.compile("quantity|qty")
MAX_NAME_WORDS = 4

CHARGE_WORD = re.compile(
    "postage|shipping|freight|fees?|surcharges?|commissions?|discounts?|adjustments?|tax(es)?|vat|"
    "rounding|gratuity|versandkosten|rabatt"
)
"""A short name that ends in one of these is a charge, whatever comes before it."""
DOUBTFUL_WORD = re.compile(
    "carriage|delivery|handling|charges?|manual|adjust|samples?|tips?|donation|deposit|coupon|"
    "refund|insurance|protection|misc(ellaneous)?|debt|wrap(ping)?|porto|versand"
)
"""These need a name without other nouns: a baby carriage and a camera's manual are products."""
QUALIFIER = re.compile(
    "next|same|day|express|standard|priority|free|flat|rate|international|local|extra|bank|card|"
    "service|packing|packaging|package|gift|order|bad|and|costs?|code|credit|payment|late"
)


def is_charge_name(name: str) -> bool:
    """Say whether a name is that of a charge, a discount or a correction."""
    words = re.findall(r"[^\W\d_]+", name.casefold())
    if not 0 < len(words) <= MAX_NAME_WORDS:
        return False
    if CHARGE_WORD.fullmatch(words[-1]):
        return True
    nouns = [word for word in words if not QUALIFIER.fullmatch(word)]
    return bool(nouns) and all(
        CHARGE_WORD.fullmatch(noun) or DOUBTFUL_WORD.fullmatch(noun) for noun in nouns
    )


def are_order_lines(column_names: Mapping[str, str]) -> bool:
    """Say whether events with these columns are a shop's, whose lines may be charges."""
    value_name = normalise_name(column_names.get("value", ""))
    return "order" in column_names or QUANTITY_PATTERN.search(value_name) is not None


def find_charge_lines(staging: StagingDatabase, raw: RawTable, item: str) -> dict[str, str]:
    """Return the items whose commonest name in an event table is a charge's, with that name."""
    ranked = rank_by_groups(raw.column_names, NAME_COLUMN_NAMES)
    if not ranked:
        return {}
    name = sql_column_name(ranked[0][0])
    rows = staging.fetch_all(
        f"SELECT item, first(name ORDER BY lines DESC, name) FROM ("
        f"SELECT {item} AS item, {name} AS name, count(*) AS lines FROM {raw.sql_name} "
        f"WHERE {name} IS NOT NULL GROUP BY 1, 2) WHERE item IS NOT NULL GROUP BY item"
    )
    return {id_: name for id_, name in rows if is_charge_name(name)}


def describe_non_products(
    data: Dataset, charge_lines: Mapping[str, str], ignored: Collection[str]
) -> dict[str, dict[str, Any]]:
    """Return the name and the number of events of each charge that could still be recommended.

    An item's name is taken from the event tables, from the items table, or else from its ID.
    """
    rows = np.arange(data.active_item_count)
    ids = data.items.ids.ids(rows)
    attribute_values = [
        data.items.values(column, rows)
        for column in data.items.columns
        if ATTRIBUTE_NAME_PATTERN.fullmatch(normalise_name(column))
    ]
    hidden = data.items.values(HIDDEN, rows) if HIDDEN in data.items.columns else None
    event_counts = np.bincount(data.events.items, minlength=len(rows))

    found = {}
    for row in np.argsort(-event_counts, kind="stable").tolist():
        id_ = ids[row]
        if id_ in ignored or (hidden is not None and hidden[row]):
            continue
        names = [charge_lines.get(id_), *(values[row] for values in attribute_values), id_]
        name = next(name for name in names if isinstance(name, str))
        if is_charge_name(name):
            found[id_] = {"name": name, "events": int(event_counts[row])}
    return found
