"""A registry in an S3 bucket. Versions are served from verified copies on this machine."""

import glob
import logging
import math
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from filelock import Timeout

from nextpick.errors import BucketUnavailableError, InputError, NextpickError
from nextpick.registry.archive import EventArchive
from nextpick.registry.atomic_files import finish_swap
from nextpick.registry.backend import RegistryBackend
from nextpick.registry.leases import S3Lease
from nextpick.registry.local import LocalBackend
from nextpick.registry.locks import VersionLock
from nextpick.registry.manifest import (
    MANIFEST_FILE,
    DamagedFolderError,
    Manifest,
    compute_checksums,
    damaged_file_error,
)
from nextpick.util.s3 import open_bucket

STAGED_NAME_PATTERN = re.compile(r".+\.[0-9a-f]{64}")

REREAD_SECONDS, UNAVAILABLE_RETRY_SECONDS = 1.0, 5.0
UPLOAD_RETRY_SECONDS = (2, 5, 10, 20)
"""Seconds between the attempts to upload a folder, which may be hours of work."""
UNUSED_COPY_SECONDS = 600
"""A copy that nobody holds, and that nobody has asked for in this time, makes room for the next."""
REFRESH_RETRY_SECONDS = 10.0
FETCH_ATTEMPTS = 5
SEALED_FOLDER_PARENTS = ("versions", "catalogue")

log = logging.getLogger("nextpick")


def staged_name(file: str, manifest: Manifest) -> str:
    return f"{file}.{manifest.checksums[file]}"


def is_staged(name: str) -> bool:
    return STAGED_NAME_PATTERN.fullmatch(name) is not None


def resolve_current_objects(manifest: Manifest, objects: list[str]) -> dict[str, str]:
    """For each file among a folder's objects, the object that has the manifest's content."""
    current = {name: name for name in objects if not is_staged(name)}
    for file in manifest.checksums.keys() & current.keys():
        if staged_name(file, manifest) in objects:
            current[file] = staged_name(file, manifest)
    return current


