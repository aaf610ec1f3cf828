"""S3-compatible storage, through fsspec. The usual AWS_* variables name its endpoint and keys."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nextpick.errors import BucketUnavailableError, InputError

DEFAULT_TIMEOUTS = {"connect_timeout": 3, "read_timeout": 15, "retries": {"total_max_attempts": 2}}
SHORT_TIMEOUTS = {"connect_timeout": 2, "read_timeout": 2, "retries": {"total_max_attempts": 1}}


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
