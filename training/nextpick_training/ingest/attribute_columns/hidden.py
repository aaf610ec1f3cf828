"""Finds the items that a shop's own columns mark as hidden, unpublished or sold out."""

import re
from collections.abc import Sequence

from nextpick.catalogue.sale_status import (
    HIDDEN_FLAG,
    IN_STOCK_FLAG,
    SHOWN_FLAG,
    SOLD_OUT_FLAG,
    STATUS,
    STOCK_COUNT,
    value_hides,
)
from nextpick.data.attributes import normalise_name
from nextpick_training.ingest.attribute_columns.repeated_ids import RowsById
from nextpick_training.ingest.raw_table import Cells

STOCK_POLICY = re.compile(".*(backorder|inventorypolicy|managestock|track(inventory|quantity)).*")
"""Such a column says that a count of 0 need not stop a sale."""

Verdicts = list[bool | None]
"""For each item, whether a column hides it. None means that the column does not say."""


def find_hiding_columns(names: Sequence[str], rows: RowsById) -> dict[str, Verdicts]:
    """Return the verdicts of each column that says whether items are on sale, by its name."""
    verdicts_by_name: dict[str, Verdicts] = {}
    stock_counts: dict[str, Verdicts] = {}
    trusts_counts = True
    for index, name in enumerate(names):
        normalised = normalise_name(name)
        if SHOWN_FLAG.fullmatch(normalised):
            cells = rows.column(index)
            # Among years or epoch times, a `published` of 0 is a missing time.
            if not any(cell and re.search(r"\d{4}", cell) for cell in cells):
                verdicts_by_name[name] = _judge(name, cells)
        elif HIDDEN_FLAG.fullmatch(normalised) or STATUS.fullmatch(normalised):
            verdicts_by_name[name] = _judge(name, rows.column(index))
        elif IN_STOCK_FLAG.fullmatch(normalised) or SOLD_OUT_FLAG.fullmatch(normalised):
            verdicts_by_name[name] = _judge_variants(name, rows, index)
            trusts_counts = trusts_counts and not _says_anything(verdicts_by_name[name])
        elif STOCK_COUNT.fullmatch(normalised):
            stock_counts[name] = _judge_variants(name, rows, index)
        elif STOCK_POLICY.fullmatch(normalised):
            trusts_counts = False

    for name, verdicts in stock_counts.items():
        # A shop that does not count its stock exports 0 for every item.
        is_counted = False in verdicts
        if trusts_counts and is_counted:
            verdicts_by_name[name] = verdicts
    return {name: found for name, found in verdicts_by_name.items() if _says_anything(found)}


def _says_anything(verdicts: Verdicts) -> bool:
    return any(verdict is not None for verdict in verdicts)


def _judge(name: str, cells: Cells) -> Verdicts:
    verdict_by_text = {text: value_hides(name, text) for text in set(cells) if text}
    return [verdict_by_text[cell] if cell else None for cell in cells]


def _judge_variants(name: str, rows: RowsById, index: int) -> Verdicts:
    """Judge a column of stock. An ID with several rows is in stock if any of them is."""
    verdicts = _judge(name, rows.column(index))
    for position, id_ in enumerate(rows.merged):
        if id_ in rows.repeated:
            row_verdicts = _judge(name, [row[index] for row in rows.repeated[id_]])
            if False in row_verdicts:
                verdicts[position] = False
    return verdicts
