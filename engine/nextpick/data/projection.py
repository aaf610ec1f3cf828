"""Reducing a vector attribute to its principal components."""

from functools import cached_property
from typing import Self

import numpy as np
from pydantic import BaseModel

from nextpick.data.arrays import Array, Floats
from nextpick.data.attributes import VectorColumn

MAX_FITTED_ROWS = 20_000
PROJECTION_BATCH_SIZE = 8192
MIN_VARIANCE_SHARE = 1e-9
"""Against the first component's variance. Anything smaller is rounding."""

MAX_PROJECTED_NORM = 3.0
"""An outlier is shortened to this, so that it cannot win every dot product."""


class PcaProjection(BaseModel, frozen=True):
    """The axes are scaled so that the fitted rows' mean squared length becomes 1."""

    centre: tuple[float, ...]
    axes: tuple[tuple[float, ...], ...]

    @classmethod
    def fit(cls, column: VectorColumn, rows: Array, components: int) -> Self | None:
        """None if the rows' vectors do not differ."""
        rows = rows[column.present[rows]]
        if len(rows) < 2:
            return None
        sample = column.vectors[rows[:: 1 + len(rows) // MAX_FITTED_ROWS]].astype(np.float64)
        centre = sample.mean(axis=0)
        sample -= centre
        variances, directions = np.linalg.eigh(sample.T @ sample / len(sample))
        kept = np.flatnonzero(variances > MIN_VARIANCE_SHARE * variances[-1])[::-1][:components]
        if not len(kept):
            return None
        axes = directions.T[kept] / np.sqrt(variances[kept].sum())
        return cls(centre=centre.tolist(), axes=axes.tolist())

    @cached_property
    def _matrix(self) -> Array:
        return np.array(self.axes).T

    def apply(self, column: VectorColumn) -> Floats:
        """[rows, components], with zeros for a missing vector."""
        reduced = np.zeros((len(column.vectors), len(self.axes)), np.float32)
        present = np.flatnonzero(column.present)
        for start in range(0, len(present), PROJECTION_BATCH_SIZE):
            rows = present[start : start + PROJECTION_BATCH_SIZE]
            part = (column.vectors[rows] - np.array(self.centre)) @ self._matrix
            excess = np.linalg.norm(part, axis=1, keepdims=True) / MAX_PROJECTED_NORM
            reduced[rows] = part / excess.clip(min=1)
        return reduced
