"""Running stages. torch and faiss can crash when one process loads both, so each gets its own."""

import gc
import os
import subprocess
import sys
import threading
import time
from importlib.metadata import entry_points
from pathlib import Path

from nextpick.errors import InputError, NextpickError
from nextpick.stages.workspace import Workspace

STAGE_ERROR_FILE = "refusal.txt"
MALLOC_ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}
"""Otherwise glibc hands each step's tensors back to the system, and faults them in again."""


def run_stages(workspace: Workspace, *stages: str) -> None:
    for stage in stages:
        started = time.monotonic()
        if status := _run_apart(stage, workspace):
            raise _failure(workspace, stage, status)
        seconds = workspace.read_metadata().get("seconds", {})
        spent = seconds.get(stage, 0) + time.monotonic() - started
        workspace.record_metadata(seconds=seconds | {stage: round(spent, 1)})


def _run_apart(stage: str, workspace: Workspace) -> int:
    """The stage holds one end of a pipe, and ends when the other closes, however this one ends."""
    theirs, ours = os.pipe()
    os.set_inheritable(theirs, True)
    # -P keeps the working directory off the path. Descriptors stay open for `--items <(...)`.
    command = [sys.executable, "-P", "-m", __name__, stage, str(workspace.root), str(theirs)]
    variables = MALLOC_ENVIRONMENT | dict(os.environ)
    with subprocess.Popen(
        command, stdout=2, env=variables, close_fds=False, process_group=0
    ) as process:
        try:
            return process.wait()
        finally:
            os.close(theirs)
            os.close(ours)


def _failure(workspace: Workspace, stage: str, status: int) -> NextpickError:
    refusal = workspace.root / STAGE_ERROR_FILE
    if refusal.exists():
        kind = InputError if status == InputError.exit_status else NextpickError
        return kind(refusal.read_text(encoding="utf-8"))
    cause = "failed" if status > 0 else f"was ended by signal {-status}, perhaps for lack of memory"
    return NextpickError(f"The {stage} stage {cause}. The live version is unchanged.")


def _exit_with_parent(pipe: int) -> None:
    os.read(pipe, 1)
    os._exit(1)


def _run_here(stage: str, workspace: Workspace, pipe: int) -> None:
    # Importing torch makes millions of objects, and by default each few hundred start a collection.
    gc.set_threshold(100_000)
    threading.Thread(target=_exit_with_parent, args=(pipe,), daemon=True).start()
    try:
        entry_points(group="nextpick.stages")[stage].load()(workspace)
    except NextpickError as error:
        (workspace.root / STAGE_ERROR_FILE).write_text(str(error), encoding="utf-8")
        sys.exit(error.exit_status)
    except OSError as error:
        sys.exit(f"Error: {error}. Check the path, its permissions and free space.")


if __name__ == "__main__":
    _run_here(sys.argv[1], Workspace(Path(sys.argv[2])), int(sys.argv[3]))
    gc.freeze()  # The process is ending, and need not collect first.
