"""Running stages. torch and faiss can crash when one process loads both, so each gets its own."""

import os
import subprocess
import sys
import threading
import time
from importlib.metadata import entry_points
from pathlib import Path

from nextpick.errors import InputError, NextpickError
from nextpick.making.workspace import Workspace

TRAINING = ("fit", "index", "tune", "catch_up", "index")
REINDEXING = ("read_items", "index")
REFUSAL_FILE = "refusal.txt"


def run_stages(workspace: Workspace, stages: tuple[str, ...]) -> None:
    for stage in stages:
        started = time.monotonic()
        # -P keeps the working directory off the path; the stage ends when its input closes.
        command = [sys.executable, "-P", "-m", __name__, stage, str(workspace.root)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=2, process_group=0) as process:
            status = process.wait()
        if status:
            raise _failure(workspace, stage, status)
        seconds = workspace.facts().get("seconds", {})
        spent = seconds.get(stage, 0) + time.monotonic() - started
        workspace.record(seconds=seconds | {stage: round(spent, 1)})


def _failure(workspace: Workspace, stage: str, status: int) -> NextpickError:
    refusal = workspace.root / REFUSAL_FILE
    if refusal.exists():
        return InputError(refusal.read_text(encoding="utf-8"))
    cause = "failed" if status > 0 else f"was ended by signal {-status}, perhaps for lack of memory"
    return NextpickError(f"The {stage} stage {cause}. The live version is unchanged.")


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _run_here(stage: str, workspace: Workspace) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        entry_points(group="nextpick.stages")[stage].load()(workspace)
    except InputError as error:
        (workspace.root / REFUSAL_FILE).write_text(str(error), encoding="utf-8")
        sys.exit(error.exit_status)
    except OSError as error:
        sys.exit(f"Error: {error}. Check the path, its permissions and free space.")


if __name__ == "__main__":
    _run_here(sys.argv[1], Workspace(Path(sys.argv[2])))
