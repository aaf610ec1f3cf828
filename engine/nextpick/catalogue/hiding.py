"""Whether an edited item is hidden: by `hidden` itself, or by an attribute such as its stock."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nextpick.catalogue.columns import LayeredColumn
from nextpick.catalogue.edits import StoredEdit
from nextpick.catalogue.sale_status import value_hides
from nextpick.data.arrays import Rows
from nextpick.data.attributes import AttributeTable, AttributeValue
from nextpick.data.dataset import HIDDEN, HIDDEN_BY, SALE_ATTRIBUTES, ItemSnapshot


@dataclass(frozen=True)
class FileHiding:
    """What the items file says about hiding each item, apart from any edit."""

    hidden: LayeredColumn
    hidden_by: LayeredColumn
    sale_attributes: LayeredColumn
    usual_sale_attributes: list[str]
    """Those of an item that the file does not have."""

    @classmethod
    def from_columns(
        cls, columns: Mapping[str, LayeredColumn], latest: ItemSnapshot
    ) -> "FileHiding":
        """Build it from a catalogue's unedited columns, and the snapshot of the latest file."""
        usual = []
        column = latest.items.columns.get(SALE_ATTRIBUTES)
        if column is not None:
            # All the items of one file that have any such attributes have the same.
            rows = np.flatnonzero(column.present & latest.listed)
            usual = _names(column.value(rows[0])) if len(rows) else []
        return cls(columns[HIDDEN], columns[HIDDEN_BY], columns[SALE_ATTRIBUTES], usual)

    def sale_attributes_of(self, row: int) -> list[str]:
        """Return the names of the attributes whose values can hide an item."""
        if self.hidden.value(row) is None:
            return self.usual_sale_attributes
        return _names(self.sale_attributes.value(row)) or _names(self.hidden_by.value(row))

    def is_hidden_after(
        self, row: int, edit: StoredEdit, values: Mapping[str, AttributeValue]
    ) -> bool:
        """Say whether an item is hidden after an edit, whose `values` override the file's."""
        edited_causes = [
            name for name in self.sale_attributes_of(row) if value_hides(name, values.get(name))
        ]
        if values.get(HIDDEN) is not None:
            # Unhiding overrides the causes that came before it, and not a later sell-out.
            revision = edit.field_revision(HIDDEN)
            has_new_cause = any(edit.field_revision(name) >= revision for name in edited_causes)
            return bool(values[HIDDEN]) or has_new_cause
        if edited_causes:
            return True
        file_causes = _names(self.hidden_by.value(row))
        if file_causes:
            return any(name not in values for name in file_causes)
        return HIDDEN not in values and bool(self.hidden.value(row))


def reasons_to_hide(items: AttributeTable, rows: Rows) -> list[set[str]]:
    """Return the columns for whose sake a file hides each item: some attributes, or `hidden`."""
    pairs = zip(items.values(HIDDEN, rows), items.values(HIDDEN_BY, rows), strict=True)
    return [set(_names(causes) or [HIDDEN]) if is_hidden else set() for is_hidden, causes in pairs]


def _names(value: AttributeValue) -> list[str]:
    return value if isinstance(value, list) else []
