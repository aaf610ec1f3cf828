"""S3-compatible storage, through fsspec. The usual AWS_* variables name its endpoint and keys."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nextpick.errors import BucketUnavailableError, InputError

DEFAULT_TIMEOUTS = {"connect_timeout": 3, "read_timeout": 15, "retries": {"total_max_attempts": 2}}
SHORT_TIMEOUTS = {"connect_timeout": 2, "read_timeout": 2, "retries": {"total_max_attempts": 1}}

# By default s3fs holds ten parts of 50 MB for each of a hundred files or more.
PART_BYTES = 8 * 2**20
MAX_PARTS = 10_000
"""S3's limit for one object. The parts of a file over 80 GB are therefore larger."""
MAX_CONCURRENT_UPLOADS = 3
MAX_CONCURRENT_PARTS = 2
MAX_CONCURRENT_DOWNLOADS = 8


def bucket_url(path: Path) -> str | None:
    """Return the `s3://` URL that a path stands for, or None if it is a local path."""
    # `Path` has collapsed the two slashes of `s3://` into one.
    if path.parts[:1] != ("s3:",):
        return None
    return f"s3://{'/'.join(path.parts[1:])}"


@contextmanager
def open_bucket(url: str, fail_fast: bool = False) -> Iterator[Any]:
    """Yield an S3 file system, and turn its failures into BucketUnavailableError.

    A missing file still raises FileNotFoundError. The flag chooses short timeouts and one attempt.
    """
    try:
        from aiohttp import ClientError as TransportError
        from botocore.exceptions import BotoCoreError, ClientError
        from s3fs import S3FileSystem
    except ImportError as error:
        raise InputError(
            f'{url} needs nextpick\'s `s3` extra. Install it: pip install ".[s3]".'
        ) from error
    try:
        timeouts = SHORT_TIMEOUTS if fail_fast else DEFAULT_TIMEOUTS
        file_system = S3FileSystem(use_listings_cache=False, config_kwargs=timeouts)
        file_system.retries = 1 if fail_fast else 2
        yield file_system
    except FileNotFoundError:
        raise
    except (OSError, BotoCoreError, ClientError, TransportError) as error:
        reason = str(error).rstrip(".") or type(error).__name__
        raise BucketUnavailableError(
            f"Cannot use {url}: {reason}. Check "
            "AWS_ENDPOINT_URL, the credentials, that the bucket exists, and free space here."
        ) from error


def upload(bucket: Any, sources: Sequence[Path], targets: Sequence[str]) -> None:
    """Upload files through a file system from `open_bucket`, holding few parts in memory."""
    largest = max((source.stat().st_size for source in sources), default=0)
    bucket.put(
        [str(source) for source in sources],
        list(targets),
        batch_size=MAX_CONCURRENT_UPLOADS,
        max_concurrency=MAX_CONCURRENT_PARTS,
        chunksize=max(PART_BYTES, math.ceil(largest / MAX_PARTS)),
    )


def download(bucket: Any, source: str | list[str], target: str | list[str]) -> None:
    """Download an object, a folder or a list of objects. Each is streamed to the disk."""
    is_folder_allowed = isinstance(source, str)
    bucket.get(
        source,
        target,
        recursive=is_folder_allowed,
        batch_size=MAX_CONCURRENT_DOWNLOADS,
        max_concurrency=1,
    )
