"""The registry backend for an S3 bucket. Versions are served from verified local copies."""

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

from filelock import Timeout

from nextpick.errors import BucketUnavailableError, InputError, NextpickError
from nextpick.registry.archive import EventArchive
from nextpick.registry.atomic_files import finish_swap
from nextpick.registry.backend import WAIT_FOREVER, RegistryBackend
from nextpick.registry.leases import S3Lease
from nextpick.registry.local import LocalBackend
from nextpick.registry.locks import VersionLock
from nextpick.registry.manifest import MANIFEST_FILE, Manifest, compute_checksums
from nextpick.registry.s3_downloads import fetch_folder, list_objects
from nextpick.registry.staged_files import is_staged, resolve_current_objects, staged_name
from nextpick.util.s3 import open_bucket, upload

REREAD_SECONDS = 1.0
"""How long `read_cached` trusts its copy before it asks the bucket again."""
UNAVAILABLE_RETRY_SECONDS = 5.0
REFRESH_RETRY_SECONDS = 10.0
UPLOAD_RETRY_SECONDS = (2, 5, 10, 20)
"""Seconds between the attempts to upload a folder, which may be hours of work."""
UNUSED_COPY_SECONDS = 600
"""A copy that is unlocked, and was not asked for in this time, is removed when another arrives."""

SEALED_FOLDER_PARENTS = ("versions", "catalogue")
COPIES_LOCK = "fetch.lock"
"""The local lock that is held while copies of sealed folders are opened or changed."""
DOWNLOAD_FOLDER = "fetching"

log = logging.getLogger("nextpick")


