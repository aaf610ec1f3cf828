"""Tables of item or user attributes, with one column for each attribute.

Every type of column has `present`, which marks the rows that have a value, `value(row)`, and
`take(rows)`, which makes a column of those rows. In `take`, the row UNKNOWN gives a missing value.
"""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from nextpick.data.arrays import (
    Array,
    Bools,
    Floats,
    Ints,
    Rows,
    gather_ragged,
    lengths_to_offsets,
    load_array,
    save_arrays,
)
from nextpick.data.dates import dates_to_micros
from nextpick.data.ids import UNKNOWN, IdMap
from nextpick.errors import InputError

LabelKind = Literal["category", "list", "text", "boolean", "date"]
AttributeKind = Literal["number", "vector"] | LabelKind
AttributeValue = float | bool | str | list[str] | Floats | None
"""None is a missing value."""

BOOLEANS = {"true": True, "false": False}
TEXT_NAME_PATTERN = re.compile(
    r".*(title|description|summary|headline)|(item|product)?name|text|body"
)


def normalise_name(name: str) -> str:
    """Return a name without its case, spaces and punctuation, or unchanged if nothing is left."""
    return re.sub(r"[\W_]", "", name.casefold()) or name


def is_text_name(name: str) -> bool:
    """Say whether a name, such as `title`, suggests free text rather than a category."""
    return bool(TEXT_NAME_PATTERN.fullmatch(normalise_name(name)))


@dataclass(frozen=True)
class NumberColumn:
    """A column of numbers, with NaN where a value is missing."""

    numbers: Array
    kind: Literal["number"] = "number"

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def present(self) -> Bools:
        return np.asarray(~np.isnan(self.numbers))

    def value(self, row: int) -> AttributeValue:
        number = float(self.numbers[row])
        return None if math.isnan(number) else number

    def take(self, rows: Array) -> "NumberColumn":
        # UNKNOWN is -1, and so reads the NaN at the end.
        return NumberColumn(np.append(self.numbers, np.nan)[rows])

    def save(self, folder: Path) -> None:
        save_arrays(folder, numbers=self.numbers)


@dataclass(frozen=True)
class LabelColumn:
    """A column of strings: categories, lists, texts, dates, or booleans as "true" and "false".

    `labels` holds each distinct string once, and a code is a row of `labels`. Row `r` has the codes
    `codes[offsets[r]:offsets[r + 1]]`. Only a list has several, and a missing value has none.
    """

    kind: LabelKind
    labels: IdMap
    offsets: Ints
    codes: Rows

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def present(self) -> Bools:
        return np.asarray(np.diff(self.offsets) > 0)

    @cached_property
    def label_texts(self) -> Array:
        """The distinct labels as an array of strings, indexed by code."""
        return np.array(list(self.labels), object)

    @cached_property
    def label_times(self) -> Ints:
        """The distinct labels of a date column as microseconds since 1970, indexed by code."""
        return dates_to_micros(self.labels)

    def has_any_label(self, wanted: Bools) -> Bools:
        """Mark the rows that have any wanted label. `wanted` is indexed by code."""
        matching_entries = np.flatnonzero(wanted[self.codes])
        matching_rows = self.offsets.searchsorted(matching_entries, side="right") - 1
        has_label = np.zeros(len(self), bool)
        has_label[matching_rows] = True
        return has_label

    def value(self, row: int) -> AttributeValue:
        labels = self.labels.ids(self.codes[self.offsets[row] : self.offsets[row + 1]])
        if not labels:
            return None
        if self.kind == "boolean":
            return BOOLEANS[labels[0]]
        return labels if self.kind == "list" else labels[0]

    def take(self, rows: Array) -> "LabelColumn":
        """Return a column of these rows. Labels that none of them has are dropped entirely."""
        codes, offsets = gather_ragged(self.codes, self.offsets, rows)
        used_codes, first_uses, inverse = np.unique(codes, return_index=True, return_inverse=True)
        # Labels are numbered in the order of their first use, as `make_column` numbers them.
        order = np.argsort(first_uses)
        new_codes = np.argsort(order).astype(np.int32)[inverse]
        return LabelColumn(self.kind, self.labels.take(used_codes[order]), offsets, new_codes)

    def save(self, folder: Path) -> None:
        self.labels.save(folder / "labels")
        save_arrays(folder, offsets=self.offsets, codes=self.codes)


