"""The published versions, the catalogue beside them, and the pointer to both."""

import json
import re
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Self

from filelock import Timeout

from nextpick.catalogue.losses import append_size, count_listed_items, find_losses
from nextpick.config.settings import Settings
from nextpick.data.dataset import ItemSnapshot
from nextpick.data.ids import stable_hash
from nextpick.errors import BucketUnavailableError, InputError
from nextpick.formats import POINTER_FORMAT, check_format
from nextpick.registry.backend import RegistryBackend
from nextpick.registry.layout import VersionLayout, Watermark
from nextpick.registry.local import LocalBackend
from nextpick.registry.locks import VersionLock
from nextpick.registry.manifest import (
    MANIFEST_FILE,
    Manifest,
    compute_checksums,
    damaged_file_error,
)
from nextpick.registry.naming import new_version_name
from nextpick.registry.pointer import Pointer
from nextpick.registry.restoring import (
    CatalogueRestoration,
    find_catalogue_for_rollback,
    find_last_intact_catalogue,
    read_catalogue_sizes,
)
from nextpick.registry.s3 import S3Backend
from nextpick.util.console import note

POINTER_FILE, MAX_EARLIER_VERSIONS = "live.json", 100
VERSION_NAME_PATTERN = re.compile(r"[0-9][\w-]*")
MAX_INTACT_CATALOGUES = 3
REFUSED_VERSION_RETENTION = timedelta(days=35)
"""How long pruning spares the version that the gate refused last, for the next run to compare."""


