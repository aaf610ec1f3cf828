"""The flags for the service's address, and the check that it can and may listen there."""

import errno
import ipaddress
import socket
from dataclasses import dataclass
from typing import Annotated

from typer import Option

from nextpick.cli.options import OptionGroup
from nextpick.config.settings import Settings
from nextpick.errors import InputError


@dataclass(frozen=True)
class AddressOptions(OptionGroup):
    """The flags that say where the service listens."""

    host: Annotated[
        str | None, Option(help="Listen on this address.", show_default="127.0.0.1")
    ] = None
    port: Annotated[int | None, Option(help="Listen on this port.", show_default="8000")] = None
    allow_no_keys: Annotated[
        bool | None, Option("--allow-no-keys", help="Listen beyond loopback without API keys.")
    ] = None


def check_address(settings: Settings) -> None:
    """Raise InputError if the address cannot be bound, or would expose a service without keys."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    may_be_exposed = settings.keys or settings.allow_no_keys
    try:
        if not may_be_exposed and not _is_loopback(settings.host, family):
            raise InputError(
                f"Without API keys, anyone who reaches {settings.url} could read and erase your "
                "users' data. Set keys (NEXTPICK_KEYS__ADMIN, or [keys] in the config), or give "
                "--allow-no-keys if something else guards the port."
            )
        socket.create_server((settings.host, settings.port), family=family).close()
    except (OSError, TypeError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise InputError(
                f"Port {settings.port} is already in use. "
                "Stop what uses it, or choose another with --port."
            ) from error
        raise InputError(
            f"Cannot listen on {settings.url}: {error}. Check --host and --port."
        ) from error


def _is_loopback(host: str, family: socket.AddressFamily) -> bool:
    resolved = socket.getaddrinfo(host or None, 0, family, flags=socket.AI_PASSIVE)
    addresses = [socket_address[0] for *_, socket_address in resolved]
    return all(ipaddress.ip_address(address).is_loopback for address in addresses)
