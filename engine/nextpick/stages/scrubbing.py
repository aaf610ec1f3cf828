"""Scrubbing: replaces versions and catalogues that hold erased users or expired events."""

import hashlib
import io
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import numpy as np

from nextpick.data.dataset import SNAPSHOT_METADATA_FILE, ItemSnapshot
from nextpick.data.events import NO_TIME
from nextpick.data.ids import IdMap, stable_hash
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
from nextpick.users.identity import IdentityLog, find_guests_by_visitor, lost_id_stand_in
from nextpick.util.console import note, warn

ANNOUNCED_SCRUB_FILE = "scrubbed.json"
"""Holds the feed position of the last erasure that workers were told of after a scrub."""
NOTHING_ANNOUNCED = 0
"""The position that is recorded before a folder changes, until workers have been told."""

RELATIVE_LAYOUT = VersionLayout(Path())
"""Gives the paths of a version's files relative to the version's folder."""
USER_HASHES_FILE = (RELATIVE_LAYOUT.users / "ids" / "hashes.npy").as_posix()
EARLIER_USER_HASHES_FILE = (RELATIVE_LAYOUT.earlier_events / "users" / "hashes.npy").as_posix()


class Scrubber:
    """Removes erased users, and live events before `expiry_time`, from versions and catalogues.

    The caller holds the training lock. The scrubber goes by what each folder holds, so a run also
    finishes whatever an earlier one left undone. A `folder` here is a path within the registry,
    such as "versions/NAME".
    """

    def __init__(
        self,
        registry: Registry,
        identity_log: IdentityLog,
        live_users: LiveUsersReader,
        expiry_time: int = NO_TIME,
    ) -> None:
        self._registry = registry
        self._backend = registry.backend
        self._identity_log = identity_log
        self._live_users = cache(live_users)
        self._expiry_time = expiry_time
        self._replaced_count = 0
        self._has_failed = False

    def run(self) -> bool:
        """Scrub every version and catalogue, tell the workers to reload, and say if all worked."""
        erasure_position = self._identity_log.last_erasure_position()
        if not erasure_position and self._expiry_time == NO_TIME:
            return True
        self._backend.refresh_local_copies()
        try:
            for name in reversed(self._registry.version_names()):
                with self._isolating_errors(f"versions/{name}"):
                    self._scrub_version(name)
            items_in_versions = self._unconfirmed_items_in_versions()
            for name in self._backend.list_folders("catalogue"):
                with self._isolating_errors(f"catalogue/{name}"):
                    self._scrub_catalogue(f"catalogue/{name}", items_in_versions)
        finally:
            self._announce(erasure_position)
        if self._replaced_count:
            what = "erased users" if self._expiry_time == NO_TIME else "erased and expired data"
            note(f"Removed {what} from {self._replaced_count:,} versions and catalogues")
        return not self._has_failed

    def _scrub_version(self, name: str) -> None:
        stated = self._registry.watermark(name)
        erased_users = find_users_erased_since(self._identity_log, stated.position)
        may_have_expired = self._expiry_time != NO_TIME
        if not erased_users and not may_have_expired:
            return
        # An erased visitor's guest has another hash, which only the version's IDs can give.
        has_visitor_guests = self._registry.manifest(name).metadata.has_visitor_guests
        must_open = has_visitor_guests or may_have_expired
        if not must_open and self._certainly_lacks_users(name, erased_users):
            return

        def write_changes(old_folder: Path, new_folder: Path) -> None:
            # The watermark above was not verified, so it is read again. A wrong one would also
            # remove a history that began after the erasure.
            old = VersionLayout(old_folder)
            watermark = Watermark.load(old.watermark)
            users = find_users_erased_since(self._identity_log, watermark.position)
            if has_visitor_guests and watermark.stand_in is not None:
                users |= _find_guests_of(users, IdMap.load(old.users / "ids"), watermark.stand_in)
            new = VersionLayout(new_folder)
            write_without_users(old, new, users, self._live_users, self._expiry_time)

        self._replace_folder(f"versions/{name}", write_changes)

    def _certainly_lacks_users(self, name: str, user_hashes: set[int]) -> bool:
        """Say whether a version has none of these users, or False if that cannot be verified.

        Only the version's files of user hashes are read, which spares reading all its files.
        """
        checksums = self._registry.manifest(name).checksums
        for file in {USER_HASHES_FILE} | ({EARLIER_USER_HASHES_FILE} & checksums.keys()):
            try:
                content = self._backend.read(f"versions/{name}/{file}")
            except FileNotFoundError:
                return False
            if hashlib.sha256(content).hexdigest() != checksums.get(file):
                return False
            version_hashes = np.load(io.BytesIO(content), allow_pickle=False)
            if np.isin(np.fromiter(user_hashes, np.int64), version_hashes).any():
                return False
        return True

    def _scrub_catalogue(self, folder: str, items_in_versions: set[str]) -> None:
        """Replace the IDs of a catalogue's unconfirmed items that no version has any more.

        A catalogue has no events, so only the versions can say which of them some user still has.
        """
        try:
            unconfirmed_items = self._read_unconfirmed_items(folder)
        except (FileNotFoundError, ValueError) as error:
            raise DamagedFolderError(
                f"Its {SNAPSHOT_METADATA_FILE} is missing or damaged."
            ) from error
        orphaned_items = drop_placeholders(unconfirmed_items - items_in_versions)
        if not orphaned_items:
            return

        def write_changes(old_folder: Path, new_folder: Path) -> None:
            write_without_items(ItemSnapshot.load(old_folder), new_folder, orphaned_items)

        self._replace_folder(folder, write_changes)

    def _unconfirmed_items_in_versions(self) -> set[str]:
        items = set[str]()
        for name in self._registry.version_names():
            snapshot_folder = f"versions/{name}/{RELATIVE_LAYOUT.item_snapshot}"
            with suppress(FileNotFoundError, ValueError):
                items |= self._read_unconfirmed_items(snapshot_folder)
        return items

    def _read_unconfirmed_items(self, snapshot_folder: str) -> set[str]:
        metadata = json.loads(self._backend.read(f"{snapshot_folder}/{SNAPSHOT_METADATA_FILE}"))
        return set(metadata.get("unconfirmed", ()))

    def _replace_folder(self, folder: str, write_changes: Callable[[Path, Path], None]) -> None:
        """Swap a published folder for a copy with some files changed.

        `write_changes` is given the verified old folder, and a new one for the changed files.
        """
        lock = self._backend.lock_folder(folder)
        manifest = self._read_current_manifest(folder, lock)
        with open_workspace(self._registry.drafts) as workspace:
            changes = workspace.draft.root
            write_changes(lock.folder, changes)
            has_changes = _finalise_changes(changes, manifest)
            if not has_changes:
                return
            # If this run dies after the swap, the next one finds that nothing was announced.
            self._record_announced(NOTHING_ANNOUNCED)
            with self._backend.lock(POINTER_LOCK):
                self._backend.replace(changes, folder)
        self._replaced_count += 1

    def _read_current_manifest(self, folder: str, lock: VersionLock) -> Manifest:
        """Read a folder's manifest from the registry, and check that the local copy matches it."""
        path = f"{folder}/{MANIFEST_FILE}"
        manifest = Manifest.parse(self._backend.read(path), f"{self._backend.url}/{path}")
        if manifest != Manifest.read(lock.folder):
            raise NextpickError("This machine's copy of it is out of date.")
        return manifest

    @contextmanager
    def _isolating_errors(self, folder: str) -> Iterator[None]:
        """Keep an error in one folder from stopping the rest: delete it if damaged, or warn."""
        try:
            try:
                yield
            except DamagedFolderError as error:
                if not self._delete_damaged(folder, error):
                    raise
        except (NextpickError, OSError, ValueError, LookupError) as error:
            self._has_failed = True
            warn(
                f"{self._backend.url}/{folder} may still hold erased users' data, "
                f"and the next run will try again: {error}"
            )

    def _delete_damaged(self, folder: str, error: DamagedFolderError) -> bool:
        """Delete a folder that cannot be scrubbed, or return False if it is live or in use."""
        cause = error.__cause__
        if isinstance(cause, OSError) and not isinstance(cause, FileNotFoundError):
            raise InputError(str(cause)) from error  # It is unreadable, but may well be intact.
        with self._backend.lock(POINTER_LOCK):
            pointer = self._registry.pointer(fresh=True)
            if folder in (f"versions/{pointer.live}", f"catalogue/{pointer.catalogue}"):
                return False
            self._record_announced(NOTHING_ANNOUNCED)
            if not self._backend.discard(folder):
                return False
        url = f"{self._backend.url}/{folder}"
        warn(f"Deleted {url}, which was damaged and may have held erased users.")
        return True

    def _announce(self, position: int) -> None:
        """Make workers reload, unless they were already told of the erasure at this position.

        They must reload even if no folder changed, as they may have copies of pruned versions.
        """
        expiry = {} if self._expiry_time == NO_TIME else {"expiry_time": self._expiry_time}
        with suppress(FileNotFoundError, ValueError):
            announced = json.loads(self._backend.read(ANNOUNCED_SCRUB_FILE))
            if announced == {"position": position, **expiry}:
                return
        if self._registry.pointer(fresh=True).live:
            self._registry.announce_scrub()
        self._record_announced(position, **expiry)

    def _record_announced(self, position: int, **expiry: int) -> None:
        pending = self._backend.local_root / "scrubbed.pending"
        pending.parent.mkdir(parents=True, exist_ok=True)
        pending.write_text(json.dumps({"position": position, **expiry}))
        self._backend.put(pending, ANNOUNCED_SCRUB_FILE)


