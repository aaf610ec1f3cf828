"""What is known of items or users beside their events, one column for each attribute."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from nextpick.data.arrays import (
    Array,
    Bools,
    Floats,
    Ints,
    Rows,
    load_array,
    offsets_of,
    save_arrays,
)
from nextpick.data.ids import UNKNOWN, IdMap
from nextpick.errors import InputError

LabelKind = Literal["category", "list", "text"]
Kind = Literal["number", "vector"] | LabelKind
Value = float | str | list[str] | Floats | None
"""A number, a category or text, a list, a vector, or None for a missing value."""


@dataclass(frozen=True)
class NumberColumn:
    numbers: Array
    kind: Literal["number"] = "number"

    def value(self, row: int) -> Value:
        number = float(self.numbers[row])
        return None if math.isnan(number) else number

    def save(self, folder: Path) -> None:
        save_arrays(folder, numbers=self.numbers)


@dataclass(frozen=True)
class LabelColumn:
    """Row `r` has the labels `codes[offsets[r]:offsets[r + 1]]`; only a list has several."""

    kind: LabelKind
    labels: IdMap
    offsets: Ints
    codes: Rows

    def value(self, row: int) -> Value:
        labels = self.labels.ids(self.codes[self.offsets[row] : self.offsets[row + 1]])
        if not labels:
            return None
        return labels if self.kind == "list" else labels[0]

    def save(self, folder: Path) -> None:
        self.labels.save(folder / "labels")
        save_arrays(folder, offsets=self.offsets, codes=self.codes)


@dataclass(frozen=True)
class VectorColumn:
    vectors: Floats  # [rows, length]: NaN throughout a row that has no vector
    kind: Literal["vector"] = "vector"

    @property
    def present(self) -> Bools:
        return np.asarray(np.isfinite(self.vectors[:, :1]).any(axis=1))

    def value(self, row: int) -> Value:
        vector: Floats = self.vectors[row]
        return vector if len(vector) and not math.isnan(vector[0]) else None

    def save(self, folder: Path) -> None:
        save_arrays(folder, vectors=self.vectors)


Column = NumberColumn | LabelColumn | VectorColumn


def make_column(kind: Kind, values: Sequence[Any]) -> Column:
    if kind == "number":
        return NumberColumn(np.array(values, np.float64))
    if kind == "vector":
        return _stack_vectors(values)
    lists = [[] if each is None else each if kind == "list" else [each] for each in values]
    places: dict[str, int] = {}
    codes = [places.setdefault(label, len(places)) for labels in lists for label in labels]
    offsets = offsets_of([len(labels) for labels in lists])
    return LabelColumn(kind, IdMap.of(places), offsets, np.array(codes, np.int32))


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


def _load_column(kind: Kind, folder: Path) -> Column:
    if kind == "vector":
        return VectorColumn(load_array(folder, "vectors"))
    if kind == "number":
        return NumberColumn(load_array(folder, "numbers"))
    labels = IdMap.load(folder / "labels")
    return LabelColumn(kind, labels, load_array(folder, "offsets"), load_array(folder, "codes"))


@dataclass(frozen=True)
class Table:
    """Items or users: their IDs, and columns with one value for each ID."""

    ids: IdMap
    columns: dict[str, Column]

    @classmethod
    def empty(cls) -> Self:
        return cls(IdMap.of([]), {})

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
    def kinds(self) -> dict[str, Kind]:
        return {name: column.kind for name, column in self.columns.items()}

    def values(self, name: str, rows: Array | None = None) -> list[Value]:
        """One attribute of the given rows, or of all. An unknown row or name gives None."""
        wanted = range(len(self)) if rows is None else rows.tolist()
        column = self.columns.get(name)
        return [None if column is None or row == UNKNOWN else column.value(row) for row in wanted]

    def aligned_to(self, ids: IdMap) -> "Table":
        rows = self.ids.rows(ids) if self.columns else None
        kinds = self.kinds.items()
        return Table(
            ids, {name: make_column(kind, self.values(name, rows)) for name, kind in kinds}
        )
