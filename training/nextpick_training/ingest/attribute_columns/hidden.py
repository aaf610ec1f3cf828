"""Finds the items that a shop's own columns mark as hidden, unpublished or sold out."""

import re
from collections.abc import Callable, Sequence

from nextpick.data.attributes import normalise_name
from nextpick_training.ingest.attribute_columns.repeated_ids import RowsById
from nextpick_training.ingest.raw_table import Cells

BOOLEAN_WORDS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0"), False),
}

# The patterns match normalised names and values.
SHOWN_FLAG = re.compile("(is)?(published|active|enabled|visible|visibility)")
HIDDEN_FLAG = re.compile(
    "ishidden|hide|(is)?(draft|unpublished|archived|deleted|disabled|inactive|discontinued)"
)
STATUS = re.compile(
    "(product|item|post|listing|publish|publication)?(status|state)"
    "|catalog(ue)?visibility|visibilityincatalog(ue)?"
)
IN_STOCK_FLAG = re.compile("(is)?(instock|available|availableforsale)|availability|stockstatus")
SOLD_OUT_FLAG = re.compile("(is)?(soldout|outofstock)")
STOCK_COUNT = re.compile(
    "(variant)?(stock|inventory)(quantity|qty|count|level)?"
    "|(quantity|qty|units)(instock|available|onhand)|available(quantity|qty)"
)
STOCK_POLICY = re.compile(".*(backorder|inventorypolicy|managestock|track(inventory|quantity)).*")
"""Such a column says that a count of 0 need not stop a sale."""

HIDDEN_WORD = re.compile(
    "(auto)?draft|unpublished|hidden|private|unlisted|pending|archived|trash(ed)?|deleted|disabled"
    "|inactive|discontinued|notvisible(individually)?|(httpsschemaorg|httpschemaorg)?"
    "(outofstock|soldout|discontinued)|unavailable|notavailable|notinstock"
)
SHOWN_WORD = re.compile(
    "active|publish(ed)?|public|live|visible|enabled|catalog(search)?|search|available"
    "|.*(instock|preorder|backorder|limitedavailability)"
)
NUMBER = re.compile(r"-?\d+(\.\d+)?")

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
                verdicts_by_name[name] = _judge(cells, _is_off)
        elif HIDDEN_FLAG.fullmatch(normalised):
            verdicts_by_name[name] = _judge(rows.column(index), _is_on)
        elif STATUS.fullmatch(normalised):
            verdicts_by_name[name] = _judge(rows.column(index), _is_hidden_word)
        elif IN_STOCK_FLAG.fullmatch(normalised) or SOLD_OUT_FLAG.fullmatch(normalised):
            is_sold_out = _is_on if SOLD_OUT_FLAG.fullmatch(normalised) else _is_off
            verdicts_by_name[name] = _judge_variants(rows, index, is_sold_out)
            trusts_counts = trusts_counts and not _says_anything(verdicts_by_name[name])
        elif STOCK_COUNT.fullmatch(normalised):
            stock_counts[name] = _judge_variants(rows, index, _is_off)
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


def _judge(cells: Cells, hides: Callable[[str], bool | None]) -> Verdicts:
    verdict_by_text = {text: hides(text) for text in set(cells) if text}
    return [verdict_by_text[cell] if cell else None for cell in cells]


def _judge_variants(rows: RowsById, index: int, hides: Callable[[str], bool | None]) -> Verdicts:
    """Judge a column of stock. An ID with several rows is in stock if any of them is."""
    verdicts = _judge(rows.column(index), hides)
    for position, id_ in enumerate(rows.merged):
        if id_ in rows.repeated:
            row_verdicts = _judge([row[index] for row in rows.repeated[id_]], hides)
            if False in row_verdicts:
                verdicts[position] = False
    return verdicts


def _is_on(text: str) -> bool | None:
    return BOOLEAN_WORDS.get(text.lower())


def _is_off(text: str) -> bool | None:
    """Read a flag, a count or a word. WooCommerce writes -1 for a draft."""
    number = text.removeprefix("'")
    if NUMBER.fullmatch(number):
        return float(number) <= 0
    is_on = _is_on(text)
    return _is_hidden_word(text) if is_on is None else not is_on


def _is_hidden_word(text: str) -> bool | None:
    word = normalise_name(text)
    if HIDDEN_WORD.fullmatch(word):
        return True
    return False if SHOWN_WORD.fullmatch(word) else None
