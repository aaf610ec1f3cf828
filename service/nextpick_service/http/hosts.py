"""The check of a request's Host header, which stops DNS rebinding.

A web page can point its own name at a private address. The browser then lets it read and write the
service there, and only the name in the Host header gives it away.
"""

import ipaddress
import re
from functools import lru_cache

from starlette.responses import Response
from starlette.types import Scope

from nextpick.config.settings import Settings
from nextpick_service.http.errors import error_response

HOST_HEADER_PATTERN = re.compile(rb"(?:(?P<name>[\w.-]+)|\[(?P<ipv6>[0-9A-Fa-f:.]+)\])(?::[0-9]*)?")
MAX_HOST_HEADER_BYTES = 300
HOST_CACHE_SIZE = 256

UNKNOWN_HOST_RESPONSE = error_response(
    403,
    "The service does not answer to the name in this request's Host header. Call it by its IP "
    "address or as localhost, or add the name to the setting allowed_hosts "
    "(NEXTPICK_ALLOWED_HOSTS).",
)
NOT_ONE_HOST_RESPONSE = error_response(
    400, "Send one Host header: an IP address, localhost or a name in the setting allowed_hosts."
)


class HostCheck:
    """Refuses requests whose Host header is not an IP address, localhost or an allowed name.

    A service with API keys does so only if the setting `allowed_hosts` lists names.
    """

    def __init__(self, settings: Settings) -> None:
        allowed_hosts = settings.allowed_hosts
        needs_check = bool(allowed_hosts) or not settings.keys
        self._enabled = needs_check and "*" not in allowed_hosts
        listening_host = settings.host.lower().removesuffix(".")
        self._allowed_names = {"localhost", listening_host, *allowed_hosts}
        self._is_allowed = lru_cache(HOST_CACHE_SIZE)(self._is_allowed_uncached)

    def find_rejection(self, scope: Scope) -> Response | None:
        """Return a 400 or 403 response, or None if the request may go on."""
        if not self._enabled:
            return None
        hosts = [value for name, value in scope["headers"] if name == b"host"]
        if len(hosts) == 1:
            return None if self.is_known(hosts[0]) else UNKNOWN_HOST_RESPONSE
        # Load balancers check health in HTTP/1.0, which needs no Host. Browsers always send one.
        if not hosts and scope["http_version"] == "1.0":
            return None
        return NOT_ONE_HOST_RESPONSE

    def is_known(self, header: bytes) -> bool:
        """Say whether a Host header has an IP address, localhost or a name in `allowed_hosts`."""
        return len(header) <= MAX_HOST_HEADER_BYTES and self._is_allowed(header)

    def _is_allowed_uncached(self, header: bytes) -> bool:
        match = HOST_HEADER_PATTERN.fullmatch(header.strip())
        if match is None:
            return False
        raw_host = match["name"] or match["ipv6"]
        host = raw_host.decode().lower().removesuffix(".")
        return host in self._allowed_names or _is_ip_address(host)


def _is_ip_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
