"""The processes that import what stages need once, and then fork a child for each stage.

Importing takes longer than most stages of a small run. A forked child starts with the imports
done, and still gives back all its memory when it ends. A server does no work of its own, so it has
no OpenMP threads that a fork could break.

`StageRunner` starts the main server. After the shared imports, that forks one more server for
each large library, which imports it while earlier stages run.
"""

import gc
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.metadata import entry_points
from multiprocessing.connection import Connection
from pkgutil import resolve_name
from typing import NamedTuple

from nextpick.errors import NextpickError
from nextpick.stages.workspace import Workspace

GC_THRESHOLD = 100_000
"""Importing torch makes millions of objects, and by default each few hundred start a collection."""


class LibraryServer(NamedTuple):
    """A server for the stages that need one large library, such as torch."""

    loader: str
    descriptor: int
    """The connection on which the runner asks for those stages."""


class ServerSetup(NamedTuple):
    """The first message to the main server. A loader names a function, as `module:function`."""

    lifeline: int
    """A pipe whose other end only the runner holds. A stage ends when that end closes."""
    shared_loader: str | None
    library_servers: list[LibraryServer]


def main(connection: Connection) -> None:
    """Load the shared imports, start the library servers, and serve until the runner ends."""
    gc.set_threshold(GC_THRESHOLD)
    setup: ServerSetup = connection.recv()
    _preload(setup.shared_loader)
    children = []
    for server in setup.library_servers:
        children.append(_fork(partial(_serve_library, server, setup, connection)))
    for server in setup.library_servers:
        os.close(server.descriptor)
    with suppress(ConnectionError):
        connection.send(time.process_time())
    _serve(connection, setup.lifeline)
    for child in children:
        os.kill(child, signal.SIGTERM)
        os.waitpid(child, 0)


def _serve_library(server: LibraryServer, setup: ServerSetup, main_connection: Connection) -> int:
    # The runner learns that a server has died only if no other holds its connection open.
    main_connection.close()
    for other in setup.library_servers:
        if other != server:
            os.close(other.descriptor)
    _preload(server.loader)
    # SIGTERM only cuts the import short. From here on, the server must wait for its stage to end.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    _serve(Connection(server.descriptor), setup.lifeline)
    return 0


def _preload(loader: str | None) -> None:
    if loader is not None:
        # A stage that needs a missing or broken library meets the same error, and reports it.
        with suppress(ImportError, OSError):
            resolve_name(loader)()
    # Otherwise each child's first full collection would copy every page of these objects.
    gc.freeze()


def _serve(connection: Connection, lifeline: int) -> None:
    """Run each stage that is asked for, and reply with its exit status."""
    with suppress(EOFError, ConnectionError):
        while True:
            stage, workspace_root = connection.recv()
            child = _fork(partial(_run_stage, stage, Workspace(workspace_root), lifeline))
            _, wait_status = os.waitpid(child, 0)
            connection.send(os.waitstatus_to_exitcode(wait_status))


def _fork(work: Callable[[], int]) -> int:
    """Do `work` in a child, which exits with its result. Return the child's process ID."""
    child = os.fork()
    if child != 0:
        return child
    status = 1
    try:
        status = work()
    except BaseException:
        traceback.print_exc()
    finally:
        with suppress(OSError):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(status)


def _run_stage(stage: str, workspace: Workspace, lifeline: int) -> int:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_runner, args=(lifeline,), daemon=True).start()
    try:
        entry_points(group="nextpick.stages")[stage].load()(workspace)
    except NextpickError as error:
        workspace.error_file.write_text(str(error), encoding="utf-8")
        return error.exit_status
    except OSError as error:
        print(f"Error: {error}. Check the path, its permissions and free space.", file=sys.stderr)
        return 1
    return 0


def _exit_with_runner(lifeline: int) -> None:
    os.read(lifeline, 1)
    os._exit(1)


if __name__ == "__main__":
    # The runner may have been killed before this process was ready.
    with suppress(EOFError, ConnectionError):
        main(Connection(int(sys.argv[1])))
    os._exit(0)  # Unloading the libraries one by one would only keep the runner waiting.
