"""Replacing the versions and catalogues that hold erased users' data with copies that do not."""

import hashlib
import io
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import numpy as np

from nextpick.data.dataset import SNAPSHOT_METADATA_FILE, ItemSnapshot
from nextpick.errors import InputError, NextpickError
from nextpick.registry.layout import VersionLayout, Watermark
from nextpick.registry.local import POINTER_LOCK
from nextpick.registry.locks import VersionLock
from nextpick.registry.manifest import (
    MANIFEST_FILE,
    DamagedFolderError,
    Manifest,
    compute_checksums,
)
from nextpick.registry.registry import Registry
from nextpick.stages.scrubbed_files import (
    LiveUsersReader,
    drop_placeholders,
    write_without_items,
    write_without_users,
)
from nextpick.stages.workspace import open_workspace
from nextpick.users.identity import IdentityLog
from nextpick.util.console import note, warn

ANNOUNCED_SCRUB_FILE = "scrubbed.json"
"""Holds the position of the last erasure that workers were told of after a scrub."""

RELATIVE_LAYOUT = VersionLayout(Path())
USER_HASHES_FILE = (RELATIVE_LAYOUT.users / "ids" / "hashes.npy").as_posix()


def find_users_erased_since(identity_log: IdentityLog, position: int) -> set[int]:
    """The users whose data as of a position is erased, under their own ID or after a merge."""
    erased = {erasure[1] for erasure in identity_log.erasures_after(position)}
    merged = {giver for user in erased for giver in identity_log.merged_hashes(user)}
    return {user for user in merged if identity_log.resolve_user(user, position)[0] is None}


