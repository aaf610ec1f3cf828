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
from pydantic import BaseModel

from nextpick.catalogue.losses import losses, size_of, with_size
from nextpick.config import Settings
from nextpick.data.ids import stable_hash
from nextpick.data.listing import Listing
from nextpick.errors import BucketUnavailableError, InputError
from nextpick.formats import POINTER_FORMAT, check_format
from nextpick.terminal import note
from nextpick.versions.bucket import Bucket
from nextpick.versions.holds import Hold
from nextpick.versions.layout import Layout
from nextpick.versions.manifest import MANIFEST, Manifest, checksums_of, damaged
from nextpick.versions.naming import new_name
from nextpick.versions.origin import Origin
from nextpick.versions.places import Folder, Place
from nextpick.versions.restoring import Restoration, catalogue_sizes, for_rollback, last_sound

POINTER, MOST_EARLIER = "live.json", 100
NAME = re.compile(r"[0-9][\w-]*")
MOST_SOUND_CATALOGUES = 3
REFUSAL_KEPT_FOR = timedelta(days=35)
"""How long pruning spares the version that the gate refused last, for the next run to compare."""


class State(BaseModel, frozen=True):
    format: int = POINTER_FORMAT
    live: str | None = None
    catalogue: str | None = None
    """The catalogue's folder. It has the name of the newest version that has been live, or a
    later name of its own if it was restored, or came with models that the gate refused."""
    earlier: tuple[str, ...] = ()
    """The versions that a rollback goes back through, the latest last."""
    scrubs: int = 0
    """How often versions have been replaced by copies without erased users."""
    sound_catalogues: tuple[str, ...] = ()
    """The catalogues that gave way to one that had lost columns or most rows, the latest last."""
    catalogue_sizes: tuple[int, ...] = ()
    """How many rows the items file had at first, and after each large change."""
    items_refused: bool = False
    """Whether the items file that `train` was last given was refused."""


