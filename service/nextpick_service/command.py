"""The `nextpick serve` command, which opens the port and runs the supervisor."""

import errno
import logging
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated

from typer import Option

from nextpick.cli.address import AddressOptions, check_address
from nextpick.cli.options import CommonOptions
from nextpick.config.settings import Settings
from nextpick.util.temporary import has_room, temporary_folder
from nextpick_service.supervisor import Supervisor
from nextpick_service.telemetry.logs import flush_logs, start_logging
from nextpick_service.telemetry.variables import METRICS_DIR_ENV_VAR

SHARED_MEMORY_FOLDER = Path("/dev/shm")
METRICS_BYTES_PER_WORKER = 2**19
NO_IPV6_ERRORS = (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL)

log = logging.getLogger("nextpick")


def serve(
    address: AddressOptions,
    common: CommonOptions,
    workers: Annotated[int | None, Option(help="Worker processes.", show_default="1")] = None,
) -> None:
    """Serve the live version over HTTP, and each new one as it goes live."""
    settings = common.settings(address, workers=workers)
    check_address(settings)
    start_logging()
    try:
        with _bound_sockets(settings) as listeners, _shared_metrics_folder(settings.workers):
            Supervisor(settings, listeners).run()
    finally:
        flush_logs()


@contextmanager
def _bound_sockets(settings: Settings) -> Iterator[list[socket.socket]]:
    """Bind a socket to each address of the host. None listens until a worker is ready."""
    resolved = socket.getaddrinfo(
        settings.host or None, settings.port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
    )
    addresses = list(dict.fromkeys(resolved))
    has_several = len(addresses) > 1
    listeners = []
    with ExitStack() as stack:
        for family, kind, protocol, _, address in addresses:
            try:
                listener = stack.enter_context(socket.socket(family, kind, protocol))
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                if family == socket.AF_INET6 and has_several:
                    listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
                listener.bind(address)
            except OSError as error:
                # `localhost` can have an IPv6 address on a machine that has IPv6 turned off.
                if not has_several or error.errno not in NO_IPV6_ERRORS:
                    raise
            else:
                listeners.append(listener)
        yield listeners


@contextmanager
def _shared_metrics_folder(workers: int) -> Iterator[None]:
    """Provide the folder in which several workers keep their metrics.

    It is in shared memory if possible. The files are memory-mapped, so on a full disk a write to
    one would kill the worker.
    """
    os.environ.pop(METRICS_DIR_ENV_VAR, None)
    if workers == 1:
        yield
        return
    parent = SHARED_MEMORY_FOLDER if os.access(SHARED_MEMORY_FOLDER, os.W_OK) else None
    if not has_room(workers * METRICS_BYTES_PER_WORKER, parent):
        log.warning("There is no room for shared metrics, so each worker reports only its own.")
        yield
        return
    with temporary_folder(parent=parent, prefix="nextpick-metrics-") as folder:
        os.environ[METRICS_DIR_ENV_VAR] = str(folder)
        yield
