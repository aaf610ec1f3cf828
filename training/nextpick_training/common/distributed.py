"""Which process this is, when torchrun has started the command several times."""

import os
from typing import NamedTuple


class ProcessRank(NamedTuple):
    """This process's number, and how many processes there are.

    Rank 0 is the leader, which does the whole run. The others are workers, which only take part in
    training networks.
    """

    rank: int = 0
    world_size: int = 1

    @classmethod
    def from_environment(cls) -> "ProcessRank":
        """Read torchrun's variables. Outside torchrun, this is rank 0 of 1."""
        if "TORCHELASTIC_RUN_ID" not in os.environ:
            return cls()
        return cls(rank=int(os.environ["RANK"]), world_size=int(os.environ["WORLD_SIZE"]))
