"""A lock among machines: an object in a bucket that its owner keeps rewriting.

Every write is conditional on what was read, and no two machines' clocks are compared.
"""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import Timeout

from nextpick.errors import NextpickError
from nextpick.util.periodic import run_periodically
from nextpick.util.s3 import open_bucket

RENEW_SECONDS, ABANDONED_SECONDS, LEASE_POLL_SECONDS = 5.0, 45.0, 0.3
LOST_RACE_ERROR_CODES = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")


class S3Lease:
    def __init__(self, url: str) -> None:
        self._url, self._token, self._lock = url, secrets.token_hex(16), threading.Lock()
        bucket, _, key = url.removeprefix("s3://").partition("/")
        self._object = {"Bucket": bucket, "Key": key}

    @contextmanager
    def acquire(self, timeout: float) -> Iterator[None]:
        self._acquire(timeout)
        try:
            with run_periodically(self.renew, seconds=RENEW_SECONDS):
                yield
        finally:
            with suppress(NextpickError):
                self.renew()
                with self._lock, open_bucket(self._url) as files:
                    files.rm_file(self._url)

    def renew(self) -> None:
        with self._lock:
            tag, owner = self._read()
            # A write whose answer was lost is sent again, and then loses the race with itself.
            if owner != self._token or not (self._write(tag) or self._read()[1] == owner):
                raise NextpickError(
                    f"This process was out of touch for too long, and another took {self._url}. "
                    "Run it again."
                )

    def _acquire(self, timeout: float) -> None:
        began = since = time.monotonic()
        seen = None
        while True:
            tag, owner = self._read()
            if tag != seen:
                seen, since = tag, time.monotonic()
            free = owner in (None, self._token) or time.monotonic() > since + ABANDONED_SECONDS
            if free and self._write(tag):
                return
            if 0 <= timeout <= time.monotonic() - began:
                raise Timeout(self._url)
            time.sleep(LEASE_POLL_SECONDS)

    def _read(self) -> tuple[str | None, str | None]:
        """Its ETag, if it exists, and its owner. One that was copied from a folder has none."""
        with open_bucket(self._url) as files, suppress(FileNotFoundError):
            head = files.call_s3("head_object", **self._object)
            return head["ETag"], head["Metadata"].get("owner")
        return None, None

    def _write(self, tag: str | None) -> bool:
        condition = {"IfMatch": tag} if tag else {"IfNoneMatch": "*"}
        content = {"Body": secrets.token_bytes(16), "Metadata": {"owner": self._token}}
        with open_bucket(self._url) as files:
            try:
                files.call_s3("put_object", **self._object, **condition, **content)
            except OSError as error:
                code = getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")
                if code not in LOST_RACE_ERROR_CODES:
                    raise
                return False
        return True
