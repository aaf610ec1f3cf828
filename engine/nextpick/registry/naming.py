"""The names of versions and catalogues. Their order as text is the order of publication."""

import secrets
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

NAME_TIME_FORMAT = "%Y%m%d-%H%M%S-%f"
NAME_TIME_LENGTH = len("20240131-235959-999")


def new_version_name(existing: Iterable[str]) -> str:
    """A name from the clock, or from just after the latest name if that is ahead of the clock."""
    latest = max(existing, default="")
    name = _name_at(datetime.now(UTC))
    if name > latest:
        return name
    try:
        moment = datetime.strptime(latest[:NAME_TIME_LENGTH], NAME_TIME_FORMAT).replace(tzinfo=UTC)
    except ValueError:  # Someone has named a folder by hand.
        return f"{latest}-1"
    return _name_at(moment + timedelta(milliseconds=1))


def _name_at(moment: datetime) -> str:
    return moment.strftime(NAME_TIME_FORMAT)[:NAME_TIME_LENGTH] + secrets.token_hex(2)