class Scrubber:
    """Takes erased users out of a registry. The caller holds the training lock.

    It goes by what each folder holds, so a run also finishes whatever an earlier one left undone.
    """

    def __init__(
        self, registry: Registry, identity_log: IdentityLog, live_users: LiveUsersReader
    ) -> None:
        self._registry = registry
        self._place = registry.backend
        self._ledger = identity_log
        self._live_users = cache(live_users)
        self._replaced = 0

    def run(self) -> None:
        erasures = self._ledger.erasures_after(0)
        if not erasures:
            return
        self._place.refresh_local_copies()
        try:
            for name in reversed(self._registry.version_names()):
                with self._handling_faults(f"versions/{name}"):
                    self._scrub_version(name)
            in_versions = set[str]()
            for name in self._registry.version_names():
                with suppress(FileNotFoundError, ValueError):
                    in_versions |= self._unconfirmed(
                        f"versions/{name}/{RELATIVE_LAYOUT.item_snapshot}"
                    )
            for name in self._place.list_folders("catalogue"):
                with self._handling_faults(f"catalogue/{name}"):
                    self._scrub_catalogue(f"catalogue/{name}", in_versions)
        finally:
            self._announce(erasures[-1][0])
        if self._replaced:
            note(f"Removed erased users from {self._replaced:,} versions and catalogues")

    def _scrub_version(self, name: str) -> None:
        erased = find_users_erased_since(self._ledger, self._registry.watermark(name).position)
        if not erased or self._surely_lacks(name, erased):
            return

        def write(old: Path, new: Path) -> None:
            # The origin above was not verified, and a wrong one would take a new history too.
            users = find_users_erased_since(
                self._ledger, Watermark.load(VersionLayout(old).watermark).position
            )
            write_without_users(VersionLayout(old), VersionLayout(new), users, self._live_users)

        self._replace(f"versions/{name}", write)

    def _surely_lacks(self, name: str, users: set[int]) -> bool:
        """Check the hashes of a version's users alone, which spares reading all its files."""
        checksum = self._registry.manifest(name).checksums.get(USER_HASHES_FILE)
        try:
            content = self._place.read(f"versions/{name}/{USER_HASHES_FILE}")
        except FileNotFoundError:
            return False
        if hashlib.sha256(content).hexdigest() != checksum:
            return False
        hashes = np.load(io.BytesIO(content), allow_pickle=False)
        return not np.isin(np.fromiter(users, np.int64), hashes).any()

    def _scrub_catalogue(self, folder: str, in_versions: set[str]) -> None:
        """A catalogue has no events, so the versions say which unconfirmed items are anyone's."""
        try:
            unconfirmed = self._unconfirmed(folder)
        except (FileNotFoundError, ValueError) as error:
            raise DamagedFolderError(
                f"Its {SNAPSHOT_METADATA_FILE} is missing or damaged."
            ) from error
        orphaned = drop_placeholders(unconfirmed - in_versions)

        def write(old: Path, new: Path) -> None:
            write_without_items(ItemSnapshot.load(old), new, orphaned)

        if orphaned:
            self._replace(folder, write)

    def _unconfirmed(self, item_snapshot: str) -> set[str]:
        return set(
            json.loads(self._place.read(f"{item_snapshot}/{SNAPSHOT_METADATA_FILE}")).get(
                "unconfirmed", ()
            )
        )

    def _replace(self, folder: str, write: Callable[[Path, Path], None]) -> None:
        hold = self._place.lock_folder(folder)
        manifest = self._manifest_of(folder, hold)
        with open_workspace(self._registry.drafts) as workspace:
            changes = workspace.draft.root
            write(hold.folder, changes)
            if not _seal_changes(changes, manifest):
                return
            # If this run dies after the swap, the next one finds that nothing was announced.
            self._record_announced(0)
            with self._place.lock(POINTER_LOCK):
                self._place.replace(changes, folder)
        self._replaced += 1

    def _manifest_of(self, folder: str, hold: VersionLock) -> Manifest:
        path = f"{folder}/{MANIFEST_FILE}"
        manifest = Manifest.parse(self._place.read(path), f"{self._place.url}/{path}")
        if manifest != Manifest.read(hold.folder):
            raise NextpickError("This machine's copy of it is out of date.")
        return manifest

    @contextmanager
    def _handling_faults(self, folder: str) -> Iterator[None]:
        """Keep one folder's fault from holding up the others."""
        try:
            try:
                yield
            except DamagedFolderError as error:
                if not self._delete_damaged(folder, error):
                    raise
        except (NextpickError, OSError, ValueError, LookupError) as error:
            warn(
                f"{self._place.url}/{folder} may still hold erased users' data, "
                f"and the next run will try again: {error}"
            )

    def _delete_damaged(self, folder: str, error: DamagedFolderError) -> bool:
        """Delete a folder that cannot be scrubbed, unless it is live or in use."""
        cause = error.__cause__
        if isinstance(cause, OSError) and not isinstance(cause, FileNotFoundError):
            raise InputError(str(cause)) from error  # It is unreadable, but may well be sound.
        with self._place.lock(POINTER_LOCK):
            state = self._registry.pointer(fresh=True)
            if folder in (f"versions/{state.live}", f"catalogue/{state.catalogue}"):
                return False
            self._record_announced(0)
            if not self._place.discard(folder):
                return False
        warn(
            f"Deleted {self._place.url}/{folder}, which was damaged and may have held erased users."
        )
        return True

    def _announce(self, position: int) -> None:
        """Make workers reload after any new erasure: they may have copies of pruned versions."""
        with suppress(FileNotFoundError, ValueError):
            if json.loads(self._place.read(ANNOUNCED_SCRUB_FILE)) == {"position": position}:
                return
        if self._registry.pointer(fresh=True).live:
            self._registry.announce_scrub()
        self._record_announced(position)

    def _record_announced(self, position: int) -> None:
        pending = self._place.local_root / "scrubbed.pending"
        pending.parent.mkdir(parents=True, exist_ok=True)
        pending.write_text(json.dumps({"position": position}))
        self._place.put(pending, ANNOUNCED_SCRUB_FILE)


def _seal_changes(changes: Path, manifest: Manifest) -> bool:
    """Drop the files that came out as they were, and add a manifest if any are left."""
    checksums = dict(manifest.checksums)
    for name, checksum in compute_checksums(changes).items():
        if checksums.get(name) == checksum:
            (changes / name).unlink()
        checksums[name] = checksum
    if checksums == manifest.checksums:
        return False
    manifest.model_copy(update={"checksums": checksums}).write(changes)
    return True