class S3Backend(RegistryBackend):
    """Keeps a registry in a bucket, and copies what this machine uses into the folder `cache`.

    A folder's manifest is written last and removed first, so a folder that has one is complete.
    """

    def __init__(self, url: str, cache: Path) -> None:
        self.url = url.rstrip("/")
        self.local_root = cache
        self._copies = LocalBackend(cache)
        self._download_folder = cache / DOWNLOAD_FOLDER
        self._held_leases: list[S3Lease] = []
        self._next_read_time = -math.inf
        self._next_refresh_time = math.inf
        self._outage_message = ""
        """Why the bucket could not be reached at the last attempt. It is empty if it could."""
        self._obsolete_copies: set[str] = set()
        """The copies to remove as soon as nobody has them locked."""
        self._unsaved_files: dict[str, bytes] = {}
        """What `read_cached` last read of the files for whose copies the disk had no room."""

    def list_folders(self, parent: str) -> list[str]:
        objects = list_objects(self.url, parent)
        return sorted(_top_folder(name) for name in objects if _is_manifest(name))

    def list_files(self, parent: str) -> list[str]:
        return sorted(list_objects(self.url, parent))

    def list_signatures(self, parent: str) -> dict[str, str]:
        prefix = f"{self.url}/{parent}/".removeprefix("s3://")
        with open_bucket(self.url) as files, suppress(FileNotFoundError):
            objects = files.find(f"{self.url}/{parent}", detail=True)
            return {path.removeprefix(prefix): info["ETag"] for path, info in objects.items()}
        return {}

    def read(self, name: str, short_timeouts: bool = False) -> bytes:
        with open_bucket(self.url, short_timeouts) as files:
            return bytes(files.cat_file(f"{self.url}/{name}"))

    def read_cached(self, name: str) -> bytes:
        """Read a file's local copy, after updating the copy if that is due.

        The copy lets a worker start, and keep serving, while the bucket is unreachable.
        """
        if time.monotonic() >= self._next_read_time:
            self._update_cached_file(name)
            self._resume_refresh()
        return self._unsaved_files.get(name) or self._copies.read(name)

    def refresh_local_copies(self) -> None:
        """Update or drop the local copies. `read_cached` later resumes whatever fails now."""
        self._next_refresh_time = time.monotonic() + REFRESH_RETRY_SECONDS
        if self._is_unreachable():
            return
        try:
            with self._copies.lock(COPIES_LOCK):
                self._copies.clean_up()
                for parent in SEALED_FOLDER_PARENTS:
                    for name in self._copies.list_folders(parent):
                        self._refresh_copy(f"{parent}/{name}")
                shutil.rmtree(self._download_folder, ignore_errors=True)
                self._drop_obsolete_copies()
            EventArchive(self).remove_pending()
        except (NextpickError, OSError) as error:
            log.warning("Cannot yet bring the copies in %s up to date: %s", self.local_root, error)
        else:
            self._next_refresh_time = math.inf

    def put(self, source: Path, name: str) -> None:
        """Upload a file or a folder. A folder's upload is retried, and it becomes a local copy."""
        for pause in (*UPLOAD_RETRY_SECONDS, None):
            try:
                self._upload(source, name)
                break
            except BucketUnavailableError as error:
                if pause is None or not source.is_dir():
                    raise
                log.warning("%s Trying again in %s s.", error, pause)
                time.sleep(pause)
        self._next_read_time = -math.inf
        if source.is_dir():
            with self._copies.lock(COPIES_LOCK):
                self._keep_as_copy(source, name)
        else:
            source.unlink()

    def replace(self, changes: Path, name: str) -> None:
        """Stage the changed files beside the old ones, then switch to them with the manifest."""
        url = f"{self.url}/{name}"
        manifest = Manifest.read(changes)
        changed_files = list(compute_checksums(changes))
        sources = [changes / file for file in changed_files]
        targets = [f"{url}/{staged_name(file, manifest)}" for file in changed_files]
        with open_bucket(self.url) as files:
            # This raises if the folder was pruned, so that it does not come back in part.
            files.info(f"{url}/{MANIFEST_FILE}")
            upload(files, sources, targets)
        self._check_leases()
        with open_bucket(self.url) as files:
            files.put_file(str(changes / MANIFEST_FILE), f"{url}/{MANIFEST_FILE}")
        with self._copies.lock(COPIES_LOCK):
            if (self.local_root / name).exists():
                self._copies.replace(changes, name)
        self._finish_replacing(name)

    def lock_folder(self, name: str) -> VersionLock:
        """Lock the folder's local copy, downloading it first if it is missing or damaged."""
        with self._copies.lock(COPIES_LOCK):
            with suppress(InputError):
                lock = self._copies.lock_folder(name)
                os.utime(lock.folder)  # This marks the copy as recently used.
                return lock
            if self._is_unreachable():
                raise BucketUnavailableError(self._outage_message)
            fetch_folder(self.url, name, self._download_folder)
            self._keep_as_copy(self._download_folder, name)
            return VersionLock(self.local_root / name, verified=True)

    def discard(self, name: str) -> bool:
        """Remove a folder from the bucket even if it is in use, because its users have copies."""
        self._check_leases()
        with open_bucket(self.url) as files, suppress(FileNotFoundError):
            files.rm_file(f"{self.url}/{name}/{MANIFEST_FILE}")
            files.rm(f"{self.url}/{name}", recursive=True)
        with self._copies.lock(COPIES_LOCK), suppress(FileNotFoundError):
            self._copies.discard(name)
        return True

    def clean_up(self, has_training_lock: bool = False) -> None:
        """Remove folders that have no manifest, and finish interrupted replacements.

        Without the training lock, folders from today and yesterday are left, because they may
        still be uploading. A folder's name begins with its date.
        """
        yesterday = f"{datetime.now(UTC) - timedelta(days=1):%Y%m%d}"
        for parent in SEALED_FOLDER_PARENTS:
            objects = list_objects(self.url, parent)
            sealed = {_top_folder(name) for name in objects if _is_manifest(name)}
            not_uploading = {
                _top_folder(name) for name in objects if has_training_lock or name < yesterday
            }
            with_staged_files = {_top_folder(name) for name in objects if is_staged(name)}
            for folder in not_uploading - sealed:
                self.discard(f"{parent}/{folder}")
            for folder in with_staged_files & sealed:
                # If the manifest is damaged, no object is known to be safe to delete.
                with suppress(InputError):
                    self._finish_replacing(f"{parent}/{folder}")

    @contextmanager
    def lock(self, name: str, timeout: float = WAIT_FOREVER) -> Iterator[None]:
        lease = S3Lease(f"{self.url}/{name}")
        with lease.acquire(timeout):
            self._held_leases.append(lease)
            try:
                yield
            finally:
                self._held_leases.remove(lease)

    def attach_to_duckdb(self, connection: Any) -> str:
        with open_bucket(self.url) as files:
            connection.register_filesystem(files)
        return glob.escape(self.url)

    # Writing to the bucket

    def _check_leases(self) -> None:
        """Raise if another process has taken over one of our locks. Call it before each write."""
        for lease in tuple(self._held_leases):
            lease.renew()

    def _upload(self, source: Path, name: str) -> None:
        """Upload a file, or a folder with its manifest last."""
        if not source.is_dir():
            self._upload_files([source], source, name)
            return
        manifest = source / MANIFEST_FILE
        contents = [path for path in source.rglob("*") if path.is_file() and path != manifest]
        if contents:
            self._upload_files(contents, source, name)
        self._upload_files([manifest], source, name)

    def _upload_files(self, paths: list[Path], source: Path, name: str) -> None:
        self._check_leases()
        targets = [f"{self.url}/{Path(name, path.relative_to(source))}" for path in paths]
        with open_bucket(self.url) as files:
            upload(files, paths, targets)

    def _finish_replacing(self, name: str) -> None:
        """Copy the staged files that the manifest names over the old ones, then delete them all."""
        url = f"{self.url}/{name}"
        objects = list_objects(self.url, name)
        manifest_text = self.read(f"{name}/{MANIFEST_FILE}")
        manifest = Manifest.parse(manifest_text, f"{url}/{MANIFEST_FILE}")
        current_objects = resolve_current_objects(manifest, objects)
        self._check_leases()
        with open_bucket(self.url) as files:
            for file, source in current_objects.items():
                if source != file:
                    files.cp_file(f"{url}/{source}", f"{url}/{file}")
            for staged in filter(is_staged, objects):
                files.rm_file(f"{url}/{staged}")

    # Keeping the local copies current

    def _is_unreachable(self) -> bool:
        """Say whether the last read failed, and it is too early to try again."""
        return bool(self._outage_message) and time.monotonic() < self._next_read_time

    def _update_cached_file(self, name: str) -> None:
        has_copy = (self.local_root / name).exists()
        try:
            content = self.read(name, short_timeouts=has_copy)
            self._save_cached_file(name, content)
        except BucketUnavailableError as error:
            if not has_copy:
                raise
            if not self._outage_message:
                log.warning("%s Until then, the local copy is used.", error)
            self._next_read_time = time.monotonic() + UNAVAILABLE_RETRY_SECONDS
            self._outage_message = str(error)
        else:
            self._next_read_time = time.monotonic() + REREAD_SECONDS
            self._outage_message = ""

    def _save_cached_file(self, name: str, content: bytes) -> None:
        copy = self.local_root / name
        try:
            if not copy.exists() or copy.read_bytes() != content:
                with self._copies.lock("note.lock"):
                    pending = self.local_root / "noted.pending"
                    pending.write_bytes(content)
                    self._copies.put(pending, name)
        except OSError:
            self._unsaved_files[name] = content
        else:
            self._unsaved_files.pop(name, None)

    def _resume_refresh(self) -> None:
        """Do what an earlier `refresh_local_copies` had to leave undone."""
        if time.monotonic() >= self._next_refresh_time and not self._outage_message:
            self.refresh_local_copies()
        if self._obsolete_copies:
            with suppress(Timeout, OSError), self._copies.lock(COPIES_LOCK, timeout=0):
                self._drop_obsolete_copies()

    def _refresh_copy(self, name: str) -> None:
        """Bring one copy up to date, or mark it obsolete if it is pruned or cannot be updated."""
        folder = self.local_root / name
        self._obsolete_copies.discard(name)
        try:
            manifest_text = self.read(f"{name}/{MANIFEST_FILE}", short_timeouts=True)
        except FileNotFoundError:
            self._obsolete_copies.add(name)
            return
        try:
            bucket_manifest = Manifest.parse(manifest_text, name)
        except InputError:
            return  # The bucket's folder is damaged, so the copy may be the only intact one.
        try:
            finish_swap(folder)
            local_manifest = Manifest.read(folder)
            if local_manifest != bucket_manifest:
                fetch_folder(self.url, name, self._download_folder, local_manifest)
                self._copies.replace(self._download_folder, name)
        except (InputError, FileNotFoundError):
            self._obsolete_copies.add(name)

    def _drop_obsolete_copies(self) -> None:
        for name in tuple(self._obsolete_copies):
            is_gone = not (self.local_root / name).exists()
            if is_gone or self._copies.discard(name):
                self._obsolete_copies.discard(name)

    def _keep_as_copy(self, folder: Path, name: str) -> None:
        """Make a local folder the copy of `name`, and remove copies that have long been unused."""
        target = self.local_root / name
        for copy in target.parent.glob("[0-9]*"):
            if copy.stat().st_mtime < time.time() - UNUSED_COPY_SECONDS:
                self._copies.discard(str(copy.relative_to(self.local_root)))
        shutil.rmtree(target, ignore_errors=True)
        self._copies.clean_up()
        self._copies.put(folder, name)


def _top_folder(object_name: str) -> str:
    return object_name.split("/")[0]


def _is_manifest(object_name: str) -> bool:
    """Say whether a name has the form `FOLDER/manifest.json`."""
    _, _, path_in_folder = object_name.partition("/")
    return path_in_folder == MANIFEST_FILE