class Registry:
    """A version appears by one write and goes live by another, so a crash leaves no half."""

    def __init__(self, url: str, home: Path = Path()) -> None:
        self.backend = _place(url, home)
        self.url = self.backend.url
        self.drafts = self.backend.local_root / "drafts"
        """Where versions are made: on the same file system, so that publishing is a rename."""

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        return cls(settings.registry_url, settings.home)

    def version_names(self) -> list[str]:
        """Oldest first."""
        return self.backend.list_folders("versions")

    def pointer(self, fresh: bool = False) -> Pointer:
        """A bucket's may be a second old, or the last known, unless it must be `exact`."""
        pointer = f"{self.url}/{POINTER_FILE}"
        try:
            document = json.loads(
                (self.backend.read if fresh else self.backend.read_cached)(POINTER_FILE)
            )
            check_format(pointer, document["format"], POINTER_FORMAT)
            return Pointer.model_validate(document)
        except (FileNotFoundError, NotADirectoryError):
            return Pointer()
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{pointer} is damaged. Delete it, then run `nextpick models promote`."
            ) from error

    def live_version(self) -> str | None:
        return self.pointer().live

    def require_live_version(self) -> str:
        if live := self.live_version():
            return live
        cure = (
            f"Run `nextpick models promote {names[-1]}`"
            if (names := self.version_names())
            else "Run `nextpick train EVENTS` first"
        )
        raise InputError(f"There is no live model in {self.url}. {cure}, or check --home.")

    def manifest(self, name: str) -> Manifest:
        with self._version(name) as folder:
            file = f"{folder}/{MANIFEST_FILE}"
            try:
                return Manifest.parse(self.backend.read(file), f"{self.url}/{file}")
            except OSError as error:
                raise damaged_file_error(f"{self.url}/{file}") from error

    def lock_version(self, name: str) -> VersionLock:
        """A version whose files match their checksums, and stay while the result is kept."""
        with self._version(name) as folder:
            return self.backend.lock_folder(folder)

    def verified_folder(self, name: str) -> Path:
        return self.lock_version(name).folder

    def watermark(self, name: str) -> Watermark:
        """One that cannot be read holds nothing, so no event leaves the store on its word."""
        try:
            file = VersionLayout(Path("versions", name)).watermark
            return Watermark.model_validate_json(self.backend.read(str(file)))
        except (OSError, ValueError):
            return Watermark()

    def load_catalogue(self, name: str | None = None) -> ItemSnapshot:
        """The catalogue as files gave it. Empty before any version has been live."""
        if (name := name or self.pointer().catalogue) is None:
            return ItemSnapshot.empty()
        try:
            return self.backend.lock_folder(f"catalogue/{name}").read(ItemSnapshot.load)
        except InputError:
            if name not in self.version_names():
                raise
        return self.lock_version(name).read(
            lambda folder: ItemSnapshot.load(VersionLayout(folder).item_snapshot)
        )

    def publish(self, draft: Path, facts: dict[str, Any]) -> Manifest:
        return self._seal(draft, "versions", self._new_name(), facts)

    def promote(
        self, name: str, replacing: str | None = None, catalogue: str | None = None
    ) -> bool:
        """Make a version live.

        With `replacing`, do so only while that one still is. With `catalogue`, do so only while
        that still is the catalogue.
        """
        self.manifest(name)
        with self._changing() as pointer:
            if replacing not in (None, pointer.live) or catalogue not in (None, pointer.catalogue):
                return False
            folder = self._published(name)
            earlier = [each for each in (*pointer.earlier, pointer.live) if each and each != name]
            changes = {"live": name, "earlier": tuple(earlier[-MAX_EARLIER_VERSIONS:])}
            if name > (pointer.catalogue or ""):
                self._replace_catalogue(
                    pointer, ItemSnapshot.load(VersionLayout(folder).item_snapshot), name, changes
                )
            else:
                self._point(pointer, **changes)
        return True

    def publish_catalogue(self, item_snapshot: ItemSnapshot, replacing: str | None) -> str | None:
        """Change the catalogue and not the models, if `replacing` still is the catalogue."""
        with self._changing() as pointer:
            if pointer.catalogue != replacing:
                return None
            name = self._new_name()
            self._replace_catalogue(pointer, item_snapshot, name, {})
        return name

    def restore_catalogue(self, version: str | None = None) -> CatalogueRestoration:
        """Bring back the last sound catalogue, or that of a kept version. The models stay."""
        self.require_live_version()
        with self._changing() as pointer:
            if version is None:
                restoration = find_last_intact_catalogue(self, pointer)
            else:
                item_snapshot = ItemSnapshot.load(
                    VersionLayout(self._published(version)).item_snapshot
                )
                restoration = CatalogueRestoration(version, item_snapshot, [])
            if restoration is None:
                raise InputError(
                    "The catalogue has lost no column, nor most of its rows, against any that is "
                    "kept. To restore a version's catalogue, name one from `nextpick models list`."
                )
            self._restore(pointer, restoration, {})
        return restoration

    def rollback(
        self,
        leaving: str | None = None,
        on_restore: Callable[[CatalogueRestoration], None] | None = None,
    ) -> str:
        """Go back to the version that was live before this one.

        The catalogue stays, unless an items file has lost columns or most of its rows since. Then
        the earlier one comes back, and `on_restore` is told. With `leaving`, do all this only
        while that version is live.
        """
        self.require_live_version()
        with self._changing() as pointer:
            if leaving not in (None, pointer.live):
                raise InputError(f"The live version is {pointer.live}, not {leaving}.")
            kept = self.version_names()
            if not (earlier := [name for name in pointer.earlier if name in kept]):
                raise InputError(
                    f"No kept version was live before {pointer.live}. "
                    "Choose one from `nextpick models list` for `nextpick models promote`. "
                    "To undo a bad items file, run `nextpick models restore-catalogue`."
                )
            name = earlier.pop()
            self._published(name)
            changes = {"live": name, "earlier": tuple(earlier)}
            restoration = find_catalogue_for_rollback(self, pointer, name)
            if restoration is None:
                self._point(pointer, **changes)
            else:
                self._restore(pointer, restoration, changes)
        if restoration is not None and on_restore is not None:
            on_restore(restoration)
        return name

    def record_items_file_outcome(self, refused: bool) -> None:
        """Remember whether `train` refused its items file, for the next run."""
        if self.pointer(fresh=True).items_refused != refused:
            with self._changing() as pointer:
                self._point(pointer, items_refused=refused)

    def last_refused_manifest(self) -> Manifest | None:
        """The version that the gate refused last, unless a later run has settled the matter.

        `index` settles nothing. A run without event files settles nothing about those files.
        """
        pointer = self.pointer()
        trained_since = False
        for name in reversed(self.version_names()):
            try:
                manifest = self.manifest(name)
            except InputError:
                continue
            if "reindexed_from" in manifest.facts:
                continue
            from_files = manifest.facts.get("from_files", True)
            if manifest.is_refused and name not in (pointer.live, *pointer.earlier):
                return manifest if from_files or not trained_since else None
            if from_files:
                return None
            trained_since = True
        return None

    def prune(self, keep: int, spare: Collection[str] = ()) -> list[str]:
        """Remove all but the newest versions, the live one and any in use, and name them.

        Those that the gate refused push out no others, or a bad week would leave no way back.
        """
        if not self.version_names():
            return []
        with self._changing() as pointer:
            self.backend.clean_up()
            names = self.version_names()
            sound = [name for name in names if not self._was_refused(name)]
            kept = {*names[-keep:], *sound[-keep:], pointer.live, *spare}
            refused = self.last_refused_manifest()
            if (
                refused is not None
                and datetime.now(UTC) - refused.created < REFUSED_VERSION_RETENTION
            ):
                kept.add(refused.version)
            return [n for n in names if n not in kept and self.backend.discard(f"versions/{n}")]

    def announce_scrub(self) -> None:
        """Tell every worker that versions have been replaced, so that it opens its own again."""
        with self._changing() as pointer:
            self._point(pointer, scrubs=pointer.scrubs + 1)

    @contextmanager
    def training_lock(self) -> Iterator[None]:
        """One run at a time, or one might undo the other's catalogue, or trim events it lacks."""
        with ExitStack() as stack:
            try:
                stack.enter_context(self.backend.lock("train.lock", timeout=0))
            except Timeout:
                note(f"Waiting for another run in {self.url}")
                stack.enter_context(self.backend.lock("train.lock"))
            yield

    @contextmanager
    def _version(self, name: str) -> Iterator[str]:
        """The list of versions is asked only if one fails, since a bucket may be away."""
        unknown = f"There is no version {name!r} in {self.url}. See `nextpick models list`."
        if not VERSION_NAME_PATTERN.fullmatch(name):
            raise InputError(unknown)
        try:
            yield f"versions/{name}"
        except InputError:
            if name in self.version_names():
                raise
            raise InputError(unknown) from None

    def _published(self, name: str) -> Path:
        """A copy on this machine may have outlasted the version."""
        self.manifest(name)
        return self.verified_folder(name)

    def _was_refused(self, name: str) -> bool:
        try:
            return self.manifest(name).is_refused
        except InputError:
            return False

    @contextmanager
    def _changing(self) -> Iterator[Pointer]:
        with self.backend.lock("live.lock"):
            yield self.pointer(fresh=True)

    def _point(self, pointer: Pointer, **changes: Any) -> None:
        pointer = pointer.model_copy(update=changes | {"format": POINTER_FORMAT})
        (pending := self.backend.local_root / "live.pending").write_text(
            pointer.model_dump_json(indent=2)
        )
        self.backend.put(pending, POINTER_FILE)

    def _new_name(self) -> str:
        """A bucket that is briefly away must not lose a run, so its last pointer may stand in."""
        existing: list[str] = []
        with suppress(BucketUnavailableError, InputError):
            existing.append(self.pointer().catalogue or "")
        with suppress(BucketUnavailableError):
            existing += [*self.version_names(), *self.backend.list_folders("catalogue")]
        return new_version_name(existing)

    def _restore(
        self, pointer: Pointer, restoration: CatalogueRestoration, changes: dict[str, Any]
    ) -> None:
        """The copy gets a new name, as workers serve only a catalogue newer than their version."""
        older = tuple(name for name in pointer.sound_catalogues if name < restoration.source)
        changes = changes | {"sound_catalogues": older}
        self._replace_catalogue(pointer, restoration.item_snapshot, self._new_name(), changes)

    def _replace_catalogue(
        self, pointer: Pointer, item_snapshot: ItemSnapshot, name: str, changes: dict[str, Any]
    ) -> None:
        """Store a listing, and point to it in the same write as the other `changes`."""
        sizes = read_catalogue_sizes(self, pointer)
        sound = pointer.sound_catalogues
        with suppress(InputError):  # A damaged catalogue must not block its replacement.
            if pointer.catalogue and find_losses(
                self.load_catalogue(pointer.catalogue), item_snapshot, sizes
            ):
                sound = (*sound, pointer.catalogue)[-MAX_INTACT_CATALOGUES:]
        pending = self.backend.local_root / "catalogue.pending"
        for leftover in (pending, self.backend.local_root / "catalogue" / name):
            shutil.rmtree(leftover, ignore_errors=True)
        item_snapshot.save(pending)
        self._seal(pending, "catalogue", name, {})
        changes = {
            "catalogue": name,
            "sound_catalogues": sound,
            "catalogue_sizes": append_size(sizes, count_listed_items(item_snapshot)),
            **changes,
        }
        self._point(pointer, **changes)
        kept = {name, pointer.catalogue, *changes["sound_catalogues"]}
        for old in {*self.backend.list_folders("catalogue")} - kept:
            self.backend.discard(f"catalogue/{old}")

    def _seal(self, folder: Path, parent: str, name: str, facts: dict[str, Any]) -> Manifest:
        created, checksums = datetime.now(UTC), compute_checksums(folder)
        manifest = Manifest(version=name, created=created, facts=facts, checksums=checksums)
        manifest.write(folder)
        self.backend.put(folder, f"{parent}/{name}")
        return manifest


def _place(url: str, home: Path) -> RegistryBackend:
    if "://" not in url:
        return LocalBackend(Path(url).absolute())
    if not re.fullmatch(r"s3://[\w.-]+(/[^/?*]+)*/?", url):
        raise InputError("Give --registry a folder, or s3://BUCKET/PREFIX.")
    return S3Backend(url, home.absolute() / f"copies-{stable_hash(url.rstrip('/')) % 2**32:08x}")
