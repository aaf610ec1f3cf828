"""The settings that say what a web page may do with the public key."""

from ipaddress import ip_network
from typing import Annotated

from pydantic import IPvAnyNetwork, PositiveInt
from pydantic_settings import NoDecode

from nextpick.config.auth import CommaSeparated
from nextpick.config.rules import ConfigSection
from nextpick.config.types import Id

PRIVATE_NETWORKS = (
    "127.0.0.0/8",
    "10.0.0.0/8",
    "172.16.0.0/12",
    "192.168.0.0/16",
    "100.64.0.0/10",
    "169.254.0.0/16",
    "::1/128",
    "fc00::/7",
    "fe80::/10",
)
"""No caller on the internet has such an address, but a site's own proxy usually does."""


class PublicSettings(ConfigSection):
    """The `[public]` section: the attributes that pages may read, and the limits on their calls."""

    fields: Annotated[tuple[Id, ...], NoDecode, CommaSeparated] = ()
    """The item attributes that the public key may read and filter on."""
    trusted_proxies: Annotated[tuple[IPvAnyNetwork, ...], NoDecode, CommaSeparated] = tuple(
        map(ip_network, PRIVATE_NETWORKS)
    )
    """The addresses and networks whose X-Forwarded-For header is believed."""
    visitor_requests_per_minute: PositiveInt = 300
    address_requests_per_minute: PositiveInt = 3000
    visitors_per_address: PositiveInt = 20
    """How many visitors may send events or report rows from one address in an hour."""
