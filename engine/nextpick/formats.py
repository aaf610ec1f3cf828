"""The format numbers of all that is stored. A release reads its own, and every earlier one."""

from nextpick.errors import InputError

VERSION_FORMAT = 2
POINTER_FORMAT = 1
ARCHIVE_FORMAT = 1
STORE_FORMAT = 2
IMPRESSION_STORE_FORMAT = 1
"""In Redis, the store's number covers the journal."""


def check_format(what: str, found: int, newest: int) -> None:
    if found > newest:
        raise InputError(
            f"{what} has format {found}, and this nextpick reads formats up to {newest}. "
            "Upgrade nextpick."
        )
