"""A registry in a bucket. Versions are served from verified copies on this machine."""

import glob
import logging
import math
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from nextpick.buckets import using_bucket
from nextpick.errors import BucketUnavailableError, InputError
from nextpick.versions.holds import Hold
from nextpick.versions.leases import Lease
from nextpick.versions.manifest import MANIFEST, Manifest, damaged
from nextpick.versions.places import Folder, Place

REREAD_SECONDS, AWAY_SECONDS = 1.0, 5.0
UPLOAD_PAUSES = (2, 5, 10, 20)
"""Seconds between the attempts to upload a folder, which may be hours of work."""
UNUSED_SECONDS = 600
"""A copy that nobody holds, and that nobody has asked for in this time, makes room for the next."""

log = logging.getLogger("nextpick")


class Bucket(Place):
    """A folder's manifest is written last and removed first, so one that has it is whole."""

    def __init__(self, url: str, cache: Path) -> None:
        self.url, self.local, self._copies = url.rstrip("/"), cache, Folder(cache)
        self._leases: list[Lease] = []
        self._next_read, self._trouble = -math.inf, ""

    def folders(self, parent: str) -> list[str]:
        return sorted(name.split("/")[0] for name in self._under(parent) if _seals(name))

    def files(self, parent: str) -> list[str]:
        return sorted(self._under(parent))

    def read(self, name: str, hurried: bool = False) -> bytes:
        with using_bucket(self.url, hurried) as files:
            return bytes(files.cat_file(f"{self.url}/{name}"))

    def read_lately(self, name: str) -> bytes:
        """The copy lets a worker start, and go on, while the bucket is away."""
        if time.monotonic() >= self._next_read:
            has_copy = (self.local / name).exists()
            try:
                self._note(name, self.read(name, hurried=has_copy))
                self._next_read, self._trouble = time.monotonic() + REREAD_SECONDS, ""
            except BucketUnavailableError as error:
                if not has_copy:
                    raise
                if not self._trouble:
                    log.warning("%s Until then, the local copy is used.", error)
                self._next_read, self._trouble = time.monotonic() + AWAY_SECONDS, str(error)
        return self._copies.read(name)

    def put(self, new: Path, name: str) -> None:
        for pause in (*UPLOAD_PAUSES, None):
            try:
                self._upload(new, name)
                break
            except BucketUnavailableError as error:
                if pause is None or not new.is_dir():
                    raise
                log.warning("%s Trying again in %s s.", error, pause)
                time.sleep(pause)
        self._next_read = -math.inf
        if new.is_dir():
            with self._copies.lock("fetch.lock"):
                self._keep(new, name)
        else:
            new.unlink()

    def hold(self, name: str) -> Hold:
        with self._copies.lock("fetch.lock"):
            with suppress(InputError):
                hold = self._copies.hold(name)
                os.utime(hold.folder)
                return hold
            if self._trouble and time.monotonic() < self._next_read:
                raise BucketUnavailableError(self._trouble)
            self._keep(self._fetch(name), name)
            return Hold(self.local / name)

    def discard(self, name: str) -> bool:
        """Whoever uses it has a copy."""
        self._check_leases()
        with using_bucket(self.url) as files, suppress(FileNotFoundError):
            files.rm_file(f"{self.url}/{name}/{MANIFEST}")
            files.rm(f"{self.url}/{name}", recursive=True)
        with self._copies.lock("fetch.lock"), suppress(FileNotFoundError):
            self._copies.discard(name)
        return True

    def sweep(self) -> None:
        """A version's name begins with its date, and a young one may still be on its way."""
        old = f"{datetime.now(UTC) - timedelta(days=1):%Y%m%d}"
        names = self._under("versions")
        whole = {name.split("/")[0] for name in names if _seals(name)}
        for name in {name.split("/")[0] for name in names if name < old} - whole:
            self.discard(f"versions/{name}")

    @contextmanager
    def lock(self, name: str, timeout: float = -1) -> Iterator[None]:
        with (lease := Lease(f"{self.url}/{name}")).held(timeout):
            self._leases.append(lease)
            try:
                yield
            finally:
                self._leases.remove(lease)

    def for_duckdb(self, connection: Any) -> str:
        with using_bucket(self.url) as files:
            connection.register_filesystem(files)
        return glob.escape(self.url)

    def _under(self, parent: str) -> list[str]:
        start = len(f"{self.url}/{parent}/".removeprefix("s3://"))
        with using_bucket(self.url) as files, suppress(FileNotFoundError):
            return [path[start:] for path in files.find(f"{self.url}/{parent}")]
        return []

    def _upload(self, new: Path, name: str) -> None:
        parts = [path for path in new.rglob("*") if path.is_file() and path != new / MANIFEST]
        last = new / MANIFEST if new.is_dir() else new
        for paths in filter(None, (parts, [last])):
            self._check_leases()
            targets = [f"{self.url}/{Path(name, path.relative_to(new))}" for path in paths]
            with using_bucket(self.url) as files:
                files.put(list(map(str, paths)), targets)

    def _check_leases(self) -> None:
        for lease in tuple(self._leases):
            lease.renew()

    def _note(self, name: str, content: bytes) -> None:
        with suppress(FileNotFoundError):
            if self._copies.read(name) == content:
                return
        with self._copies.lock("note.lock"):
            (pending := self.local / "noted.pending").write_bytes(content)
            self._copies.put(pending, name)

    def _fetch(self, name: str) -> Path:
        url, pending = f"{self.url}/{name}", self.local / "fetching"
        shutil.rmtree(pending, ignore_errors=True)
        parts = [part for part in self._under(name) if ".." not in part.split("/")]
        if MANIFEST not in parts:
            raise damaged(f"{url}/{MANIFEST}")
        try:
            with using_bucket(self.url) as files:
                files.get([f"{url}/{part}" for part in parts], [str(pending / p) for p in parts])
            Manifest.read(pending).verify(pending)
        except InputError as error:
            raise InputError(str(error).replace(str(pending), url)) from error
        return pending

    def _keep(self, folder: Path, name: str) -> None:
        for copy in (self.local / name).parent.glob("[0-9]*"):
            if copy.stat().st_mtime < time.time() - UNUSED_SECONDS:
                self._copies.discard(str(copy.relative_to(self.local)))
        shutil.rmtree(self.local / name, ignore_errors=True)
        self._copies.sweep()
        self._copies.put(folder, name)


def _seals(name: str) -> bool:
    return name.partition("/")[2] == MANIFEST
