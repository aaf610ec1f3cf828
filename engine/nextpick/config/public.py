"""The settings that say what a web page may do with the public key."""

from typing import Annotated

from pydantic import IPvAnyNetwork, PositiveInt
from pydantic_settings import NoDecode

from nextpick.config.auth import CommaSeparated
from nextpick.config.rules import ConfigSection
from nextpick.config.types import Id


class PublicSettings(ConfigSection):
    """The `[public]` section: the attributes that pages may read, and the limits on their calls."""

    fields: Annotated[tuple[Id, ...], NoDecode, CommaSeparated] = ()
    """The item attributes that the public key may read and filter on."""
    trusted_proxies: Annotated[tuple[IPvAnyNetwork, ...], NoDecode, CommaSeparated] = ()
    """The addresses and networks whose X-Forwarded-For header is believed."""
    visitor_requests_per_minute: PositiveInt = 300
    address_requests_per_minute: PositiveInt = 3000
    visitors_per_address: PositiveInt = 20
    """How many visitors may send events or report rows from one address in an hour."""