class Registry:
    """A version appears by one write and goes live by another, so a crash leaves no half."""

    def __init__(self, url: str, home: Path = Path()) -> None:
        self.place = _place(url, home)
        self.url = self.place.url
        self.drafts = self.place.local / "drafts"
        """Where versions are made: on the same file system, so that publishing is a rename."""

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(settings.registry_url, settings.home)

    def names(self) -> list[str]:
        """Oldest first."""
        return self.place.folders("versions")

    def state(self, exact: bool = False) -> State:
        """A bucket's may be a second old, or the last known, unless it must be `exact`."""
        pointer = f"{self.url}/{POINTER}"
        try:
            document = json.loads((self.place.read if exact else self.place.read_lately)(POINTER))
            check_format(pointer, document["format"], POINTER_FORMAT)
            return State.model_validate(document)
        except (FileNotFoundError, NotADirectoryError):
            return State()
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{pointer} is damaged. Delete it, then run `nextpick models promote`."
            ) from error

    def live(self) -> str | None:
        return self.state().live

    def require_live(self) -> str:
        if live := self.live():
            return live
        cure = (
            f"Run `nextpick models promote {names[-1]}`"
            if (names := self.names())
            else "Run `nextpick train EVENTS` first"
        )
        raise InputError(f"There is no live model in {self.url}. {cure}, or check --home.")

    def manifest(self, name: str) -> Manifest:
        with self._version(name) as folder:
            file = f"{folder}/{MANIFEST}"
            try:
                return Manifest.parse(self.place.read(file), f"{self.url}/{file}")
            except OSError as error:
                raise damaged(f"{self.url}/{file}") from error

    def hold(self, name: str) -> Hold:
        """A version whose files match their checksums, and stay while the result is kept."""
        with self._version(name) as folder:
            return self.place.hold(folder)

    def verified(self, name: str) -> Path:
        return self.hold(name).folder

    def origin(self, name: str) -> Origin:
        """One that cannot be read holds nothing, so no event leaves the store on its word."""
        try:
            file = Layout(Path("versions", name)).origin
            return Origin.model_validate_json(self.place.read(str(file)))
        except (OSError, ValueError):
            return Origin()

    def catalogue(self, name: str | None = None) -> Listing:
        """The catalogue as files gave it. Empty before any version has been live."""
        if (name := name or self.state().catalogue) is None:
            return Listing.empty()
        try:
            return self.place.hold(f"catalogue/{name}").read(Listing.load)
        except InputError:
            if name not in self.names():
                raise
        return self.hold(name).read(lambda folder: Listing.load(Layout(folder).listing))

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
        with self._changing() as state:
            if replacing not in (None, state.live) or catalogue not in (None, state.catalogue):
                return False
            folder = self._published(name)
            earlier = [each for each in (*state.earlier, state.live) if each and each != name]
            changes = {"live": name, "earlier": tuple(earlier[-MOST_EARLIER:])}
            if name > (state.catalogue or ""):
                self._replace_catalogue(state, Listing.load(Layout(folder).listing), name, changes)
            else:
                self._point(state, **changes)
        return True

    def publish_catalogue(self, listing: Listing, replacing: str | None) -> str | None:
        """Change the catalogue and not the models, if `replacing` still is the catalogue."""
        with self._changing() as state:
            if state.catalogue != replacing:
                return None
            name = self._new_name()
            self._replace_catalogue(state, listing, name, {})
        return name

    def restore_catalogue(self, version: str | None = None) -> Restoration:
        """Bring back the last sound catalogue, or that of a kept version. The models stay."""
        self.require_live()
        with self._changing() as state:
            if version is None:
                restoration = last_sound(self, state)
            else:
                listing = Listing.load(Layout(self._published(version)).listing)
                restoration = Restoration(version, listing, [])
            if restoration is None:
                raise InputError(
                    "The catalogue has lost no column, nor most of its rows, against any that is "
                    "kept. To restore a version's catalogue, name one from `nextpick models list`."
                )
            self._restore(state, restoration, {})
        return restoration

    def rollback(
        self, leaving: str | None = None, on_restore: Callable[[Restoration], None] | None = None
    ) -> str:
        """Go back to the version that was live before this one.

        The catalogue stays, unless an items file has lost columns or most of its rows since. Then
        the earlier one comes back, and `on_restore` is told. With `leaving`, do all this only
        while that version is live.
        """
        self.require_live()
        with self._changing() as state:
            if leaving not in (None, state.live):
                raise InputError(f"The live version is {state.live}, not {leaving}.")
            kept = self.names()
            if not (earlier := [name for name in state.earlier if name in kept]):
                raise InputError(
                    f"No kept version was live before {state.live}. "
                    "Choose one from `nextpick models list` for `nextpick models promote`. "
                    "To undo a bad items file, run `nextpick models restore-catalogue`."
                )
            name = earlier.pop()
            self._published(name)
            changes = {"live": name, "earlier": tuple(earlier)}
            restoration = for_rollback(self, state, name)
            if restoration is None:
                self._point(state, **changes)
            else:
                self._restore(state, restoration, changes)
        if restoration is not None and on_restore is not None:
            on_restore(restoration)
        return name

    def note_items_file(self, refused: bool) -> None:
        """Remember whether `train` refused its items file, for the next run."""
        if self.state(exact=True).items_refused != refused:
            with self._changing() as state:
                self._point(state, items_refused=refused)

    def last_refused(self) -> Manifest | None:
        """The version that the gate refused last, unless a later run has settled the matter.

        `index` settles nothing. A run without event files settles nothing about those files.
        """
        state = self.state()
        trained_since = False
        for name in reversed(self.names()):
            try:
                manifest = self.manifest(name)
            except InputError:
                continue
            if "reindexed_from" in manifest.facts:
                continue
            from_files = manifest.facts.get("from_files", True)
            if manifest.refused and name not in (state.live, *state.earlier):
                return manifest if from_files or not trained_since else None
            if from_files:
                return None
            trained_since = True
        return None

    def prune(self, keep: int, spare: Collection[str] = ()) -> list[str]:
        """Remove all but the newest versions, the live one and any in use, and name them.

        Those that the gate refused push out no others, or a bad week would leave no way back.
        """
        if not self.names():
            return []
        with self._changing() as state:
            self.place.sweep()
            names = self.names()
            sound = [name for name in names if not self._was_refused(name)]
            kept = {*names[-keep:], *sound[-keep:], state.live, *spare}
            refused = self.last_refused()
            if refused is not None and datetime.now(UTC) - refused.created < REFUSAL_KEPT_FOR:
                kept.add(refused.version)
            return [n for n in names if n not in kept and self.place.discard(f"versions/{n}")]

    def announce_scrub(self) -> None:
        """Tell every worker that versions have been replaced, so that it opens its own again."""
        with self._changing() as state:
            self._point(state, scrubs=state.scrubs + 1)

    @contextmanager
    def training(self) -> Iterator[None]:
        """One run at a time, or one might undo the other's catalogue, or trim events it lacks."""
        with ExitStack() as stack:
            try:
                stack.enter_context(self.place.lock("train.lock", timeout=0))
            except Timeout:
                note(f"Waiting for another run in {self.url}")
                stack.enter_context(self.place.lock("train.lock"))
            yield

    @contextmanager
    def _version(self, name: str) -> Iterator[str]:
        """The list of versions is asked only if one fails, since a bucket may be away."""
        unknown = f"There is no version {name!r} in {self.url}. See `nextpick models list`."
        if not NAME.fullmatch(name):
            raise InputError(unknown)
        try:
            yield f"versions/{name}"
        except InputError:
            if name in self.names():
                raise
            raise InputError(unknown) from None

    def _published(self, name: str) -> Path:
        """A copy on this machine may have outlasted the version."""
        self.manifest(name)
        return self.verified(name)

    def _was_refused(self, name: str) -> bool:
        try:
            return self.manifest(name).refused
        except InputError:
            return False

    @contextmanager
    def _changing(self) -> Iterator[State]:
        with self.place.lock("live.lock"):
            yield self.state(exact=True)

    def _point(self, state: State, **changes: Any) -> None:
        state = state.model_copy(update=changes | {"format": POINTER_FORMAT})
        (pending := self.place.local / "live.pending").write_text(state.model_dump_json(indent=2))
        self.place.put(pending, POINTER)

    def _new_name(self) -> str:
        """A bucket that is briefly away must not lose a run, so its last pointer may stand in."""
        existing: list[str] = []
        with suppress(BucketUnavailableError, InputError):
            existing.append(self.state().catalogue or "")
        with suppress(BucketUnavailableError):
            existing += [*self.names(), *self.place.folders("catalogue")]
        return new_name(existing)

    def _restore(self, state: State, restoration: Restoration, changes: dict[str, Any]) -> None:
        """The copy gets a new name, as workers serve only a catalogue newer than their version."""
        older = tuple(name for name in state.sound_catalogues if name < restoration.source)
        changes = changes | {"sound_catalogues": older}
        self._replace_catalogue(state, restoration.listing, self._new_name(), changes)

    def _replace_catalogue(
        self, state: State, listing: Listing, name: str, changes: dict[str, Any]
    ) -> None:
        """Store a listing, and point to it in the same write as the other `changes`."""
        sizes = catalogue_sizes(self, state)
        sound = state.sound_catalogues
        with suppress(InputError):  # A damaged catalogue must not block its replacement.
            if state.catalogue and losses(self.catalogue(state.catalogue), listing, sizes):
                sound = (*sound, state.catalogue)[-MOST_SOUND_CATALOGUES:]
        pending = self.place.local / "catalogue.pending"
        for leftover in (pending, self.place.local / "catalogue" / name):
            shutil.rmtree(leftover, ignore_errors=True)
        listing.save(pending)
        self._seal(pending, "catalogue", name, {})
        changes = {
            "catalogue": name,
            "sound_catalogues": sound,
            "catalogue_sizes": with_size(sizes, size_of(listing)),
            **changes,
        }
        self._point(state, **changes)
        kept = {name, state.catalogue, *changes["sound_catalogues"]}
        for old in {*self.place.folders("catalogue")} - kept:
            self.place.discard(f"catalogue/{old}")

    def _seal(self, folder: Path, parent: str, name: str, facts: dict[str, Any]) -> Manifest:
        created, checksums = datetime.now(UTC), checksums_of(folder)
        manifest = Manifest(version=name, created=created, facts=facts, checksums=checksums)
        manifest.write(folder)
        self.place.put(folder, f"{parent}/{name}")
        return manifest


def _place(url: str, home: Path) -> Place:
    if "://" not in url:
        return Folder(Path(url).absolute())
    if not re.fullmatch(r"s3://[\w.-]+(/[^/?*]+)*/?", url):
        raise InputError("Give --registry a folder, or s3://BUCKET/PREFIX.")
    return Bucket(url, home.absolute() / f"copies-{stable_hash(url.rstrip('/')) % 2**32:08x}")
