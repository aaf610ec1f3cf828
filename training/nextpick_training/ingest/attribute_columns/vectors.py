"""Recognises and parses columns of vectors, such as the output of a text or image model."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from nextpick.data.arrays import Floats
from nextpick.data.attributes import VectorColumn
from nextpick.errors import InputError
from nextpick.util.console import warn
from nextpick_training.ingest.cells.numbers import MISSING_VALUE_WORDS
from nextpick_training.ingest.raw_table import NESTED_MARKER, RawTable, quote_value

MAX_SAMPLED_CELLS = 500
MIN_DIMENSION = 2
MAX_BLANK_LENGTH = 7
"""A longer cell is never taken for blank, which saves copying long vectors to compare them."""

NUMBER_PATTERN = re.compile(
    r"(?i)[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|nan|inf|infinity)|null|none"
)
FLOAT_PATTERN = re.compile(r"\.\d|\d\.|\d[eE][-+]\d")


class VectorColumnParser:
    """Tells whether a column of an items or users table holds vectors, and parses it if so.

    The decision and the dimension come from an evenly spaced sample of the cells.
    """

    def __init__(
        self,
        raw: RawTable,
        name: str,
        role: str,
        ids: Sequence[str],
        cells: Sequence[str | None],
    ) -> None:
        self._column_label = f"{raw.source_name}: {quote_value(name)}"
        self._role = role
        self._ids = ids
        self._cell_by_row = {
            row: cell for row, cell in enumerate(cells) if cell and not _is_blank(cell)
        }

        stride = 1 + len(self._cell_by_row) // MAX_SAMPLED_CELLS
        sampled_rows = list(self._cell_by_row)[::stride]
        self._sample_size = len(sampled_rows)
        self._length_by_row: dict[int, int] = {}
        """The number of elements of each sampled cell whose elements are all numbers."""
        for row in sampled_rows:
            elements = _split_elements(self._cell_by_row[row])
            if all(map(NUMBER_PATTERN.fullmatch, elements)):
                self._length_by_row[row] = len(elements)

        self._length_counts = Counter(self._length_by_row.values())
        self._dimension = max(self._length_counts, key=self._length_counts.__getitem__, default=0)
        """The commonest of those lengths, or 0 if there are none."""

    def is_vector_column(self) -> bool:
        """Tell whether at least half of the sampled cells are lists of floats of one length.

        Lists of whole numbers are codes, and lists of many lengths are labels, such as shoe sizes.
        """
        if self._dimension < MIN_DIMENSION:
            return False
        if not any(FLOAT_PATTERN.search(self._cell_by_row[row]) for row in self._length_by_row):
            return False
        if self._length_counts[self._dimension] >= self._sample_size / 2:
            return True
        if len(self._length_by_row) == self._sample_size:
            self._warn_of_mixed_lengths()
        return False

    def to_column(self) -> VectorColumn:
        """Parse every cell into an array of shape [rows, dimension]. A blank cell gives NaNs."""
        dimension = self._dimension or self._first_cell_length()
        vectors = np.full((len(self._ids), dimension), np.nan, np.float32)
        for row, cell in self._cell_by_row.items():
            vector = self._parse_vector(row, _split_elements(cell))
            if len(vector) != dimension:
                raise InputError(
                    f"{self._describe_wrong_length(row, len(vector))}. "
                    "Give every vector the same length, or leave it blank. "
                    "If these are labels, start each with a letter."
                )
            vectors[row] = vector
        return VectorColumn(vectors)

    def _first_cell_length(self) -> int:
        first_cell = next(iter(self._cell_by_row.values()), None)
        return 0 if first_cell is None else len(_split_elements(first_cell))

    def _parse_vector(self, row: int, elements: list[str]) -> Floats:
        vector = _parse_finite(elements)
        if vector is None:
            bad_element = next(element for element in elements if _parse_finite([element]) is None)
            raise InputError(
                f"{self._describe_cell(row)} holds {quote_value(bad_element.strip())}, which is "
                "not a finite 32-bit number. Correct the vector, or leave it blank."
            )
        return vector

    def _warn_of_mixed_lengths(self) -> None:
        for row, length in self._length_by_row.items():
            if length != self._dimension:
                problem = self._describe_wrong_length(row, length)
                warn(f"{problem}, so the column is not read as vectors.")
                return

    def _describe_cell(self, row: int) -> str:
        return f"{self._column_label} of the {self._role} {quote_value(self._ids[row])}"

    def _describe_wrong_length(self, row: int, length: int) -> str:
        return (
            f"{self._describe_cell(row)} has the length {length:,}, "
            f"where others have {self._dimension:,}"
        )


def _is_blank(cell: str) -> bool:
    """Tell whether a cell is an empty list, or a word for a missing value."""
    if len(cell) > MAX_BLANK_LENGTH:
        return False
    return cell.lower() in MISSING_VALUE_WORDS or not cell.strip(f"{NESTED_MARKER}[ ]")


def _split_elements(cell: str) -> list[str]:
    """Split `1|2`, `[1, 2]` or `[1 2]`. The last is how NumPy prints an array."""
    text = cell.removeprefix(NESTED_MARKER)
    if text.startswith("[") and text.endswith("]"):
        return text[1:-1].replace(",", " ").split()
    return [element.strip() for element in text.split("|")]


def _parse_finite(elements: list[str]) -> Floats | None:
    """Return the elements as 32-bit floats, or None if any is not a finite one."""
    try:
        with np.errstate(over="ignore"):
            vector = np.array(elements, np.float32)
    except ValueError:
        return None
    return vector if np.isfinite(vector).all() else None
