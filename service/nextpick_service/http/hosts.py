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
    """Refuses requests for other names. A service with keys does so only if it lists names."""

    def __init__(self, settings: Settings) -> None:
        listed = settings.allowed_hosts
        self._applies = "*" not in listed and bool(listed or not settings.keys)
        self._names = {"localhost", settings.host.lower().removesuffix("."), *listed}
        self._is_allowed = lru_cache(HOST_CACHE_SIZE)(self._judge)

    def find_rejection(self, scope: Scope) -> Response | None:
        if not self._applies:
            return None
        hosts = [value for name, value in scope["headers"] if name == b"host"]
        if len(hosts) == 1:
            allowed = len(hosts[0]) <= MAX_HOST_HEADER_BYTES and self._is_allowed(hosts[0])
            return None if allowed else UNKNOWN_HOST_RESPONSE
        # Load balancers check health in HTTP/1.0, which needs no Host. Browsers always send one.
        return None if not hosts and scope["http_version"] == "1.0" else NOT_ONE_HOST_RESPONSE

    def _judge(self, header: bytes) -> bool:
        match = HOST_HEADER_PATTERN.fullmatch(header.strip())
        if match is None:
            return False
        host = (match["name"] or match["ipv6"]).decode().lower().removesuffix(".")
        return host in self._names or _is_ip_address(host)


def _is_ip_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
