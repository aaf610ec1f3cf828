"""Columns of vectors, such as the output of a text or image model."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from nextpick.data.arrays import Floats
from nextpick.data.attributes import VectorColumn
from nextpick.errors import InputError
from nextpick.util.console import warn
from nextpick_training.ingest.numbers import MISSING_VALUE_WORDS
from nextpick_training.ingest.raw_table import NESTED_MARKER, RawTable, quote_value

SAMPLED_CELLS = 500
NUMBER_PATTERN = re.compile(
    r"(?i)[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|nan|inf|infinity)|null|none"
)
FLOAT_PATTERN = re.compile(r"\.\d|\d\.|\d[eE][-+]\d")


class VectorColumnParser:
    """One column of an items or users file, as it would be if it held vectors."""

    def __init__(
        self,
        source: RawTable,
        name: str,
        role: str,
        ids: Sequence[str],
        cells: Sequence[str | None],
    ) -> None:
        self._where, self._role, self._ids = f"{source.path}: {quote_value(name)}", role, ids
        self._cells = {row: cell for row, cell in enumerate(cells) if cell and not _is_blank(cell)}
        sampled = list(self._cells)[:: 1 + len(self._cells) // SAMPLED_CELLS]
        parts = {row: _parts(self._cells[row]) for row in sampled}
        self._sampled = len(sampled)
        self._lengths = {
            row: len(each)
            for row, each in parts.items()
            if all(map(NUMBER_PATTERN.fullmatch, each))
        }
        self._width, self._agreeing = (Counter(self._lengths.values()).most_common(1) or [(0, 0)])[
            0
        ]

    def is_vector_column(self) -> bool:
        """Whole numbers are codes, and lists of all lengths are labels, such as shoe sizes."""
        if self._width < 2 or not any(
            FLOAT_PATTERN.search(self._cells[row]) for row in self._lengths
        ):
            return False
        if 2 * self._agreeing >= self._sampled:
            return True
        if len(self._lengths) == self._sampled:
            row, length = next(each for each in self._lengths.items() if each[1] != self._width)
            warn(f"{self._wrong_length(row, length)}, so the column is not read as vectors.")
        return False

    def to_column(self) -> VectorColumn:
        width = self._width or next((len(_parts(cell)) for cell in self._cells.values()), 0)
        vectors = np.full((len(self._ids), width), np.nan, np.float32)
        for row, cell in self._cells.items():
            vector = self._parse(row, _parts(cell))
            if len(vector) != width:
                raise InputError(
                    f"{self._wrong_length(row, len(vector))}. Give every vector the same length, "
                    "or leave it blank. If these are labels, start each with a letter."
                )
            vectors[row] = vector
        return VectorColumn(vectors)

    def _parse(self, row: int, parts: list[str]) -> Floats:
        if (vector := _finite(parts)) is None:
            culprit = next(part for part in parts if _finite([part]) is None)
            raise InputError(
                f"{self._of(row)} holds {quote_value(culprit.strip())}, which is not a finite 32-bit "
                "number. Correct the vector, or leave it blank."
            )
        return vector

    def _of(self, row: int) -> str:
        return f"{self._where} of the {self._role} {quote_value(self._ids[row])}"

    def _wrong_length(self, row: int, length: int) -> str:
        return f"{self._of(row)} has the length {length:,}, where others have {self._width:,}"


def _is_blank(cell: str) -> bool:
    return len(cell) < 8 and (
        cell.lower() in MISSING_VALUE_WORDS or not cell.strip(f"{NESTED_MARKER}[ ]")
    )


def _parts(cell: str) -> list[str]:
    """Between brackets, spaces separate as commas do: that is how NumPy prints an array."""
    text = cell.removeprefix(NESTED_MARKER)
    if text.startswith("[") and text.endswith("]"):
        return text[1:-1].replace(",", " ").split()
    return [part.strip() for part in text.split("|")]


def _finite(parts: list[str]) -> Floats | None:
    try:
        with np.errstate(over="ignore"):
            vector = np.array(parts, np.float32)
    except ValueError:
        return None
    return vector if np.isfinite(vector).all() else None
