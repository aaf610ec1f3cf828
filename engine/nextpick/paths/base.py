"""What every recall path does."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

from nextpick.answering.gate import Gate
from nextpick.answering.history import History
from nextpick.data.arrays import Floats, Ints, Rows, load_arrays


class Candidates(NamedTuple):
    """Distinct items, best first."""

    rows: Rows
    scores: Floats


NO_CANDIDATES = Candidates(np.empty(0, np.int32), np.empty(0, np.float32))


class RecallPath(ABC):
    optional: ClassVar[bool] = False
    """Whether tuning may leave the path out of the fusion."""

    choices: ClassVar[Mapping[str, Sequence[float]]] = {}
    """Options that are chosen on validation. The first value of each is its default."""

    def __init__(
        self, folder: Path, ties: Ints, options: Mapping[str, float] | None = None
    ) -> None:
        self.folder = folder
        self.arrays = load_arrays(folder)
        self.ties = ties
        self.options = {name: values[0] for name, values in self.choices.items()} | {
            **(options or {})
        }

    @abstractmethod
    def recall(self, history: History, gate: Gate, count: int) -> Candidates:
        """At most `count` items that the gate allows; none if there is nothing to go on."""
