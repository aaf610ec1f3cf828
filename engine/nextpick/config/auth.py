"""The settings that say who may call the service."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator
from pydantic_settings import NoDecode

from nextpick.config.rules import ConfigSection
from nextpick.errors import InputError

Permission = Literal["recommend", "events", "metrics", "admin"]

MIN_KEY_LENGTH = 16
MIN_SIGNING_KEY_LENGTH = 32
MAX_KEY_LENGTH = 512
KEY_PATTERN = re.compile(rf"[\w.~+/=-]{{{MIN_KEY_LENGTH},{MAX_KEY_LENGTH}}}", re.ASCII)
ORIGIN_PATTERN = re.compile(r"https?://([a-z0-9_.-]+|\[[0-9a-f:]+\])(:[0-9]+)?")
HOST_NAME_PATTERN = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*")


def _split_on_commas(value: Any) -> Any:
    """Split a list that is written as text, as it is in an environment variable."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",")]
    return value


def _check_key(key: str) -> str:
    if not KEY_PATTERN.fullmatch(key):
        raise ValueError(
            f"a key is {MIN_KEY_LENGTH} to {MAX_KEY_LENGTH} letters, digits or ._~+/=- "
            "(make one with `openssl rand -hex 24`)"
        )
    return key


def _check_signing_key(key: str) -> str:
    """Refuse a short key. Every user holds a token, against which they could test guesses."""
    if len(key) < MIN_SIGNING_KEY_LENGTH:
        raise ValueError(
            f"a signing key has at least {MIN_SIGNING_KEY_LENGTH} characters "
            "(make one with `openssl rand -hex 24`)"
        )
    return _check_key(key)


def _check_origin(origin: str) -> str:
    """Return the origin as browsers send it: in lower case, and with no slash at the end."""
    origin = origin.lower().removesuffix("/")
    if origin != "*" and not ORIGIN_PATTERN.fullmatch(origin):
        raise ValueError("an origin is a scheme and a host, such as https://shop.example.com, or *")
    return origin


def _check_hosts(hosts: tuple[str, ...]) -> tuple[str, ...]:
    """Return the names in lower case and without a final dot. Empty names are dropped."""
    names = tuple(host.lower().removesuffix(".") for host in hosts if host)
    if not all(name == "*" or HOST_NAME_PATTERN.fullmatch(name) for name in names):
        raise ValueError(
            "a host is a name with no scheme or port, such as recs.example.com, or * for any "
            "(IP addresses are always allowed)"
        )
    return names


CommaSeparated = BeforeValidator(_split_on_commas)
_Key = Annotated[str, AfterValidator(_check_key)]
SigningKey = Annotated[str, AfterValidator(_check_signing_key)]
_Origin = Annotated[str, AfterValidator(_check_origin)]

# NoDecode stops pydantic-settings from reading the environment variable as JSON.
Hosts = Annotated[tuple[str, ...], NoDecode, CommaSeparated, AfterValidator(_check_hosts)]
KeyList = Annotated[tuple[_Key, ...], NoDecode, CommaSeparated, Field(repr=False)]
Origins = Annotated[tuple[_Origin, ...], NoDecode, CommaSeparated]


class ApiKeys(ConfigSection):
    """The `[keys]` section: the API keys that grant each permission.

    Once any key is set, a permission that has no keys is granted only by admin keys.
    """

    recommend: KeyList = ()
    events: KeyList = ()
    metrics: KeyList = ()
    admin: KeyList = ()
    public: KeyList = ()
    """The keys that may stand in a web page. They reach only what is marked public."""
    signing: Annotated[tuple[SigningKey, ...], NoDecode, CommaSeparated, Field(repr=False)] = ()
    """The secrets with which the site's backend signs users' tokens. They open no route."""

    @model_validator(mode="after")
    def _public_keys_are_not_secrets(self) -> Self:
        for name, keys in self:
            if name != "public" and set(keys) & set(self.public):
                raise ValueError(f"anyone can read a public key, so it cannot be in keys.{name}")
        return self

    def __bool__(self) -> bool:
        """Say whether any key is set."""
        return any(keys for _, keys in self)


def auth_headers(key: str | None) -> dict[str, str]:
    """Build the HTTP headers that send an API key, if there is one.

    A malformed key is refused here, because an HTTP library would quote it in its error.
    """
    if not key:
        return {}
    try:
        checked_key = _check_key(key.strip())
    except ValueError as error:
        raise InputError(f"That is no API key: {error}.") from error
    return {"Authorization": f"Bearer {checked_key}"}
