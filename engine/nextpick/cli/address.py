"""Where the service listens."""

import errno
import socket
from dataclasses import dataclass
from typing import Annotated

from typer import Option

from nextpick.cli.options import OptionGroup
from nextpick.config import Settings
from nextpick.errors import InputError


@dataclass(frozen=True)
class Address(OptionGroup):
    host: Annotated[
        str | None, Option(help="Listen on this address.", show_default="127.0.0.1")
    ] = None
    port: Annotated[int | None, Option(help="Listen on this port.", show_default="8000")] = None


def check_address(settings: Settings) -> None:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        socket.create_server((settings.host, settings.port), family=family).close()
    except (OSError, TypeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise InputError(
                f"Port {settings.port} is already in use. "
                "Stop what uses it, or choose another with --port."
            ) from error
        raise InputError(
            f"Cannot listen on {settings.url}: {error}. Check --host and --port."
        ) from error
