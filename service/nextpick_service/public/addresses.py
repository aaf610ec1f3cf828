"""Finding the address that a request came from, behind trusted proxies too."""

import logging
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

from starlette.datastructures import Headers
from starlette.types import Scope

IPV6_PREFIX_LENGTH = 64
"""One connection to the internet has at least a network of this size."""

Address = IPv4Address | IPv6Address

log = logging.getLogger("nextpick")


class AddressFinder:
    """Names the address against which a request is counted."""

    def __init__(self, trusted_proxies: Sequence[IPv4Network | IPv6Network]) -> None:
        self._trusted_proxies = trusted_proxies
        self._has_warned = False

    def find(self, scope: Scope) -> str:
        """Return the nearest address that is no trusted proxy's, or for IPv6 its network.

        Each proxy appends its own caller to X-Forwarded-For. What stands before the first address
        that is not trusted was written by that caller, and so is ignored.
        """
        address = _parse_address(scope["client"][0]) if scope.get("client") else None
        if address is None:
            return "unknown"
        headers = Headers(scope=scope).getlist("x-forwarded-for")
        if headers and not self._is_trusted(address):
            self._warn_once(address)
        for entry in reversed(",".join(headers).split(",")):
            caller = _parse_address(entry) if self._is_trusted(address) else None
            if caller is None:
                break
            address = caller
        if isinstance(address, IPv6Address):
            return str(IPv6Network((int(address), IPV6_PREFIX_LENGTH), strict=False))
        return str(address)

    def _is_trusted(self, address: Address) -> bool:
        return any(address in network for network in self._trusted_proxies)

    def _warn_once(self, address: Address) -> None:
        if address.is_private and not self._has_warned:
            self._has_warned = True
            log.warning(
                "X-Forwarded-For from %s is ignored, so all its visitors share one rate limit. "
                "If that is your proxy, add it to public.trusted_proxies.",
                address,
            )


def _parse_address(text: str) -> Address | None:
    """Read an address, which some proxies write with a port. Anything else gives None."""
    host = text.strip()
    if host.startswith("["):
        host = host[1:].partition("]")[0]
    elif host.count(":") == 1:
        host = host.partition(":")[0]
    try:
        address = ip_address(host)
    except ValueError:
        return None
    if isinstance(address, IPv6Address):
        return address.ipv4_mapped or address
    return address
