"""What every recall path does."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

from nextpick.answering.gate import Gate
from nextpick.answering.history import History
from nextpick.data.arrays import Array, Floats, Ints, Rows, load_arrays
from nextpick.data.features import Features

OPTIONS_FILE = "options.json"


class Candidates(NamedTuple):
    """Distinct items, best first."""

    rows: Rows
    scores: Floats
    signals: Callable[[Rows], Sequence[Array]] | None = None
    """For the ranker: the path's score for any items, then each of its `extra_signals`."""


NO_CANDIDATES = Candidates(np.empty(0, np.int32), np.empty(0, np.float32))


class RecallPath(ABC):
    optional: ClassVar[bool] = True
    """Whether tuning may leave the path out of the fusion."""

    extra_signals: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self,
        folder: Path,
        ties: Ints,
        options: Mapping[str, float] | None = None,
        arrays: Mapping[str, Array] | None = None,
    ) -> None:
        """Tuning gives `options` and `arrays` to try in place of those in the folder."""
        self.folder, self.ties = folder, ties
        self.arrays = load_arrays(folder) if arrays is None else dict(arrays)
        saved = folder / OPTIONS_FILE
        self.options: Mapping[str, float] = options or (
            json.loads(saved.read_bytes()) if saved.exists() else {}
        )

    @abstractmethod
    def recall(self, history: History, gate: Gate, count: int) -> Candidates:
        """At most `count` items that the gate allows; none if there is nothing to go on."""

    def catalogue_arrays(self, features: Features) -> dict[str, Array]:
        """Arrays that cover new items too, which the index stage makes anew without training."""
        return {}
