"""The cursor with which a caller asks for the next page.

It carries a short hash of each item shown so far, so paging needs no state on the server. It is
URL-safe base64, without padding, of a format byte, the hashes as little-endian int32, and a CRC-32.
"""

import base64
import struct
import zlib
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from nextpick.data.arrays import Ints
from nextpick.data.ids import stable_hash
from nextpick.errors import ParameterError

MAX_PAGED_ITEMS = 1000
SHORT_HASH_SHIFT = 32
"""A short hash is the top 32 bits of an ID's hash, so the longest cursor still fits in a URL.

An item that shares its short hash with one that was shown is skipped. By the last page, that
happens to about one item in four million.
"""

CURSOR_FORMAT = b"\x01"
CHECKSUM_BYTES = 4
MAX_CURSOR_LENGTH = 6 * MAX_PAGED_ITEMS
"""In characters. A hash takes fewer than 6 in base64."""

NOTHING_SHOWN = np.empty(0, np.int64)


def encode_cursor(shown: Ints, page: Iterable[str]) -> str | None:
    """Build the next cursor from the hashes of earlier pages and the item IDs of this one.

    Returns None once MAX_PAGED_ITEMS items have been shown.
    """
    hashes = [*shown.tolist(), *map(_short_hash, page)]
    if len(hashes) >= MAX_PAGED_ITEMS:
        return None
    payload = CURSOR_FORMAT + struct.pack(f"<{len(hashes)}i", *hashes)
    checksum = zlib.crc32(payload).to_bytes(CHECKSUM_BYTES)
    return base64.urlsafe_b64encode(payload + checksum).rstrip(b"=").decode()


def decode_cursor(cursor: str | None) -> Ints:
    """Return the short hashes of the items shown so far. Refuse a cursor that is damaged."""
    if not cursor:
        return NOTHING_SHOWN
    try:
        raw = base64.urlsafe_b64decode(cursor[:MAX_CURSOR_LENGTH] + "==")
        hash_bytes = raw[len(CURSOR_FORMAT) : -CHECKSUM_BYTES]
        shown = np.frombuffer(hash_bytes, "<i4").astype(np.int64)
    except ValueError:
        shown = NOTHING_SHOWN
    # Encoding the hashes again checks the format byte and the checksum.
    if not 0 < len(shown) < MAX_PAGED_ITEMS or encode_cursor(shown, page=()) != cursor:
        raise ParameterError("cursor", "The cursor is damaged. Send next_cursor unchanged.")
    return shown


@lru_cache(maxsize=2**14)
def _short_hash(item: str) -> int:
    return stable_hash(item) >> SHORT_HASH_SHIFT