class S3Backend(RegistryBackend):
    """A folder's manifest is written last and removed first, so one that has it is whole."""

    def __init__(self, url: str, cache: Path) -> None:
        self.url, self.local_root, self._copies = url.rstrip("/"), cache, LocalBackend(cache)
        self._leases: list[S3Lease] = []
        self._next_read, self._trouble = -math.inf, ""
        self._next_refresh = math.inf
        self._obsolete: set[str] = set()
        """The copies that go as soon as nobody holds them."""

    def list_folders(self, parent: str) -> list[str]:
        return sorted(name.split("/")[0] for name in self._under(parent) if _seals(name))

    def list_files(self, parent: str) -> list[str]:
        return sorted(self._under(parent))

    def read(self, name: str, hurried: bool = False) -> bytes:
        with open_bucket(self.url, hurried) as files:
            return bytes(files.cat_file(f"{self.url}/{name}"))

    def read_cached(self, name: str) -> bytes:
        """The copy lets a worker start, and go on, while the bucket is away."""
        if time.monotonic() >= self._next_read:
            has_copy = (self.local_root / name).exists()
            try:
                self._note(name, self.read(name, hurried=has_copy))
                self._next_read, self._trouble = time.monotonic() + REREAD_SECONDS, ""
            except BucketUnavailableError as error:
                if not has_copy:
                    raise
                if not self._trouble:
                    log.warning("%s Until then, the local copy is used.", error)
                self._next_read, self._trouble = (
                    time.monotonic() + UNAVAILABLE_RETRY_SECONDS,
                    str(error),
                )
            self._resume_refresh()
        return self._copies.read(name)

    def refresh_local_copies(self) -> None:
        """What cannot be done now, as when the bucket is away, is resumed by `read_lately`."""
        self._next_refresh = time.monotonic() + REFRESH_RETRY_SECONDS
        if self._is_away():
            return
        try:
            with self._copies.lock("fetch.lock"):
                self._copies.clean_up()
                for parent in SEALED_FOLDER_PARENTS:
                    for name in self._copies.list_folders(parent):
                        self._refresh_copy(f"{parent}/{name}")
                shutil.rmtree(self.local_root / "fetching", ignore_errors=True)
                self._drop_obsolete()
            EventArchive(self).remove_pending()
        except (NextpickError, OSError) as error:
            log.warning("Cannot yet bring the copies in %s up to date: %s", self.local_root, error)
        else:
            self._next_refresh = math.inf

    def put(self, new: Path, name: str) -> None:
        for pause in (*UPLOAD_RETRY_SECONDS, None):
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

    def replace(self, changes: Path, name: str) -> None:
        """Changed files wait beside the old ones, so writing the manifest switches all at once."""
        url = f"{self.url}/{name}"
        manifest = Manifest.read(changes)
        changed = list(compute_checksums(changes))
        targets = [f"{url}/{staged_name(file, manifest)}" for file in changed]
        with open_bucket(self.url) as files:
            files.info(f"{url}/{MANIFEST_FILE}")  # A pruned folder must not come back in part.
            files.put([str(changes / file) for file in changed], targets)
        self._check_leases()
        with open_bucket(self.url) as files:
            files.put_file(str(changes / MANIFEST_FILE), f"{url}/{MANIFEST_FILE}")
        with self._copies.lock("fetch.lock"):
            if (self.local_root / name).exists():
                self._copies.replace(changes, name)
        self._finish_replacing(name)

    def lock_folder(self, name: str) -> VersionLock:
        with self._copies.lock("fetch.lock"):
            with suppress(InputError):
                hold = self._copies.lock_folder(name)
                os.utime(hold.folder)
                return hold
            if self._is_away():
                raise BucketUnavailableError(self._trouble)
            self._keep(self._fetch(name), name)
            return VersionLock(self.local_root / name, verified=True)

    def discard(self, name: str) -> bool:
        """Whoever uses it has a copy."""
        self._check_leases()
        with open_bucket(self.url) as files, suppress(FileNotFoundError):
            files.rm_file(f"{self.url}/{name}/{MANIFEST_FILE}")
            files.rm(f"{self.url}/{name}", recursive=True)
        with self._copies.lock("fetch.lock"), suppress(FileNotFoundError):
            self._copies.discard(name)
        return True

    def clean_up(self, has_training_lock: bool = False) -> None:
        """A version's name begins with its date, and a young one may still be on its way."""
        old = f"{datetime.now(UTC) - timedelta(days=1):%Y%m%d}"
        for parent in SEALED_FOLDER_PARENTS:
            names = self._under(parent)
            whole = {name.split("/")[0] for name in names if _seals(name)}
            for name in {
                name.split("/")[0] for name in names if has_training_lock or name < old
            } - whole:
                self.discard(f"{parent}/{name}")
            for name in {name.split("/")[0] for name in names if is_staged(name)} & whole:
                with suppress(InputError):  # Without its manifest, no object is known to be spare.
                    self._finish_replacing(f"{parent}/{name}")

    @contextmanager
    def lock(self, name: str, timeout: float = -1) -> Iterator[None]:
        with (lease := S3Lease(f"{self.url}/{name}")).acquire(timeout):
            self._leases.append(lease)
            try:
                yield
            finally:
                self._leases.remove(lease)

    def attach_to_duckdb(self, connection: Any) -> str:
        with open_bucket(self.url) as files:
            connection.register_filesystem(files)
        return glob.escape(self.url)

    def _under(self, parent: str) -> list[str]:
        start = len(f"{self.url}/{parent}/".removeprefix("s3://"))
        with open_bucket(self.url) as files, suppress(FileNotFoundError):
            return [path[start:] for path in files.find(f"{self.url}/{parent}")]
        return []

    def _upload(self, new: Path, name: str) -> None:
        parts = [path for path in new.rglob("*") if path.is_file() and path != new / MANIFEST_FILE]
        last = new / MANIFEST_FILE if new.is_dir() else new
        for paths in filter(None, (parts, [last])):
            self._check_leases()
            targets = [f"{self.url}/{Path(name, path.relative_to(new))}" for path in paths]
            with open_bucket(self.url) as files:
                files.put(list(map(str, paths)), targets)

    def _manifest(self, name: str) -> Manifest:
        return Manifest.parse(
            self.read(f"{name}/{MANIFEST_FILE}"), f"{self.url}/{name}/{MANIFEST_FILE}"
        )

    def _finish_replacing(self, name: str) -> None:
        """Copy the staged files that the manifest names over the old ones, then delete them all."""
        url = f"{self.url}/{name}"
        objects = self._under(name)
        current = resolve_current_objects(self._manifest(name), objects)
        self._check_leases()
        with open_bucket(self.url) as files:
            for file, source in current.items():
                if source != file:
                    files.cp_file(f"{url}/{source}", f"{url}/{file}")
            for staged in filter(is_staged, objects):
                files.rm_file(f"{url}/{staged}")

    def _is_away(self) -> bool:
        return bool(self._trouble) and time.monotonic() < self._next_read

    def _resume_refresh(self) -> None:
        if time.monotonic() >= self._next_refresh and not self._trouble:
            self.refresh_local_copies()
        if self._obsolete:
            with suppress(Timeout, OSError), self._copies.lock("fetch.lock", timeout=0):
                self._drop_obsolete()

    def _refresh_copy(self, name: str) -> None:
        folder = self.local_root / name
        self._obsolete.discard(name)
        try:
            text = self.read(f"{name}/{MANIFEST_FILE}", hurried=True)
        except FileNotFoundError:
            self._obsolete.add(name)
            return
        try:
            manifest = Manifest.parse(text, name)
        except InputError:
            return  # The copy may be the only sound one.
        try:
            finish_swap(folder)
            copied = Manifest.read(folder)
            if copied != manifest:
                self._copies.replace(self._fetch(name, copied), name)
        except (InputError, FileNotFoundError):
            self._obsolete.add(name)

    def _drop_obsolete(self) -> None:
        for name in tuple(self._obsolete):
            if not (self.local_root / name).exists() or self._copies.discard(name):
                self._obsolete.discard(name)

    def _check_leases(self) -> None:
        for lease in tuple(self._leases):
            lease.renew()

    def _note(self, name: str, content: bytes) -> None:
        with suppress(FileNotFoundError):
            if self._copies.read(name) == content:
                return
        with self._copies.lock("note.lock"):
            (pending := self.local_root / "noted.pending").write_bytes(content)
            self._copies.put(pending, name)

    def _fetch(self, name: str, copied: Manifest | None = None) -> Path:
        """Download a folder, or only the files that differ from a copy's, and verify them.

        It starts again if the folder was being replaced meanwhile.
        """
        url, pending = f"{self.url}/{name}", self.local_root / "fetching"
        seen = self._look_at(name)
        for _ in range(FETCH_ATTEMPTS):
            shutil.rmtree(pending, ignore_errors=True)
            try:
                self._download(name, *seen, copied, pending)
            except (DamagedFolderError, FileNotFoundError) as error:
                shutil.rmtree(pending, ignore_errors=True)
                before, seen = seen, self._look_at(name)
                if seen == before:
                    raise DamagedFolderError(str(error).replace(str(pending), url)) from error
            else:
                return pending
        raise BucketUnavailableError(f"{url} keeps changing. Try again.")

    def _look_at(self, name: str) -> tuple[bytes, list[str]]:
        """A folder's manifest, and after it the folder's other objects."""
        try:
            text = self.read(f"{name}/{MANIFEST_FILE}")
        except FileNotFoundError as error:
            raise damaged_file_error(f"{self.url}/{name}/{MANIFEST_FILE}") from error
        objects = [part for part in self._under(name) if ".." not in part.split("/")]
        return text, sorted(set(objects) - {MANIFEST_FILE})

    def _download(
        self, name: str, text: bytes, objects: list[str], copied: Manifest | None, pending: Path
    ) -> None:
        url = f"{self.url}/{name}"
        manifest = Manifest.parse(text, f"{url}/{MANIFEST_FILE}")
        wanted = resolve_current_objects(manifest, objects)
        if copied is not None:
            changed = dict(manifest.checksums.items() - copied.checksums.items())
            wanted = {file: source for file, source in wanted.items() if file in changed}
            manifest = manifest.model_copy(update={"checksums": changed})
        pending.mkdir(parents=True)
        (pending / MANIFEST_FILE).write_bytes(text)
        if wanted:
            sources = [f"{url}/{source}" for source in wanted.values()]
            with open_bucket(self.url) as files:
                files.get(sources, [str(pending / file) for file in wanted])
        manifest.verify(pending)

    def _keep(self, folder: Path, name: str) -> None:
        for copy in (self.local_root / name).parent.glob("[0-9]*"):
            if copy.stat().st_mtime < time.time() - UNUSED_COPY_SECONDS:
                self._copies.discard(str(copy.relative_to(self.local_root)))
        shutil.rmtree(self.local_root / name, ignore_errors=True)
        self._copies.clean_up()
        self._copies.put(folder, name)


def _seals(name: str) -> bool:
    return name.partition("/")[2] == MANIFEST_FILE
