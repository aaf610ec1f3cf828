"""The format numbers of everything that is stored. A release reads its own and all earlier ones."""

from nextpick.errors import InputError

VERSION_FORMAT = 2
POINTER_FORMAT = 1
ARCHIVE_FORMAT = 2
STORE_FORMAT = 2
IMPRESSION_STORE_FORMAT = 1
"""In Redis, STORE_FORMAT covers the impression store too."""


def check_format(description: str, found: int, newest: int) -> None:
    """Raise InputError if stored data has a newer format than this release can read."""
    if found > newest:
        raise InputError(
            f"{description} has format {found}, and this nextpick reads formats up to {newest}. "
            "Upgrade nextpick."
        )
