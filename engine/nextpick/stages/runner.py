"""Running the stages that make a version, each in a process of its own.

torch, faiss and LightGBM each bring an OpenMP runtime, and two in one process can crash. A stage
is a function of a `Workspace`, registered as an entry point in the group `nextpick.stages`.
"""

import os
import subprocess
import sys
import time
from collections.abc import Mapping
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Self

from nextpick.errors import InputError, NextpickError
from nextpick.stages import fork_server
from nextpick.stages.fork_server import LibraryServer, ServerSetup
from nextpick.stages.workspace import Workspace

MALLOC_ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}
"""Otherwise glibc hands each step's tensors back to the system, and faults them in again."""


class StageRunner:
    """Runs one run's stages through fork servers, which live as long as the `with` block.

    A loader names a function, as `module:function`, that imports what stages will need.
    `shared_loader` is for all stages, and must not import torch, faiss or LightGBM.
    `library_loaders` has a loader for each library that a stage may be run with.
    """

    def __init__(
        self, shared_loader: str | None = None, library_loaders: Mapping[str, str] | None = None
    ) -> None:
        self._connection, main_end = Pipe()
        server_ends = [main_end]
        self._library_connections: dict[str, Connection] = {}
        library_servers = []
        for library, loader in (library_loaders or {}).items():
            self._library_connections[library], server_end = Pipe()
            server_ends.append(server_end)
            library_servers.append(LibraryServer(loader, server_end.fileno()))
        lifeline_end, self._lifeline = os.pipe()

        self._server = _start_server(
            main_end, [lifeline_end, *(end.fileno() for end in server_ends)]
        )
        self._connection.send(ServerSetup(lifeline_end, shared_loader, library_servers))
        for server_end in server_ends:
            server_end.close()
        os.close(lifeline_end)
        self._import_seconds: float | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()
        for connection in self._library_connections.values():
            connection.close()
        os.close(self._lifeline)
        self._server.wait()

    def wait_until_ready(self) -> float:
        """Wait for the shared imports, and return the processor seconds that they took."""
        if self._import_seconds is None:
            try:
                self._import_seconds = self._connection.recv()
            except (EOFError, ConnectionError) as error:
                raise NextpickError(
                    "The process that runs the stages did not start. The live version is unchanged."
                ) from error
        return self._import_seconds

    def run(self, workspace: Workspace, stage: str, *, library: str | None = None) -> None:
        """Run one stage to its end, and add its duration to the run's metadata."""
        self.wait_until_ready()
        started = time.monotonic()
        status = self._run_in_child(workspace, stage, library)
        if status != 0:
            raise _stage_error(workspace, stage, status)
        with workspace.edit_metadata() as metadata:
            spent = metadata.seconds.get(stage, 0) + time.monotonic() - started
            metadata.seconds[stage] = round(spent, 1)

    def _run_in_child(self, workspace: Workspace, stage: str, library: str | None) -> int:
        connection = self._connection if library is None else self._library_connections[library]
        try:
            connection.send((stage, workspace.root))
            status: int = connection.recv()
        except (EOFError, ConnectionError):
            return 1  # The server has died. If that was from an error, it has printed it.
        return status


def run_stages(workspace: Workspace, *stages: str) -> None:
    """Run stages that need no preloading, with a runner of their own."""
    with StageRunner() as runner:
        for stage in stages:
            runner.run(workspace, stage)


def _start_server(connection: Connection, descriptors: list[int]) -> subprocess.Popen[bytes]:
    for descriptor in descriptors:
        os.set_inheritable(descriptor, True)
    return subprocess.Popen(
        # -P keeps the working directory off the path.
        [sys.executable, "-P", "-m", fork_server.__name__, str(connection.fileno())],
        stdout=2,
        env=MALLOC_ENVIRONMENT | dict(os.environ),
        close_fds=False,  # For `--items <(...)`.
        process_group=0,  # Ctrl-C then reaches only the runner, which ends the stage.
    )


def _stage_error(workspace: Workspace, stage: str, status: int) -> NextpickError:
    if workspace.error_file.exists():
        error_type = InputError if status == InputError.exit_status else NextpickError
        return error_type(workspace.error_file.read_text(encoding="utf-8"))
    cause = "failed" if status > 0 else f"was ended by signal {-status}, perhaps for lack of memory"
    return NextpickError(f"The {stage} stage {cause}. The live version is unchanged.")