def find_users_erased_since(identity_log: IdentityLog, position: int) -> set[int]:
    """Return the hashes of the users whose data, as of a feed position, has since been erased.

    That includes the users who were merged into someone who was erased later, and the stand-ins
    under which a version's earlier events may have them.
    """
    erased_users = {erasure.user_hash for erasure in identity_log.erasures_after(position)}
    affected_users = set[int]()
    for user in erased_users:
        affected_users.update(identity_log.merged_hashes(user))

    without_owner = set()
    for user in affected_users:
        current_owner, _ = identity_log.resolve_user(user, position)
        if current_owner is None:
            without_owner.add(user)
    return without_owner | {stable_hash(lost_id_stand_in(user)) for user in without_owner}


def _find_guests_of(visitors: set[int], user_ids: IdMap, guest_prefix: str) -> set[int]:
    """Return the hashes of the guests who are named after these visitors, given by their hashes."""
    guests = find_guests_by_visitor(user_ids, guest_prefix)
    rows = [guests[visitor] for visitor in visitors if visitor in guests]
    return set(user_ids.hashes()[rows].tolist())


def _finalise_changes(changes: Path, manifest: Manifest) -> bool:
    """Drop the files that came out unchanged. If any are left, add a manifest and return True."""
    checksums = dict(manifest.checksums)
    for name, checksum in compute_checksums(changes).items():
        if checksums.get(name) == checksum:
            (changes / name).unlink()
        checksums[name] = checksum
    if checksums == manifest.checksums:
        return False
    manifest.model_copy(update={"checksums": checksums}).write(changes)
    return True
