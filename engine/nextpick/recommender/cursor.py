"""A cursor carries a short hash of each item shown so far, so paging needs no state anywhere."""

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
"""With 32 bits the longest cursor still fits in a URL. An item that shares its hash with one that
was shown is passed over: about one in four million, by the last page."""

CURSOR_FORMAT = b"\x01"
MAX_CURSOR_LENGTH = 6 * MAX_PAGED_ITEMS
NOTHING_SHOWN = np.empty(0, np.int64)


def decode_cursor(cursor: str | None) -> Ints:
    if not cursor:
        return NOTHING_SHOWN
    try:
        raw = base64.urlsafe_b64decode(cursor[:MAX_CURSOR_LENGTH] + "==")
        shown = np.frombuffer(raw[len(CURSOR_FORMAT) : -4], "<i4").astype(np.int64)
    except ValueError:
        shown = NOTHING_SHOWN
    if not 0 < len(shown) < MAX_PAGED_ITEMS or encode_cursor(shown, ()) != cursor:
        raise ParameterError("cursor", "The cursor is damaged. Send next_cursor unchanged.")
    return shown


@lru_cache(2**14)
def _short_hash(item: str) -> int:
    return stable_hash(item) >> SHORT_HASH_SHIFT


def encode_cursor(shown: Ints, page: Iterable[str]) -> str | None:
    hashes = [*shown.tolist(), *map(_short_hash, page)]
    if len(hashes) >= MAX_PAGED_ITEMS:
        return None
    raw = CURSOR_FORMAT + struct.pack(f"<{len(hashes)}i", *hashes)
    return base64.urlsafe_b64encode(raw + zlib.crc32(raw).to_bytes(4)).rstrip(b"=").decode()
