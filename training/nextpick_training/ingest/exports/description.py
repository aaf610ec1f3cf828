"""The fields that describe a known export. `templates.py` explains patterns and templates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from nextpick_training.ingest.exports.templates import find_columns

KeyKind = Literal["id", "sku", "name"]
"""The ways in which a shop refers to an item."""

NO_COLUMN = ""
"""Says that no column has a role, although one may have a usual name for it."""


@dataclass(frozen=True)
class Siblings:
    """The rows of one order or one product, of which only the first has every cell."""

    key: str
    """A template whose value the rows have in common."""
    shared_columns: str
    """A regular expression for the normalised names of the columns that the first row fills."""
    is_later: str = "false"
    """A condition for the rows that cannot be the first, wherever they stand in the file."""


@dataclass(frozen=True)
class PackedLines:
    """Several items that are written in one row, each of which becomes a row of its own."""

    lines: str
    """A template for the list of the items' texts."""
    columns: Mapping[str, str]
    """The new columns by name. Each is a template in which `line` is one item's text."""


@dataclass(frozen=True)
class Stock:
    """How an export says that an item is sold out."""

    column: str
    """The pattern of the attribute that a site edits when the item sells out or comes back."""
    is_sold_out: str
    """The condition under which that attribute says that none is left."""
    needs_stock: str = "true"
    """The condition under which the item cannot be ordered once it is sold out."""


@dataclass(frozen=True, kw_only=True)
class Export:
    """What the exports of events and of items have in common."""

    name: str
    """Completes the sentence "The events are read as ..."."""
    signature: Sequence[str]
    """A table is this export if it has a column for each of these patterns."""
    siblings: Siblings | None = None
    cells: Mapping[str, str] = field(default_factory=dict)
    """New contents for the columns that match a pattern: a template in which `this` is the cell.

    If no column matches, one is added, unless the table has none that the template reads.
    """

    def matches(self, names: Sequence[str]) -> bool:
        """Tell whether a table with these column names is this export."""
        return all(find_columns(names, pattern) for pattern in self.signature)


@dataclass(frozen=True, kw_only=True)
class EventExport(Export):
    """An export of orders or of tracked events."""

    roles: Mapping[str, str]
    """The pattern of each role's column. Later names fill its blank cells, except for the user."""
    packed: PackedLines | None = None
    item_keys: Sequence[tuple[KeyKind, str]] = ()
    """The patterns of the cells by which a row's item is looked up in the items file, in order."""


@dataclass(frozen=True, kw_only=True)
class ItemExport(Export):
    """An export of products."""

    id_column: str
    """The pattern of the ID column, for a table in which no usual name shows it."""
    stand_in_id: str | None = None
    """A template for the ID of a row whose ID is blank."""
    keys: Mapping[KeyKind, str] = field(default_factory=dict)
    """A template for each key by which an event may refer to a row."""
    is_no_item: str | None = None
    """A condition for the rows to leave out."""
    parent: str | None = None
    """A template for `parent_id`."""
    hidden_if: Sequence[str] = ()
    """The conditions under which a row is not shown, whatever its stock."""
    stock: Stock | None = None
    is_shop_catalogue: bool = False
    """Whether it has everything that the shop sells, so that any other item has been deleted."""
