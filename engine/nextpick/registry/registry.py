"""The model registry: the published versions, the catalogue beside them, and the pointer to both.

A registry is a folder or a bucket with this content:

    live.json         the pointer, which names the live version and the catalogue
    versions/NAME/    each published version
    catalogue/NAME/   the items as files gave them, kept apart so that a rollback leaves them
    text-models/      the text models that versions were trained with, each under its checksum
    archive/          the live events that training has absorbed
    feed.json.gz      a copy of the store's edits, merges and erasures, whose older part is in feed/

Names sort in the order of publication, so comparing two names says which is newer.
"""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

from filelock import Timeout

from nextpick.config.settings import Settings
from nextpick.data.dataset import ItemSnapshot
from nextpick.errors import InputError
from nextpick.registry.catalogues import CataloguePublisher
from nextpick.registry.factory import open_backend
from nextpick.registry.feed_snapshot import FeedSnapshot
from nextpick.registry.layout import VersionLayout, Watermark
from nextpick.registry.locks import VersionLock
from nextpick.registry.manifest import (
    MANIFEST_FILE,
    Manifest,
    damaged_file_error,
)
from nextpick.registry.metadata import RunMetadata
from nextpick.registry.pointer import Pointer, read_pointer
from nextpick.registry.publishing import locked_pointer, next_name, seal_and_put, update_pointer
from nextpick.registry.restoring import (
    CatalogueRestoration,
    find_catalogue_for_rollback,
)
from nextpick.util.console import note

TRAINING_LOCK = "train.lock"
VERSION_NAME_PATTERN = re.compile(r"[0-9][\w-]*")
MAX_EARLIER_VERSIONS = 100
REFUSED_VERSION_RETENTION = timedelta(days=35)
"""How long pruning keeps the version that the gate refused last, for the next run to compare."""


