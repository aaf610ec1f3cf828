"""The folder of published versions, the catalogue beside them, and the pointer to both."""

import json
import secrets
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import BaseModel

from nextpick.data.listing import Listing
from nextpick.errors import InputError
from nextpick.formats import POINTER_FORMAT, check_format
from nextpick.terminal import note
from nextpick.versions.files import replace_durably
from nextpick.versions.holds import Hold, unless_held
from nextpick.versions.layout import Layout
from nextpick.versions.manifest import Manifest, checksums_of
from nextpick.versions.origin import Origin

MOST_EARLIER = 100


class State(BaseModel, frozen=True):
    format: int = POINTER_FORMAT
    live: str | None = None
    catalogue: str | None = None
    """The newest version that has been live. A copy of its listing is the catalogue."""
    earlier: tuple[str, ...] = ()
    """The versions that a rollback goes back through, the latest last."""


class Registry:
    """A version appears by one rename and goes live by another, so a crash leaves no half."""

    def __init__(self, url: str) -> None:
        if "://" in url:
            scheme = url.partition("://")[0]
            raise InputError(f"A {scheme}:// registry is not supported. Give --registry a folder.")
        self.root = Path(url).absolute()
        self.archive = self.root / "archive"
        self.drafts = self.root / "drafts"
        """Where versions are made: on the same file system, so that publishing is a rename."""
        self._versions, self._catalogues = self.root / "versions", self.root / "catalogue"
        self._pointer = self.root / "live.json"

    def names(self) -> list[str]:
        """Oldest first."""
        return sorted(folder.name for folder in self._versions.glob("[0-9]*"))

    def state(self) -> State:
        try:
            document = json.loads(self._pointer.read_bytes())
            check_format(str(self._pointer), document["format"], POINTER_FORMAT)
            return State.model_validate(document)
        except (FileNotFoundError, NotADirectoryError):
            return State()
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{self._pointer} is damaged. Delete it, then run `nextpick models promote`."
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
        raise InputError(f"There is no live model in {self.root}. {cure}, or check --home.")

    def manifest(self, name: str) -> Manifest:
        return Manifest.read(self._folder(name))

    def verified(self, name: str) -> Path:
        """The folder of a version whose files all match their checksums."""
        self.manifest(name).verify(self._versions / name)
        return self._versions / name

    def hold(self, name: str) -> Hold:
        """A verified version, which no process prunes while the result is kept."""
        hold = Hold(self._folder(name))
        self.verified(name)
        return hold

    def origin(self, name: str) -> Origin:
        """One that cannot be read holds nothing, so no event leaves the store on its word."""
        try:
            return Origin.load(Layout(self._versions / name).origin)
        except (OSError, ValueError):
            return Origin()

    def catalogue(self, name: str | None = None) -> Listing:
        """The catalogue as files gave it. Empty before any version has been live."""
        if (name := name or self.state().catalogue) is None:
            return Listing.empty()
        folder = self._catalogues / name
        try:
            Manifest.read(folder).verify(folder)
        except InputError:
            if name not in self.names():
                raise
            folder = Layout(self.verified(name)).listing
        return Listing.load(folder)

    def publish(self, draft: Path, facts: dict[str, Any]) -> Manifest:
        now = datetime.now(UTC)
        name = f"{now:%Y%m%d-%H%M%S}-{now.microsecond // 1000:03}{secrets.token_hex(2)}"
        return _seal(draft, self._versions / name, facts)

    def promote(self, name: str, replacing: str | None = None) -> bool:
        """Make a version live. With `replacing`, do so only while that one still is."""
        self.manifest(name)
        with self._changing() as state:
            if replacing is not None and state.live != replacing:
                return False
            folder, catalogue = self.verified(name), max(name, state.catalogue or "")
            if catalogue != state.catalogue:
                self._copy_catalogue(folder)
            earlier = [each for each in (*state.earlier, state.live) if each and each != name]
            self._point(
                State(live=name, catalogue=catalogue, earlier=tuple(earlier[-MOST_EARLIER:]))
            )
            for old in self._catalogues.iterdir():
                if old.name not in (catalogue, state.catalogue):
                    shutil.rmtree(old)
        return True

    def rollback(self, leaving: str | None = None) -> str:
        """Go back to the version that was live before this one. The catalogue stays.

        With `leaving`, do so only while that one is live.
        """
        self.require_live()
        with self._changing() as state:
            if leaving not in (None, state.live):
                raise InputError(f"The live version is {state.live}, not {leaving}.")
            if not (earlier := [name for name in state.earlier if name in self.names()]):
                raise InputError(
                    f"No kept version was live before {state.live}. "
                    "Choose one from `nextpick models list` for `nextpick models promote`."
                )
            self.verified(name := earlier.pop())
            self._point(State(live=name, catalogue=state.catalogue, earlier=tuple(earlier)))
        return name

    def prune(self, keep: int, spare: Collection[str] = ()) -> list[str]:
        """Remove all but the newest versions, the live one and any in use, and name them.

        Those that the gate refused push out no others, or a bad week would leave no way back.
        """
        if not self.names():
            return []
        with self._changing() as state:
            names = self.names()
            sound = [name for name in names if not self._was_refused(name)]
            kept = {*names[-keep:], *sound[-keep:], state.live, *spare}
            removed = [name for name in names if name not in kept and self._discard(name)]
            for folder in self._versions.glob(".pruned-*"):
                shutil.rmtree(folder)
        return removed

    @contextmanager
    def training(self) -> Iterator[None]:
        """One run at a time, or one might undo the other's catalogue, or trim events it lacks."""
        self.root.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.root / "train.lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            note(f"Waiting for another run in {self.root}")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def _folder(self, name: str) -> Path:
        if name not in self.names():
            raise InputError(
                f"There is no version {name!r} in {self.root}. See `nextpick models list`."
            )
        return self._versions / name

    def _was_refused(self, name: str) -> bool:
        try:
            return self.manifest(name).refused
        except InputError:
            return False

    def _discard(self, name: str) -> bool:
        with unless_held(self._versions / name) as free:
            if free:
                (self._versions / name).rename(self._versions / f".pruned-{name}")
        return free

    @contextmanager
    def _changing(self) -> Iterator[State]:
        with FileLock(self.root / "live.lock"):
            yield self.state()

    def _point(self, state: State) -> None:
        pending = self._pointer.with_suffix(".pending")
        pending.write_text(state.model_dump_json(indent=2))
        replace_durably(pending, self._pointer)

    def _copy_catalogue(self, version: Path) -> None:
        pending, place = self._catalogues / "pending", self._catalogues / version.name
        for leftover in (pending, place):
            shutil.rmtree(leftover, ignore_errors=True)
        shutil.copytree(Layout(version).listing, pending)
        _seal(pending, place, {})


def _seal(folder: Path, place: Path, facts: dict[str, Any]) -> Manifest:
    created, checksums = datetime.now(UTC), checksums_of(folder)
    manifest = Manifest(version=place.name, created=created, facts=facts, checksums=checksums)
    manifest.write(folder)
    replace_durably(folder, place)
    return manifest
