"""Rewrites an items table that is a known export, so that each row is one complete item."""

from collections.abc import Sequence
from dataclasses import replace

from nextpick.catalogue.parents import PARENT_ID
from nextpick.data.attributes import normalise_name
from nextpick.data.dataset import HIDDEN, HIDDEN_BY, SALE_ATTRIBUTES
from nextpick_training.ingest.attribute_columns.id_column import IdColumnHints, choose_id_column
from nextpick_training.ingest.exports.description import ItemExport
from nextpick_training.ingest.exports.known import ITEM_EXPORTS
from nextpick_training.ingest.exports.rewrite import (
    complete_rows,
    keep_rows,
    set_cells,
    set_columns,
)
from nextpick_training.ingest.exports.templates import cell, find_columns, render
from nextpick_training.ingest.raw_table import RawTable
from nextpick_training.ingest.roles.columns import find_id_columns
from nextpick_training.ingest.staging import StagingDatabase

ITEM_ID = "{role:item}"
IS_HIDDEN = f"{cell(HIDDEN)} = 'true'"


def find_item_export(raw: RawTable) -> ItemExport | None:
    """Return the description of the export that an items table is, if it is a known one."""
    return next((export for export in ITEM_EXPORTS if export.matches(raw.column_names)), None)


def is_shop_catalogue(raw: RawTable) -> bool:
    """Tell whether an items table is a shop's list of all its products and their variants."""
    export = find_item_export(raw)
    return export is not None and export.is_shop_catalogue


def read_item_export(
    staging: StagingDatabase, raw: RawTable, hints: IdColumnHints, *, infer_hidden: bool
) -> RawTable:
    """Rewrite a known export, and add `parent_id` and `hidden`. Return any other table as it is."""
    export = find_item_export(raw)
    if export is None:
        return raw
    if export.is_no_item is not None:
        raw = keep_rows(staging, raw, f"NOT ({export.is_no_item})")
    raw = complete_rows(staging, raw, export)
    raw = _complete_ids(staging, raw, export, hints)

    if export.parent is not None:
        parents = {PARENT_ID: f"coalesce(this, {export.parent})"}
        raw = set_cells(staging, raw, parents, export.siblings)
    raw = _mark_hidden(staging, raw, export, infer_hidden=infer_hidden)
    if export.siblings is not None:
        raw = _drop_repeated_ids(staging, raw, export.siblings.key)

    notes = [f"The items are read as {export.name}.", *raw.notes, *_count_hidden(staging, raw)]
    return replace(raw, notes=notes)


def _complete_ids(
    staging: StagingDatabase, raw: RawTable, export: ItemExport, hints: IdColumnHints
) -> RawTable:
    """Choose the ID column, and fill its blank cells."""
    likeliest = _find_likeliest_id_columns(raw.column_names, export, hints.name_in_events)
    if likeliest:
        raw = replace(raw, role_columns={"item": raw.column_names[likeliest[0]]})
    index = choose_id_column(staging, raw, hints)
    raw = replace(raw, role_columns={"item": raw.column_names[index]})
    if export.stand_in_id is None:
        return raw
    return set_columns(staging, raw, {index: f"coalesce({ITEM_ID}, {export.stand_in_id})"})


def _find_likeliest_id_columns(
    names: Sequence[str], export: ItemExport, name_in_events: str | None
) -> list[int]:
    """Return the likeliest ID columns. Of an ID and a SKU, that is the one that the events use."""
    events_have_skus = "sku" in normalise_name(name_in_events or "")
    sku_columns = find_columns(names, "Variant SKU|SKU") if events_have_skus else []
    usual_columns = find_id_columns("item", name_in_events, names)
    return sku_columns or usual_columns or find_columns(names, export.id_column)


def _mark_hidden(
    staging: StagingDatabase, raw: RawTable, export: ItemExport, *, infer_hidden: bool
) -> RawTable:
    """Add `hidden`, and the columns by which an edit of the stock hides or shows an item."""
    if export.hidden_if:
        is_hidden = f"{infer_hidden} AND (({') OR ('.join(export.hidden_if)}))"
        raw = set_cells(staging, raw, {HIDDEN: _hide_if(is_hidden)}, export.siblings)
    stock_columns = find_columns(raw.column_names, export.stock.column) if export.stock else []
    if export.stock is None or not stock_columns:
        return raw
    needs_stock = f"{infer_hidden} AND ({export.stock.needs_stock})"
    is_sold_out = f"{needs_stock} AND ({export.stock.is_sold_out})"
    was_shown = f"lower(coalesce({cell(HIDDEN)}, 'false')) IN ('false', 'no', '0')"
    stock_name = staging.define_constant("$name", name=raw.column_names[stock_columns[0]])
    added = {
        HIDDEN_BY: f"CASE WHEN {is_sold_out} AND {was_shown} THEN {stock_name} END",
        SALE_ATTRIBUTES: f"CASE WHEN {needs_stock} THEN {stock_name} END",
    }
    templates = dict(enumerate(added.values(), start=len(raw.column_names)))
    raw = set_columns(staging, raw, templates, added_names=list(added))
    return set_cells(staging, raw, {HIDDEN: _hide_if(is_sold_out)})


def _hide_if(condition: str) -> str:
    """Return the template for `hidden`, which keeps what the file's own such column says."""
    return f"if({condition}, 'true', coalesce(this, 'false'))"


def _drop_repeated_ids(staging: StagingDatabase, raw: RawTable, product: str) -> RawTable:
    """Keep one row of the variants that share an ID, and prefer one that is shown.

    A shop may give all sizes one SKU, and the draft copy of a product has the original's SKUs.
    """
    same_id_and_state = f"PARTITION BY {ITEM_ID}, {product}, {IS_HIDDEN}"
    is_first = f"row_number() OVER ({same_id_and_state} ORDER BY position) = 1"
    are_all_hidden = f"bool_and({IS_HIDDEN}) OVER (PARTITION BY {ITEM_ID})"
    condition = f"{is_first} AND ({IS_HIDDEN} IS NOT TRUE OR {are_all_hidden})"
    return keep_rows(staging, raw, f"({ITEM_ID} IS NULL OR {condition})")


def _count_hidden(staging: StagingDatabase, raw: RawTable) -> list[str]:
    hidden_count, item_count = staging.fetch_one(
        f"SELECT count(*) FILTER ({render(raw, IS_HIDDEN)}), count(*) FROM {raw.sql_name}"
    )
    if not hidden_count:
        return []
    return [f"The export's own columns hide {hidden_count:,} of the {item_count:,} items."]
