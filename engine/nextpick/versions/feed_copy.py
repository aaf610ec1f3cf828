"""The registry's copy of the store's feed, from which a lost store is restored on any machine."""

import gzip
import zlib
from collections.abc import Sequence
from contextlib import suppress

import orjson

from nextpick.errors import InputError
from nextpick.formats import STORE_FORMAT, check_format
from nextpick.stores.base import Change
from nextpick.versions.places import Place

FEED_COPY = "feed.json.gz"


def read_feed_copy(place: Place) -> list[Change]:
    """Give the edits, merges and erasures as the last run of `train` or `index` saw them."""
    url = f"{place.url}/{FEED_COPY}"
    try:
        document = orjson.loads(gzip.decompress(place.read(FEED_COPY)))
        check_format(url, document["format"], STORE_FORMAT)
        return list(map(Change._make, document["changes"]))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except (gzip.BadGzipFile, zlib.error, EOFError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{url} is damaged. Restore it from a backup, or delete it.") from error


def write_feed_copy(place: Place, changes: Sequence[Change]) -> None:
    """Replace the copy, if it differs. The caller holds the registry's training lock."""
    document = {"format": STORE_FORMAT, "changes": list(map(tuple, changes))}
    content = gzip.compress(orjson.dumps(document), compresslevel=1, mtime=0)
    with suppress(FileNotFoundError):
        if place.read(FEED_COPY) == content:
            return
    place.local.mkdir(parents=True, exist_ok=True)
    pending = place.local / "feed.pending"
    pending.write_bytes(content)
    place.put(pending, FEED_COPY)
