"""The registry's copy of the store's feed, from which a lost store is restored on any machine."""

import gzip
import zlib
from collections.abc import Sequence
from contextlib import suppress

import orjson

from nextpick.errors import InputError
from nextpick.formats import STORE_FORMAT, check_format
from nextpick.registry.backend import RegistryBackend
from nextpick.storage.base import FeedEntry

FEED_COPY_FILE = "feed.json.gz"


def read_feed_copy(backend: RegistryBackend) -> list[FeedEntry]:
    """Return the edits, merges and erasures as the last run of `train` or `index` saw them."""
    url = f"{backend.url}/{FEED_COPY_FILE}"
    try:
        document = orjson.loads(gzip.decompress(backend.read(FEED_COPY_FILE)))
        check_format(url, document["format"], STORE_FORMAT)
        return list(map(FeedEntry._make, document["changes"]))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except (gzip.BadGzipFile, zlib.error, EOFError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{url} is damaged. Restore it from a backup, or delete it.") from error


def write_feed_copy(backend: RegistryBackend, entries: Sequence[FeedEntry]) -> None:
    """Replace the copy, if it differs. The caller holds the registry's training lock."""
    document = {"format": STORE_FORMAT, "changes": list(map(tuple, entries))}
    # Without a time in the header, the same feed always gives the same bytes.
    content = gzip.compress(orjson.dumps(document), compresslevel=1, mtime=0)
    with suppress(FileNotFoundError):
        if backend.read(FEED_COPY_FILE) == content:
            return
    backend.local_root.mkdir(parents=True, exist_ok=True)
    pending = backend.local_root / "feed.pending"
    pending.write_bytes(content)
    backend.put(pending, FEED_COPY_FILE)
