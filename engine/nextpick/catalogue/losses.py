"""What an items file has lost against an earlier one: columns, or most of its rows."""

from collections.abc import Sequence

import numpy as np

from nextpick.data.arrays import Bools
from nextpick.data.attributes import AttributeTable, LabelColumn
from nextpick.data.dataset import ELIGIBILITY_COLUMNS, HIDDEN, ItemSnapshot

MIN_ROW_SHARE = 0.5
SIMILAR_SIZE_RATIO = 0.7
"""Two numbers of rows are alike if the smaller is at least this share of the larger."""
MAX_RECORDED_SIZES = 10
MAX_ITEMS_RELEASED = 3
"""A file may show its last few hidden items by leaving their cells blank. More look like a fault."""


def find_file_losses(
    before: ItemSnapshot, file: AttributeTable, sizes: Sequence[int] = ()
) -> list[str]:
    """As `losses`, for a file that is not yet a listing."""
    return find_losses(before, ItemSnapshot(file, np.ones(len(file), bool)), sizes)


def find_losses(before: ItemSnapshot, after: ItemSnapshot, sizes: Sequence[int] = ()) -> list[str]:
    """Each loss in words, such as "the column 'price'". Only the items that files name count.

    `sizes` are the numbers of rows that the catalogue has had, oldest first. A return to the size
    before a swollen file is no loss, or every sound file after that one would look truncated.
    """
    rows_after = after.items.ids.rows(before.items.ids)
    stays = np.append(after.listed, False)[rows_after]  # UNKNOWN reads the last entry.
    lost = [
        f"the column {name!r}"
        for name in before.items.columns
        if _is_column_lost(name, before, after, stays)
    ]
    old, new = count_listed_items(before), count_listed_items(after)
    if new < MIN_ROW_SHARE * old and not _is_size_before_swelling(new, sizes):
        lost.append(f"{1 - new / old:.0%} of its rows (from {old:,} to {new:,})")
    return lost


def count_listed_items(item_snapshot: ItemSnapshot) -> int:
    """How many items the items file names."""
    return int(np.count_nonzero(item_snapshot.listed))


def append_size(sizes: Sequence[int], size: int) -> tuple[int, ...]:
    """Add a size to the record, unless it is like the last one."""
    if not size or (sizes and _are_alike(size, sizes[-1])):
        return tuple(sizes)
    return (*sizes, size)[-MAX_RECORDED_SIZES:]


def describe_losses(lost: Sequence[str]) -> str:
    """The losses as one phrase."""
    *others, last = lost
    return f"{', '.join(others)} and {last}" if others else last


def format_loss_refusal(lost: Sequence[str]) -> str:
    """What `train` and `index` say of a file that they refuse."""
    return (
        f"The items file is refused, because it has lost {describe_losses(lost)}. A column that has gone "
        "blank can count as lost. The catalogue stays as it is. Check the export that made the "
        "file. If the change is meant, run again with --force."
    )


def _is_column_lost(name: str, before: ItemSnapshot, after: ItemSnapshot, stays: Bools) -> bool:
    if name in ELIGIBILITY_COLUMNS and name not in after.items.columns:
        return bool((before.items.columns[name].present & before.listed).any())
    if name in after.items.columns and (after.items.columns[name].present & after.listed).any():
        return False
    filled = _filled(name, before)
    if filled.sum() > count_listed_items(before) / 2:
        return True
    # A column that few items had may be blank because those items have left, or a sale has ended.
    blanked = int((filled & stays).sum())
    if name not in after.items.columns:
        return blanked > 0
    return name in ELIGIBILITY_COLUMNS and blanked > MAX_ITEMS_RELEASED


def _filled(name: str, item_snapshot: ItemSnapshot) -> Bools:
    """The listed items whose value says more than a blank would."""
    column = item_snapshot.items.columns.get(name)
    if column is None:
        return np.zeros(len(item_snapshot.items), bool)
    if name == HIDDEN and isinstance(column, LabelColumn):
        return np.asarray(column.has_any_label(column.label_texts == "true") & item_snapshot.listed)
    return np.asarray(column.present & item_snapshot.listed)


def _is_size_before_swelling(size: int, sizes: Sequence[int]) -> bool:
    """Whether the catalogue had about this size just before it more than doubled.

    A size that it came to by losing most of its rows does not count.
    """
    return any(
        _are_alike(size, earlier)
        and MIN_ROW_SHARE * previous <= earlier < MIN_ROW_SHARE * following
        for previous, earlier, following in zip((0, *sizes), sizes, sizes[1:], strict=False)
    )


def _are_alike(one: int, other: int) -> bool:
    return min(one, other) >= SIMILAR_SIZE_RATIO * max(one, other)
