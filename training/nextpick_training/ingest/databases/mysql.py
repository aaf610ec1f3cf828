"""Reads from MySQL and MariaDB through PyMySQL, with a cursor that streams its rows."""

import os
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

import pymysql
from pymysql.constants import FIELD_TYPE
from pymysql.converters import encoders
from pymysql.cursors import SSCursor

from nextpick.errors import InputError
from nextpick_training.ingest.databases.batches import text_batches
from nextpick_training.ingest.databases.reader import CONNECT_SECONDS, DatabaseReader, QueryResult

SILENCE_SECONDS = 3600
"""A server that sends nothing for this long is taken to have vanished."""

SET_UP_STATEMENTS = (
    "SET SESSION time_zone = '+00:00', net_write_timeout = 600",
    # This covers the whole session, because some statements end the current transaction.
    "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY",
    "START TRANSACTION WITH CONSISTENT SNAPSHOT",
)
OPTION_NAMES = ("user", "password", "unix_socket", "ssl_mode", "ssl_ca", "ssl_cert", "ssl_key")
IGNORED_OPTION_NAMES = ("charset", "serverversion")
"""Sites' URLs often have these. Text is always read as UTF-8, which the server converts to."""
SSL_MODES = ("DISABLED", "PREFERRED", "REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY")
ZERO_DATE = "0000-00-00"


def _local_time(text: str) -> str | None:
    return None if text.startswith(ZERO_DATE) else text


def _utc_time(text: str) -> str | None:
    return None if text.startswith(ZERO_DATE) else f"{text}+00"


DECODERS: dict[int, Callable[[Any], object]] = {
    FIELD_TYPE.DATE: _local_time,
    FIELD_TYPE.DATETIME: _local_time,
    FIELD_TYPE.TIMESTAMP: _utc_time,
    FIELD_TYPE.BIT: int.from_bytes,
}
"""Values of any other type stay as the server wrote them."""


class MysqlReader(DatabaseReader):
    """Reads MySQL's text protocol, which sends each value as it would stand in an export."""

    # PyMySQL raises a RuntimeError if it lacks a package for the server's way of logging in.
    errors = (pymysql.Error, OSError, RuntimeError, ValueError)

    def connect(self) -> None:
        options = {
            name.lower().replace("-", "_"): value for name, value in self.url.options.items()
        }
        if not options.keys() <= {*OPTION_NAMES, *IGNORED_OPTION_NAMES}:
            raise InputError(
                "The --database URL has an unknown parameter. "
                f"For MySQL it may have {', '.join(OPTION_NAMES)}."
            )
        address = urlsplit(f"//{self.url.hosts}")
        password = options.get("password") or os.environ.get("MYSQL_PWD", "")
        conversions: dict[Any, Any] = {**encoders, **DECODERS}
        self._connection = pymysql.connect(
            host=unquote(address.hostname or "localhost"),
            port=address.port or 3306,
            unix_socket=options.get("unix_socket"),
            user=options.get("user"),
            password=password.encode(),  # PyMySQL would encode text as Latin-1.
            database=self.url.database or None,
            charset="utf8mb4",
            conv=conversions,
            connect_timeout=CONNECT_SECONDS,
            read_timeout=SILENCE_SECONDS,
            program_name="nextpick",
            **_tls_arguments(options),
        )
        self._cursor = SSCursor(self._connection)
        for statement in SET_UP_STATEMENTS:
            self._cursor.execute(statement)

    def run(self, query: str) -> QueryResult:
        # A read-only session still allows SET GLOBAL or INTO OUTFILE, but no subquery does.
        self._cursor.execute("PREPARE as_subquery FROM %s", [f"SELECT EXISTS ({query}\n)"])
        self._cursor.execute(query)
        description = self._cursor.description
        boolean_columns = {
            index
            for index, (_, type_code, _, width, *_) in enumerate(description)
            if type_code in (FIELD_TYPE.TINY, FIELD_TYPE.BIT) and width == 1
        }
        binary_columns: set[int] = set()
        batches = text_batches(iter(self._cursor.fetchone, None), binary_columns)
        names = [name for name, *_ in description]
        return QueryResult(names, batches, binary_columns, boolean_columns)

    def close(self) -> None:
        # PyMySQL has no public way to abandon a result. It would read the remaining rows when the
        # cursor is collected, and print a traceback if the connection has gone.
        result = self._connection._result  # type: ignore[attr-defined]
        if result is not None:
            result.unbuffered_active = False
        with suppress(pymysql.Error):
            self._connection.close()


def _tls_arguments(options: dict[str, str]) -> dict[str, Any]:
    """Return PyMySQL's arguments for `ssl_mode`, which has the meanings of MySQL's own client."""
    default_mode = "PREFERRED"
    if "ssl_ca" in options:
        default_mode = "VERIFY_IDENTITY"
    elif "ssl_cert" in options:
        default_mode = "REQUIRED"
    mode = options.get("ssl_mode", default_mode).upper()
    if mode not in SSL_MODES:
        raise InputError(f"In the --database URL, ssl_mode must be one of {', '.join(SSL_MODES)}.")
    if mode in ("DISABLED", "PREFERRED"):
        return {"ssl_disabled": mode == "DISABLED"}

    context = ssl.create_default_context(cafile=options.get("ssl_ca"))
    # The certificates that MySQL generates for itself fail Python's strict checks.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.check_hostname = mode == "VERIFY_IDENTITY"
    if mode == "REQUIRED":
        context.verify_mode = ssl.CERT_NONE
    if "ssl_cert" in options:
        context.load_cert_chain(options["ssl_cert"], options.get("ssl_key"))
    return {"ssl": context}