@dataclass(frozen=True)
class VectorColumn:
    """A column of vectors of one length, such as pretrained embeddings."""

    vectors: Floats  # [rows, length]: NaN throughout a row that has no vector
    kind: Literal["vector"] = "vector"

    def __len__(self) -> int:
        return len(self.vectors)

    @property
    def present(self) -> Bools:
        return np.asarray(np.isfinite(self.vectors[:, :1]).any(axis=1))

    def value(self, row: int) -> AttributeValue:
        vector: Floats = self.vectors[row]
        return vector if len(vector) and not math.isnan(vector[0]) else None

    def take(self, rows: Array) -> "VectorColumn":
        """Return a column of these rows. Its vector length is 0 if none of them has a vector."""
        has_vector = np.append(self.present, False)[rows]
        length = self.vectors.shape[1] if has_vector.any() else 0
        vectors = np.full((len(rows), length), np.nan, np.float32)
        vectors[has_vector] = self.vectors[rows[has_vector], :length]
        return VectorColumn(vectors)

    def save(self, folder: Path) -> None:
        save_arrays(folder, vectors=self.vectors)


Column = NumberColumn | LabelColumn | VectorColumn


def make_column(kind: AttributeKind, values: Sequence[Any]) -> Column:
    """Build a column from one value for each row, where None is a missing value."""
    if kind == "number":
        return NumberColumn(np.array(values, np.float64))
    if kind == "vector":
        return _stack_vectors(values)
    if kind == "boolean":
        values = [None if value is None else str(value).lower() for value in values]
    label_lists: list[list[str]]
    if kind == "list":
        label_lists = [[] if value is None else value for value in values]
    else:
        label_lists = [[] if value is None else [value] for value in values]
    code_by_label: dict[str, int] = {}
    codes = [
        code_by_label.setdefault(label, len(code_by_label))
        for labels in label_lists
        for label in labels
    ]
    offsets = lengths_to_offsets([len(labels) for labels in label_lists])
    return LabelColumn(kind, IdMap.from_ids(code_by_label), offsets, np.array(codes, np.int32))


def _stack_vectors(values: Sequence[Any]) -> VectorColumn:
    lengths = sorted({len(vector) for vector in values if vector is not None})
    if len(lengths) > 1:
        raise InputError(
            f"Vectors of the lengths {lengths[0]:,} and {lengths[-1]:,} cannot be one attribute. "
            "Give the new items vectors from the model that made the old ones, or train again."
        )
    vectors = np.full((len(values), max(lengths, default=0)), np.nan, np.float32)
    for row, vector in enumerate(values):
        if vector is not None:
            vectors[row] = vector
    return VectorColumn(vectors)


def _load_column(kind: AttributeKind, folder: Path) -> Column:
    if kind == "vector":
        return VectorColumn(load_array(folder, "vectors"))
    if kind == "number":
        return NumberColumn(load_array(folder, "numbers"))
    labels = IdMap.load(folder / "labels")
    return LabelColumn(kind, labels, load_array(folder, "offsets"), load_array(folder, "codes"))


@dataclass(frozen=True)
class AttributeTable:
    """A table of items or users: their IDs, and columns with one value for each ID."""

    ids: IdMap
    columns: dict[str, Column]

    @classmethod
    def empty(cls) -> Self:
        return cls(IdMap.from_ids([]), {})

    @classmethod
    def load(cls, folder: Path) -> Self:
        kinds = json.loads((folder / "columns.json").read_bytes())
        columns = {
            name: _load_column(kind, folder / f"column-{index}")
            for index, (name, kind) in enumerate(kinds.items())
        }
        return cls(IdMap.load(folder / "ids"), columns)

    def save(self, folder: Path) -> None:
        self.ids.save(folder / "ids")
        # Folders are numbered because a column's name is the user's text.
        for index, column in enumerate(self.columns.values()):
            column.save(folder / f"column-{index}")
        (folder / "columns.json").write_text(json.dumps(self.kinds))

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def kinds(self) -> dict[str, AttributeKind]:
        return {name: column.kind for name, column in self.columns.items()}

    def values(self, name: str, rows: Array | None = None) -> list[AttributeValue]:
        """Return one attribute of the given rows, or of all. An unknown row or name gives None."""
        selected = range(len(self)) if rows is None else rows.tolist()
        column = self.columns.get(name)
        return [None if column is None or row == UNKNOWN else column.value(row) for row in selected]

    def reindex(self, ids: IdMap) -> "AttributeTable":
        """Return a table with a row for each of these IDs. A new ID has only missing values."""
        rows = self.ids.rows(ids)
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return AttributeTable(ids, columns)


def column_shapes(table: AttributeTable) -> dict[str, tuple[AttributeKind, int]]:
    """Return each column's kind and vector length, which is 0 unless it holds vectors."""
    shapes: dict[str, tuple[AttributeKind, int]] = {}
    for name, column in table.columns.items():
        length = column.vectors.shape[1] if isinstance(column, VectorColumn) else 0
        shapes[name] = (column.kind, length)
    return shapes
