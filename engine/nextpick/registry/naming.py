"""The names of versions and catalogues. Their order as text is the order of publication."""

import secrets
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

NAME_TIME_FORMAT = "%Y%m%d-%H%M%S-%f"
NAME_TIME_LENGTH = len("20240131-235959-999")
RANDOM_SUFFIX_BYTES = 2


def new_version_name(existing: Iterable[str]) -> str:
    """Return a name that sorts after all existing ones.

    It is made from the clock, unless the latest name is ahead of the clock. Then it is made from
    the millisecond after that name.
    """
    latest = max(existing, default="")
    name = _name_at(datetime.now(UTC))
    if name > latest:
        return name
    latest_timestamp = latest[:NAME_TIME_LENGTH]
    try:
        moment = datetime.strptime(latest_timestamp, NAME_TIME_FORMAT).replace(tzinfo=UTC)
    except ValueError:  # Someone has named a folder by hand.
        return f"{latest}-1"
    return _name_at(moment + timedelta(milliseconds=1))


def _name_at(moment: datetime) -> str:
    timestamp = moment.strftime(NAME_TIME_FORMAT)[:NAME_TIME_LENGTH]
    return timestamp + secrets.token_hex(RANDOM_SUFFIX_BYTES)
