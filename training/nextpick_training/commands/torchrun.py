"""Divides the work of a command that torchrun has started in several processes."""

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
    """Run the block only in the leader, which is the process of rank 0 or the only process.

    The other processes train networks together with the leader, and exit when it leaves the block.
    """
    process = ProcessRank.from_environment()
    is_distributed = process.world_size > 1
    if is_distributed and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True":
        raise InputError("Start torchrun with its static or its c10d rendezvous, as it comes.")
    if process.rank != 0:
        from nextpick_training.trainer.ddp_worker import run_ddp_worker

        run_ddp_worker()
        raise Exit
    try:
        yield
    finally:
        if is_distributed:
            # Tell the other processes to exit. That needs torch, which must not be loaded here
            # because faiss may have been, so a child process does it.
            subprocess.run([sys.executable, "-Pm", "nextpick_training.trainer.ddp"], check=True)
