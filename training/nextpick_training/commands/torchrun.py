"""Running a command that torchrun has started several times."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from typer import Exit

from nextpick.errors import InputError
from nextpick_training.common.distributed import ProcessRank


@contextmanager
def run_as_leader() -> Iterator[None]:
    """Only the leader enters. The others help it with its networks, and end when it leaves."""
    seat = ProcessRank.from_environment()
    if seat.world_size > 1 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True":
        raise InputError("Start torchrun with its static or its c10d rendezvous, as it comes.")
    if seat.rank:
        from nextpick_training.trainer.ddp_worker import run_ddp_worker

        run_ddp_worker()
        raise Exit
    try:
        yield
    finally:
        if seat.world_size > 1:
            # This process may have loaded faiss, so it keeps torch out.
            subprocess.run([sys.executable, "-Pm", "nextpick_training.trainer.ddp"], check=True)