class Registry:
    """Publishes, promotes, rolls back and prunes model versions.

    A version appears by one atomic write and goes live by another, so a crash leaves neither step
    half done.
    """

    def __init__(self, url: str, home: Path = Path()) -> None:
        self.backend = open_backend(url, home)
        self.url = self.backend.url
        self.drafts = self.backend.local_root / "drafts"
        """Where versions are built: on the same file system, so that publishing is a rename."""

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        return cls(settings.registry_url, settings.home)

    @property
    def catalogues(self) -> CataloguePublisher:
        """The operations that change the catalogue and leave the live version."""
        return CataloguePublisher(self)

    def version_names(self) -> list[str]:
        """Return the names of the published versions, oldest first."""
        return self.backend.list_folders("versions")

    def pointer(self, fresh: bool = False) -> Pointer:
        """Read the pointer. Unless `fresh`, a bucket's may be a second old, or the last known."""
        return read_pointer(self.backend, fresh)

    def live_version(self) -> str | None:
        return self.pointer().live

    def require_live_version(self) -> str:
        """Return the live version's name, or raise InputError that says how to get one."""
        live = self.live_version()
        if live:
            return live
        names = self.version_names()
        if names:
            hint = f"Run `nextpick models promote {names[-1]}`"
        else:
            hint = "Run `nextpick train EVENTS` first"
        raise InputError(f"There is no live model in {self.url}. {hint}, or check --home.")

    def manifest(self, name: str) -> Manifest:
        """Read a version's manifest, without fetching or verifying its other files."""
        with self._version_folder(name) as folder:
            file = f"{folder}/{MANIFEST_FILE}"
            file_url = f"{self.url}/{file}"
            try:
                return Manifest.parse(self.backend.read(file), file_url)
            except OSError as error:
                raise damaged_file_error(file_url) from error

    def lock_version(self, name: str) -> VersionLock:
        """Verify a version's files, and keep them on this machine while the result lives."""
        with self._version_folder(name) as folder:
            return self.backend.lock_folder(folder)

    def verified_folder(self, name: str) -> Path:
        """Verify a version's files and return their local folder, which is not kept locked."""
        return self.lock_version(name).folder

    def watermark(self, name: str) -> Watermark:
        """Read a version's watermark.

        An unreadable one counts as empty, so that no event is trimmed from the store because of it.
        """
        try:
            file = VersionLayout(Path("versions", name)).watermark
            return Watermark.model_validate_json(self.backend.read(str(file)))
        except (OSError, ValueError):
            return Watermark()

    def load_live_feed(self) -> FeedSnapshot:
        """Load the live version's snapshot of the feed. It is empty if there is no usable one."""
        live = self.live_version()
        if live is not None and self.watermark(live).position:
            with suppress(InputError):
                return FeedSnapshot.load(VersionLayout(self.verified_folder(live)).feed)
        return FeedSnapshot()

    def load_catalogue(self, name: str | None = None) -> ItemSnapshot:
        """Load the current catalogue, or a named one, as files gave it and without live edits.

        If there is no readable catalogue of that name, the items of the version of that name are
        used. The current catalogue is empty before any version has been live.
        """
        name = name or self.pointer().catalogue
        if name is None:
            return ItemSnapshot.empty()
        try:
            return self.backend.lock_folder(f"catalogue/{name}").read(ItemSnapshot.load)
        except InputError:
            if name not in self.version_names():
                raise
        return self.lock_version(name).read(_load_version_items)

    def load_version_items(self, name: str) -> ItemSnapshot:
        """Load the items of a version that is still in the registry."""
        return _load_version_items(self._published_folder(name))

    def publish(self, draft: Path, metadata: RunMetadata) -> Manifest:
        """Move a finished draft into the registry as a new version, without making it live."""
        return seal_and_put(self.backend, draft, "versions", next_name(self.backend), metadata)

    def promote(
        self, name: str, replacing: str | None = None, catalogue: str | None = None
    ) -> bool:
        """Make a version live, and say whether that was done.

        With `replacing`, do so only if that version is still live. With `catalogue`, do so only if
        that is still the catalogue. A version newer than the catalogue also replaces the catalogue.
        """
        self.manifest(name)  # An unknown name fails here, before any wait for the lock.
        with locked_pointer(self.backend) as pointer:
            if replacing is not None and replacing != pointer.live:
                return False
            if catalogue is not None and catalogue != pointer.catalogue:
                return False
            folder = self._published_folder(name)
            once_live = (*pointer.earlier, pointer.live)
            earlier = [version for version in once_live if version and version != name]
            changes = {"live": name, "earlier": tuple(earlier[-MAX_EARLIER_VERSIONS:])}
            if name > (pointer.catalogue or ""):
                self.catalogues.replace(pointer, _load_version_items(folder), name, changes)
            else:
                update_pointer(self.backend, pointer, **changes)
        return True

    def rollback(
        self,
        leaving: str | None = None,
        on_restore: Callable[[CatalogueRestoration], None] | None = None,
    ) -> str:
        """Go back to the version that was live before this one, and return its name.

        The catalogue stays, unless an items file has lost columns or most of its rows since. Then
        the earlier one comes back, and `on_restore` is called. With `leaving`, do all this only
        if that version is still live.
        """
        self.require_live_version()
        with locked_pointer(self.backend) as pointer:
            if leaving is not None and leaving != pointer.live:
                raise InputError(f"The live version is {pointer.live}, not {leaving}.")
            kept = self.version_names()
            earlier = [name for name in pointer.earlier if name in kept]
            if not earlier:
                raise InputError(
                    f"No kept version was live before {pointer.live}. "
                    "Choose one from `nextpick models list` for `nextpick models promote`. "
                    "To undo a bad items file, run `nextpick models restore-catalogue`."
                )
            target = earlier.pop()
            self._published_folder(target)  # It raises if the version is damaged.
            changes = {"live": target, "earlier": tuple(earlier)}
            restoration = find_catalogue_for_rollback(self, pointer, target)
            if restoration is None:
                update_pointer(self.backend, pointer, **changes)
            else:
                self.catalogues.apply_restoration(pointer, restoration, changes)
        if restoration is not None and on_restore is not None:
            on_restore(restoration)
        return target

    def last_refused_manifest(self) -> Manifest | None:
        """Return the manifest of the version that the gate refused last, unless it is superseded.

        A later run that read event files supersedes any refusal. A later run without event files
        supersedes only the refusal of another such run. `nextpick index` supersedes none.
        """
        pointer = self.pointer()
        once_live = (pointer.live, *pointer.earlier)
        trained_since = False
        for name in reversed(self.version_names()):
            try:
                manifest = self.manifest(name)
            except InputError:
                continue
            if manifest.metadata.reindexed_from is not None:
                continue
            from_files = manifest.metadata.from_files
            if manifest.is_refused and name not in once_live:
                is_superseded = trained_since and not from_files
                return None if is_superseded else manifest
            if from_files:
                return None
            trained_since = True
        return None

    def prune(self, keep: int, protected: Collection[str] = ()) -> list[str]:
        """Remove old versions, and return their names.

        It keeps the newest `keep` versions, the live one, the `protected` ones and any in use. It
        also keeps the newest `keep` that the gate did not refuse, or a week of refusals would
        leave nothing to roll back to.
        """
        if not self.version_names():
            return []
        with locked_pointer(self.backend) as pointer:
            self.backend.clean_up()
            names = self.version_names()
            accepted = [name for name in names if not self._was_refused(name)]
            kept = {*names[-keep:], *accepted[-keep:], pointer.live, *protected}
            refused = self.last_refused_manifest()
            if refused is not None:
                age = datetime.now(UTC) - refused.created
                if age < REFUSED_VERSION_RETENTION:
                    kept.add(refused.version)
            removed = []
            for name in names:
                if name not in kept and self.backend.discard(f"versions/{name}"):
                    removed.append(name)
            return removed

    def announce_scrub(self) -> None:
        """Tell every worker that erased users were removed from versions, so that it reloads."""
        with locked_pointer(self.backend) as pointer:
            update_pointer(self.backend, pointer, scrubs=pointer.scrubs + 1)

    @contextmanager
    def training_lock(self) -> Iterator[None]:
        """Hold the lock that allows one training run at a time, waiting for it if necessary.

        Without it, one run might undo another's catalogue, or trim events that the other lacks.
        """
        with ExitStack() as stack:
            try:
                stack.enter_context(self.backend.lock(TRAINING_LOCK, timeout=0))
            except Timeout:
                note(f"Waiting for another run in {self.url}")
                stack.enter_context(self.backend.lock(TRAINING_LOCK))
            yield

    @contextmanager
    def _version_folder(self, name: str) -> Iterator[str]:
        """Yield a version's folder in the backend, and explain a failure if it does not exist.

        The versions are listed only after a failure, because a bucket may be unreachable.
        """
        message = f"There is no version {name!r} in {self.url}. See `nextpick models list`."
        if not VERSION_NAME_PATTERN.fullmatch(name):
            raise InputError(message)
        try:
            yield f"versions/{name}"
        except InputError:
            if name in self.version_names():
                raise
            raise InputError(message) from None

    def _published_folder(self, name: str) -> Path:
        """Return the verified local folder of a version that is still in the registry."""
        self.manifest(name)  # A copy on this machine may have outlasted the version.
        return self.verified_folder(name)

    def _was_refused(self, name: str) -> bool:
        try:
            return self.manifest(name).is_refused
        except InputError:
            return False


def _load_version_items(folder: Path) -> ItemSnapshot:
    return ItemSnapshot.load(VersionLayout(folder).item_snapshot)
