"""Detects a broken items file by what it has lost since an earlier one: columns, or most rows."""

from collections.abc import Sequence

import numpy as np

from nextpick.data.arrays import Bools
from nextpick.data.attributes import AttributeTable, LabelColumn
from nextpick.data.dataset import DERIVED_COLUMNS, ELIGIBILITY_COLUMNS, HIDDEN, ItemSnapshot

MIN_ROW_SHARE = 0.5
"""A file with less than this share of the earlier file's rows looks truncated."""
SIMILAR_SIZE_RATIO = 0.7
"""Two numbers of rows are alike if the smaller is at least this share of the larger."""
MAX_RECORDED_SIZES = 10
MAX_ITEMS_RELEASED = 3
"""A file may unhide its last few items by leaving their cells blank. More suggest a mistake."""


def find_file_losses(
    before: ItemSnapshot, file: AttributeTable, sizes: Sequence[int] = ()
) -> list[str]:
    """Describe the losses as `find_losses` does, for a file that is not yet a snapshot."""
    after = ItemSnapshot(file, listed=np.ones(len(file), bool))
    return find_losses(before, after, sizes)


def find_losses(before: ItemSnapshot, after: ItemSnapshot, sizes: Sequence[int] = ()) -> list[str]:
    """Describe each loss in words, such as "the column 'price'". Only listed items count.

    `sizes` are the numbers of rows that the catalogue has had, oldest first. A return to the size
    before an oversized file is no loss, or every good file after that one would look truncated.
    """
    rows_after = after.items.ids.rows(before.items.ids)
    still_listed = np.append(after.listed, False)[rows_after]  # UNKNOWN reads the last entry.
    lost = [
        f"the column {name!r}"
        for name in before.items.columns
        # A derived column comes from an attribute, whose loss is reported by its own name.
        if name not in DERIVED_COLUMNS and _is_column_lost(name, before, after, still_listed)
    ]
    old_count = count_listed_items(before)
    new_count = count_listed_items(after)
    if new_count < MIN_ROW_SHARE * old_count and not _is_size_before_jump(new_count, sizes):
        lost.append(
            f"{1 - new_count / old_count:.0%} of its rows (from {old_count:,} to {new_count:,})"
        )
    return lost


def count_listed_items(item_snapshot: ItemSnapshot) -> int:
    """Count the items that the items file names."""
    return int(np.count_nonzero(item_snapshot.listed))


def append_size(sizes: Sequence[int], size: int) -> tuple[int, ...]:
    """Return the recent catalogue sizes with this one added, unless it is 0 or like the last."""
    if not size or (sizes and _are_alike(size, sizes[-1])):
        return tuple(sizes)
    return (*sizes, size)[-MAX_RECORDED_SIZES:]


def describe_losses(lost: Sequence[str]) -> str:
    """Join the losses into one phrase."""
    *others, last = lost
    return f"{', '.join(others)} and {last}" if others else last


def format_loss_refusal(lost: Sequence[str]) -> str:
    """Return the message with which `train` and `index` refuse an items file."""
    return (
        f"The items file is refused, because it has lost {describe_losses(lost)}. "
        "A column that has gone blank can count as lost. The catalogue stays as it is. "
        "Check the export that made the file. If the change is meant, run again with --force."
    )


def _is_column_lost(
    name: str, before: ItemSnapshot, after: ItemSnapshot, still_listed: Bools
) -> bool:
    """Say whether a column has gone, or gone blank, in a way that suggests a broken export."""
    new_column = after.items.columns.get(name)
    if new_column is None and name in ELIGIBILITY_COLUMNS:
        return bool((before.items.columns[name].present & before.listed).any())
    if new_column is not None and (new_column.present & after.listed).any():
        return False
    had_value = _has_meaningful_value(name, before)
    if had_value.sum() > count_listed_items(before) / 2:
        return True
    # A column that few items had may be blank because those items have left, or a sale has ended.
    blanked_count = int((had_value & still_listed).sum())
    if new_column is None:
        return blanked_count > 0
    return name in ELIGIBILITY_COLUMNS and blanked_count > MAX_ITEMS_RELEASED


def _has_meaningful_value(name: str, item_snapshot: ItemSnapshot) -> Bools:
    """Mark the listed items whose value says more than a blank would. `hidden: false` does not."""
    column = item_snapshot.items.columns.get(name)
    if column is None:
        return np.zeros(len(item_snapshot.items), bool)
    if name == HIDDEN and isinstance(column, LabelColumn):
        return np.asarray(column.has_any_label(column.label_texts == "true") & item_snapshot.listed)
    return np.asarray(column.present & item_snapshot.listed)


def _is_size_before_jump(size: int, sizes: Sequence[int]) -> bool:
    """Say whether the catalogue had about this size just before it more than doubled.

    A size that it came to by losing most of its rows does not count.
    """
    for previous, earlier, following in zip((0, *sizes), sizes, sizes[1:], strict=False):
        was_truncated = earlier < MIN_ROW_SHARE * previous
        then_doubled = earlier < MIN_ROW_SHARE * following
        if _are_alike(size, earlier) and then_doubled and not was_truncated:
            return True
    return False


def _are_alike(one: int, other: int) -> bool:
    return min(one, other) >= SIMILAR_SIZE_RATIO * max(one, other)
