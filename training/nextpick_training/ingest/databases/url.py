"""Parses a database's URL, and keeps its password out of messages."""

import os
import re
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import quote, unquote

from nextpick.errors import InputError

DatabaseKind = Literal["PostgreSQL", "MySQL", "SQLite"]

KINDS_BY_SCHEME: dict[str, DatabaseKind] = {
    "postgresql": "PostgreSQL",
    "postgres": "PostgreSQL",
    "mysql": "MySQL",
    "mysql2": "MySQL",
    "mariadb": "MySQL",
    "sqlite": "SQLite",
    "sqlite3": "SQLite",
}
PASSWORD_VARIABLES = ("PGPASSWORD", "MYSQL_PWD")

SCHEME = re.compile(r"(?:jdbc:)?(\w+)(?:\+\w+)?:/", re.IGNORECASE)
"""Allows for JDBC's prefix, and for a driver's name as SQLAlchemy adds it."""
HOST = r"(?:\[[^\]@/]+\]|[\w.%-]*)(?::\d{1,5})?"
SERVER_LOCATION = re.compile(
    rf"/(?:(?P<user>[^:/?]*)(?::(?P<password>[^/?]*))?@)?(?P<hosts>{HOST}(?:,{HOST})*)"
    r"(?:/(?P<database>[^?@#]*))?(?:\?(?P<options>[^#]*))?"
)

# No message quotes the URL. In a malformed one, any part may belong to the password.
MALFORMED_MESSAGE = (
    "The --database URL cannot be read. Write it as postgresql://USER:PASSWORD@HOST:PORT/NAME, "
    "mysql://USER:PASSWORD@HOST:PORT/NAME or sqlite:///PATH. In a password, write / as %2F, "
    "? as %3F, # as %23, & as %26 and % as %25."
)


@dataclass(frozen=True)
class DatabaseUrl:
    """The parts of a database's URL."""

    kind: DatabaseKind
    database: str
    """The database's name, or the path of an SQLite file."""
    hosts: str = ""
    """The host and port as they are written. PostgreSQL allows several, with commas between."""
    options: dict[str, str] = field(default_factory=dict, repr=False)
    """The query parameters, and `user` and `password` wherever they were written."""
    secrets: tuple[str, ...] = field(default=(), repr=False)

    def redact(self, message: str) -> str:
        """Hide the password in a driver's message, whether it is encoded or not."""
        secrets = {*self.secrets, *(os.environ.get(name, "") for name in PASSWORD_VARIABLES)}
        spellings = secrets | {quote(secret, safe="") for secret in secrets}
        for spelling in sorted(spellings - {""}, key=len, reverse=True):
            # A short password must not blank out the letters of other words.
            message = re.sub(rf"(?<![^\W_]){re.escape(spelling)}(?![^\W_])", "***", message)
        return message


def is_database_url(text: str) -> bool:
    """Tell whether a text begins like a database's URL, even if `Path` has merged its slashes."""
    scheme = SCHEME.match(text)
    return scheme is not None and scheme[1].lower() in KINDS_BY_SCHEME


def parse_database_url(text: str) -> DatabaseUrl:
    """Split a URL into its parts, or raise an `InputError` that does not quote it."""
    text = text.strip()
    scheme = SCHEME.match(text)
    if scheme is None or not is_database_url(text):
        raise InputError(MALFORMED_MESSAGE)
    kind = KINDS_BY_SCHEME[scheme[1].lower()]
    location = text[scheme.end() :]
    if kind != "SQLite":
        return _parse_server_location(kind, location)
    if not location.startswith("//") or not location.strip("/"):
        raise InputError(MALFORMED_MESSAGE)
    return DatabaseUrl(kind, database=location.removeprefix("//"))


def _parse_server_location(kind: DatabaseKind, location: str) -> DatabaseUrl:
    parts = SERVER_LOCATION.fullmatch(location)
    if parts is None:
        raise InputError(MALFORMED_MESSAGE)
    written = {name: parts[name] for name in ("user", "password") if parts[name]}
    secrets = [written.get("password", "")]
    follows_password = False
    for option in filter(None, (parts["options"] or "").split("&")):
        name, equals_sign, value = option.partition("=")
        is_password = name.lower().endswith("password")
        # Any other @ ends a password that has a ? in it.
        has_stray_at_sign = "@" in option and not is_password and name != "user"
        if not equals_sign or has_stray_at_sign:
            raise InputError(MALFORMED_MESSAGE)
        if is_password:
            secrets.append(value)
        elif follows_password:
            # If the password has a & in it, this name is a piece of it.
            secrets.append(name)
        follows_password = follows_password or is_password
        written[name] = value
    return DatabaseUrl(
        kind,
        database=unquote(parts["database"] or ""),
        hosts=parts["hosts"],
        options={name: unquote(value) for name, value in written.items()},
        secrets=(*secrets, *map(unquote, secrets)),
    )
