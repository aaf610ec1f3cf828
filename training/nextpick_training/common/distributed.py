"""A command that torchrun has started several times. The first process leads; the others help."""

import os
from typing import NamedTuple


class ProcessRank(NamedTuple):
    rank: int = 0
    world_size: int = 1

    @classmethod
    def from_environment(cls) -> "ProcessRank":
        if "TORCHELASTIC_RUN_ID" not in os.environ:
            return cls()
        return cls(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
