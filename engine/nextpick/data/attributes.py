"""What is known of items or users beside their events, one column for each attribute."""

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
from nextpick.data.ids import UNKNOWN, IdMap
from nextpick.errors import InputError

LabelKind = Literal["category", "list", "text", "boolean"]
AttributeKind = Literal["number", "vector"] | LabelKind
AttributeValue = float | bool | str | list[str] | Floats | None
"""None is a missing value."""

BOOLEANS = {"true": True, "false": False}
TEXT_NAME_PATTERN = re.compile(
    r".*(title|description|summary|headline)|(item|product)?name|text|body"
)


def normalise_name(name: str) -> str:
    """A name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold()) or name


def is_text_name(name: str) -> bool:
    return bool(TEXT_NAME_PATTERN.fullmatch(normalise_name(name)))


@dataclass(frozen=True)
class NumberColumn:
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
        return NumberColumn(np.append(self.numbers, np.nan)[rows])

    def save(self, folder: Path) -> None:
        save_arrays(folder, numbers=self.numbers)


@dataclass(frozen=True)
class LabelColumn:
    """Row `r` has the labels `codes[offsets[r]:offsets[r + 1]]`; only a list has several."""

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
        return np.array(list(self.labels), object)

    def has_any_label(self, wanted: Bools) -> Bools:
        """Which rows have any of the labels that are marked."""
        rows = np.zeros(len(self), bool)
        rows[self.offsets.searchsorted(np.flatnonzero(wanted[self.codes]), "right") - 1] = True
        return rows

    def value(self, row: int) -> AttributeValue:
        labels = self.labels.ids(self.codes[self.offsets[row] : self.offsets[row + 1]])
        if not labels:
            return None
        if self.kind == "boolean":
            return BOOLEANS[labels[0]]
        return labels if self.kind == "list" else labels[0]

    def take(self, rows: Array) -> "LabelColumn":
        """A label that none of the rows has leaves no trace."""
        codes, offsets = gather_ragged(self.codes, self.offsets, rows)
        used, firsts, places = np.unique(codes, return_index=True, return_inverse=True)
        order = np.argsort(firsts)
        codes = np.argsort(order).astype(np.int32)[places]
        return LabelColumn(self.kind, self.labels.take(used[order]), offsets, codes)

    def save(self, folder: Path) -> None:
        self.labels.save(folder / "labels")
        save_arrays(folder, offsets=self.offsets, codes=self.codes)


@dataclass(frozen=True)
class VectorColumn:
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
        known = np.append(self.present, False)[rows]
        vectors = np.full((len(rows), self.vectors.shape[1] * known.any()), np.nan, np.float32)
        vectors[known] = self.vectors[rows[known], : vectors.shape[1]]
        return VectorColumn(vectors)

    def save(self, folder: Path) -> None:
        save_arrays(folder, vectors=self.vectors)


Column = NumberColumn | LabelColumn | VectorColumn


def make_column(kind: AttributeKind, values: Sequence[Any]) -> Column:
    if kind == "number":
        return NumberColumn(np.array(values, np.float64))
    if kind == "vector":
        return _stack_vectors(values)
    if kind == "boolean":
        values = [None if each is None else str(each).lower() for each in values]
    lists = [[] if each is None else each if kind == "list" else [each] for each in values]
    places: dict[str, int] = {}
    codes = [places.setdefault(label, len(places)) for labels in lists for label in labels]
    offsets = lengths_to_offsets([len(labels) for labels in lists])
    return LabelColumn(kind, IdMap.from_ids(places), offsets, np.array(codes, np.int32))


def _stack_vectors(values: Sequence[Any]) -> VectorColumn:
    lengths = sorted({len(each) for each in values if each is not None})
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
    """Items or users: their IDs, and columns with one value for each ID."""

    ids: IdMap
    columns: dict[str, Column]

    @classmethod
    def empty(cls) -> Self:
        return cls(IdMap.from_ids([]), {})

    @classmethod
    def load(cls, folder: Path) -> Self:
        kinds = json.loads((folder / "columns.json").read_bytes())
        columns = {
            name: _load_column(kind, folder / f"column-{place}")
            for place, (name, kind) in enumerate(kinds.items())
        }
        return cls(IdMap.load(folder / "ids"), columns)

    def save(self, folder: Path) -> None:
        self.ids.save(folder / "ids")
        # Folders are numbered because a column's name is the user's text.
        for place, column in enumerate(self.columns.values()):
            column.save(folder / f"column-{place}")
        (folder / "columns.json").write_text(json.dumps(self.kinds))

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def kinds(self) -> dict[str, AttributeKind]:
        return {name: column.kind for name, column in self.columns.items()}

    def values(self, name: str, rows: Array | None = None) -> list[AttributeValue]:
        """One attribute of the given rows, or of all. An unknown row or name gives None."""
        wanted = range(len(self)) if rows is None else rows.tolist()
        column = self.columns.get(name)
        return [None if column is None or row == UNKNOWN else column.value(row) for row in wanted]

    def reindex(self, ids: IdMap) -> "AttributeTable":
        rows = self.ids.rows(ids)
        return AttributeTable(
            ids, {name: column.take(rows) for name, column in self.columns.items()}
        )


def column_shapes(table: AttributeTable) -> dict[str, tuple[AttributeKind, int]]:
    """Each column's kind, and the length of its vectors if it has any."""
    return {
        name: (column.kind, column.vectors.shape[1] if isinstance(column, VectorColumn) else 0)
        for name, column in table.columns.items()
    }
