"""A command that torchrun has started several times. The first process leads; the others help."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from typer import Exit

from nextpick.errors import InputError


class ProcessRank(NamedTuple):
    rank: int = 0
    world_size: int = 1

    @classmethod
    def from_environment(cls) -> "ProcessRank":
        if "TORCHELASTIC_RUN_ID" not in os.environ:
            return cls()
        return cls(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))


@contextmanager
def run_as_leader() -> Iterator[None]:
    """Only the leader enters. The others help it with its networks, and end when it leaves."""
    seat = ProcessRank.from_environment()
    if seat.world_size > 1 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True":
        raise InputError("Start torchrun with its static or its c10d rendezvous, as it comes.")
    if seat.rank:
        from nextpick_training.learning.helping import run_ddp_worker

        run_ddp_worker()
        raise Exit
    try:
        yield
    finally:
        if seat.world_size > 1:
            # This process may have loaded faiss, so it keeps torch out.
            subprocess.run([sys.executable, "-Pm", "nextpick_training.learning.team"], check=True)
