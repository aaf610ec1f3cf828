"""The registry's copy of the store's feed, from which a lost store is restored on any machine.

Merges and erasures never change, so each full batch of them is written once, as a numbered segment.
The main file has the items' edits, the changes after the last segment, and each segment's end.
"""

import gzip
import zlib
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import orjson

from nextpick.errors import InputError
from nextpick.formats import STORE_FORMAT, check_format
from nextpick.registry.backend import RegistryBackend
from nextpick.registry.feed_snapshot import FeedSnapshot
from nextpick.storage.base import FeedEntry

FEED_COPY_FILE = "feed.json.gz"
SEGMENTS_FOLDER = "feed"
SEGMENT_LENGTH = 10_000


def read_feed_copy(backend: RegistryBackend, after: int = 0) -> list[FeedEntry]:
    """Return the entries after a position, as the last run of `train` or `index` saw them."""
    main = _read_file(backend, FEED_COPY_FILE)
    entries = main["changes"]
    for number, end in enumerate(main.get("segment_ends", ())):
        if end > after:
            entries += _read_file(backend, f"{SEGMENTS_FOLDER}/{_segment_name(number)}")["changes"]
    return sorted(entry for entry in entries if entry.position > after)


def write_feed_copy(backend: RegistryBackend, feed: FeedSnapshot) -> None:
    """Bring the copy up to date. The caller holds the registry's training lock."""
    table = feed.identity_table
    stamp = list(feed.stamp or ())
    segment_ends = table.positions[SEGMENT_LENGTH - 1 :: SEGMENT_LENGTH].tolist()
    written_ends = []
    with suppress(InputError):
        main = _read_file(backend, FEED_COPY_FILE)
        # A store with another stamp may have gained entries anywhere in its feed.
        if main.get("stamp") == stamp:
            written_ends = main["segment_ends"]

    existing = set(backend.list_files(SEGMENTS_FOLDER)) if segment_ends else set()
    for number, end in enumerate(segment_ends):
        name = _segment_name(number)
        if name not in existing or written_ends[number : number + 1] != [end]:
            rows = slice(number * SEGMENT_LENGTH, (number + 1) * SEGMENT_LENGTH)
            _write_file(backend, f"{SEGMENTS_FOLDER}/{name}", table.entries(rows))

    latest_changes = table.entries(slice(len(segment_ends) * SEGMENT_LENGTH, None))
    entries = sorted([*feed.edits(), *latest_changes])
    _write_file(backend, FEED_COPY_FILE, entries, stamp=stamp, segment_ends=segment_ends)


def _segment_name(number: int) -> str:
    return f"{number:06}.json.gz"


def _read_file(backend: RegistryBackend, name: str) -> dict[str, Any]:
    """Read one file of the copy, with its entries under "changes". A missing file has none."""
    url = f"{backend.url}/{name}"
    try:
        document = orjson.loads(gzip.decompress(backend.read(name)))
        check_format(url, document["format"], STORE_FORMAT)
        return {**document, "changes": list(map(FeedEntry._make, document["changes"]))}
    except (FileNotFoundError, NotADirectoryError):
        return {"changes": []}
    except (gzip.BadGzipFile, zlib.error, EOFError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{url} is damaged. Restore it from a backup, or delete it.") from error


def _write_file(
    backend: RegistryBackend, name: str, entries: Iterable[FeedEntry], **fields: Any
) -> None:
    """Replace one file of the copy, if it differs."""
    document = {"format": STORE_FORMAT, "changes": list(map(tuple, entries)), **fields}
    # Without a time in the header, the same feed always gives the same bytes.
    content = gzip.compress(orjson.dumps(document), compresslevel=1, mtime=0)
    with suppress(FileNotFoundError):
        if backend.read(name) == content:
            return
    backend.local_root.mkdir(parents=True, exist_ok=True)
    pending = backend.local_root / "feed.pending"
    pending.write_bytes(content)
    backend.put(pending, name)
