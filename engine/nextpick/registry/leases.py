"""A lock shared among machines: an object in a bucket that its owner keeps rewriting.

Every write is conditional on the ETag that was read, so only one of two racing writers succeeds.
A waiter takes over when the ETag has stayed the same for too long by its own clock, so no two
machines' clocks are compared.
"""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from filelock import Timeout

from nextpick.errors import NextpickError
from nextpick.util.periodic import run_periodically
from nextpick.util.s3 import open_bucket

RENEW_SECONDS = 5.0
ABANDONED_SECONDS = 45.0
"""A lease that has not been renewed for this long may be taken over."""
LEASE_POLL_SECONDS = 0.3
RANDOM_BYTES = 16
LOST_RACE_ERROR_CODES = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")


class _LeaseState(NamedTuple):
    etag: str | None
    """None if the object does not exist."""
    owner: str | None
    """The holder's token. A lock file that was copied from a local registry has none."""


class S3Lease:
    """An exclusive lock, kept as the S3 object at `url`, that expires if its holder dies."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._token = secrets.token_hex(RANDOM_BYTES)
        self._thread_lock = threading.Lock()
        bucket, _, key = url.removeprefix("s3://").partition("/")
        self._location = {"Bucket": bucket, "Key": key}

    @contextmanager
    def acquire(self, timeout: float) -> Iterator[None]:
        """Hold the lease during the block, renewing it in the background.

        It raises filelock's Timeout after `timeout` seconds. A negative timeout waits for ever.
        """
        self._wait_and_take(timeout)
        try:
            with run_periodically(self.renew, seconds=RENEW_SECONDS):
                yield
        finally:
            self._release()

    def renew(self) -> None:
        """Extend the lease, or raise NextpickError if another process has taken it over."""
        with self._thread_lock:
            state = self._read_state()
            if state.owner == self._token:
                if self._try_write(state.etag):
                    return
                # A write whose answer was lost is sent again, and then loses the race with itself.
                if self._read_state().owner == self._token:
                    return
            raise NextpickError(
                f"This process was out of touch for too long, and another took {self._url}. "
                "Run it again."
            )

    def _wait_and_take(self, timeout: float) -> None:
        started = time.monotonic()
        last_change = started
        last_etag = None
        while True:
            state = self._read_state()
            if state.etag != last_etag:
                last_etag = state.etag
                last_change = time.monotonic()
            is_free = state.owner in (None, self._token)
            is_abandoned = time.monotonic() > last_change + ABANDONED_SECONDS
            if (is_free or is_abandoned) and self._try_write(state.etag):
                return
            waited = time.monotonic() - started
            if timeout >= 0 and waited >= timeout:
                raise Timeout(self._url)
            time.sleep(LEASE_POLL_SECONDS)

    def _release(self) -> None:
        with suppress(NextpickError):
            self.renew()  # It raises if the object now belongs to another process.
            with self._thread_lock, open_bucket(self._url) as files:
                files.rm_file(self._url)

    def _read_state(self) -> _LeaseState:
        with open_bucket(self._url) as files, suppress(FileNotFoundError):
            head = files.call_s3("head_object", **self._location)
            return _LeaseState(etag=head["ETag"], owner=head["Metadata"].get("owner"))
        return _LeaseState(etag=None, owner=None)

    def _try_write(self, expected_etag: str | None) -> bool:
        """Write the object as ours if it still has this ETag, and say whether that succeeded."""
        condition = {"IfMatch": expected_etag} if expected_etag else {"IfNoneMatch": "*"}
        # A random body gives every write a new ETag.
        content = {"Body": secrets.token_bytes(RANDOM_BYTES), "Metadata": {"owner": self._token}}
        with open_bucket(self._url) as files:
            try:
                files.call_s3("put_object", **self._location, **condition, **content)
            except OSError as error:
                response = getattr(error.__cause__, "response", {})
                code = response.get("Error", {}).get("Code")
                if code not in LOST_RACE_ERROR_CODES:
                    raise
                return False
        return True
