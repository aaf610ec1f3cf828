"""The settings that say who may call the service."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field
from pydantic_settings import NoDecode

from nextpick.config.rules import ConfigSection
from nextpick.errors import InputError

Permission = Literal["recommend", "events", "metrics", "admin"]

MIN_KEY_LENGTH = 16
KEY_PATTERN = re.compile(rf"[\w.~+/=-]{{{MIN_KEY_LENGTH},512}}", re.ASCII)
ORIGIN_PATTERN = re.compile(r"https?://([a-z0-9_.-]+|\[[0-9a-f:]+\])(:[0-9]+)?")
HOST_NAME_PATTERN = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*")


def _listed(value: Any) -> Any:
    """A variable holds several with commas between them."""
    return [each.strip() for each in value.split(",")] if isinstance(value, str) else value


def _check_key(key: str) -> str:
    if not KEY_PATTERN.fullmatch(key):
        raise ValueError(
            f"a key is {MIN_KEY_LENGTH} to 512 letters, digits or ._~+/=- "
            "(make one with `openssl rand -hex 24`)"
        )
    return key


def _check_origin(origin: str) -> str:
    """As browsers send it: in lower case, and with no slash at the end."""
    if (origin := origin.lower().removesuffix("/")) != "*" and not ORIGIN_PATTERN.fullmatch(origin):
        raise ValueError("an origin is a scheme and a host, such as https://shop.example.com, or *")
    return origin


def _check_hosts(hosts: tuple[str, ...]) -> tuple[str, ...]:
    """Give the names in lower case and without a final dot. A stray comma adds none."""
    names = tuple(host.lower().removesuffix(".") for host in hosts if host)
    if not all(name == "*" or HOST_NAME_PATTERN.fullmatch(name) for name in names):
        raise ValueError(
            "a host is a name with no scheme or port, such as recs.example.com, or * for any "
            "(IP addresses are always allowed)"
        )
    return names


Hosts = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_listed), AfterValidator(_check_hosts)]
KeyList = Annotated[
    tuple[Annotated[str, AfterValidator(_check_key)], ...],
    NoDecode,
    BeforeValidator(_listed),
    Field(repr=False),
]
Origins = Annotated[
    tuple[Annotated[str, AfterValidator(_check_origin)], ...], NoDecode, BeforeValidator(_listed)
]


class ApiKeys(ConfigSection):
    """Once there is any key, a right that has none is the admin's alone."""

    recommend: KeyList = ()
    events: KeyList = ()
    metrics: KeyList = ()
    admin: KeyList = ()

    def __bool__(self) -> bool:
        return any(keys for _, keys in self)


def auth_headers(key: str | None) -> dict[str, str]:
    """The headers that carry a key. An HTTP library would quote a malformed one in its error."""
    try:
        return {"Authorization": f"Bearer {_check_key(key.strip())}"} if key else {}
    except ValueError as error:
        raise InputError(f"That is no API key: {error}.") from error
