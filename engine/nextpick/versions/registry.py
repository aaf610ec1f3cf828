"""The folder of published versions, and the pointer to the live one."""

import os
import secrets
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock

from nextpick.errors import InputError
from nextpick.versions.layout import Layout
from nextpick.versions.manifest import Manifest, checksums_of


class Registry:
    """A version appears by one rename and goes live by another, so a crash leaves no half."""

    def __init__(self, url: str) -> None:
        if "://" in url:
            scheme = url.partition("://")[0]
            raise InputError(f"A {scheme}:// registry is not supported. Give --registry a folder.")
        self.root = Path(url).absolute()
        self._versions = self.root / "versions"
        self._pointer = self.root / "live"

    @property
    def drafts(self) -> Path:
        """Where versions are made: on the same file system, so that publishing is a rename."""
        return self.root / "drafts"

    def names(self) -> list[str]:
        """Oldest first."""
        return sorted(folder.name for folder in self._versions.glob("[0-9]*"))

    def live(self) -> str | None:
        try:
            return self._pointer.read_text(errors="replace").strip()
        except (FileNotFoundError, NotADirectoryError):
            return None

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
        if name not in self.names():
            raise InputError(
                f"There is no version {name!r} in {self.root}. See `nextpick models list`."
            )
        return Manifest.read(self._versions / name)

    def verified(self, name: str) -> Path:
        """The folder of a version whose files all match their checksums."""
        self.manifest(name).verify(self._versions / name)
        return self._versions / name

    def publish(self, draft: Path, facts: dict[str, Any]) -> Manifest:
        checksums = checksums_of(draft)
        now = datetime.now(UTC)
        name = f"{now:%Y%m%d-%H%M%S}-{now.microsecond // 1000:03}{secrets.token_hex(2)}"
        manifest = Manifest(version=name, created=now, facts=facts, checksums=checksums)
        Layout(draft).manifest.write_bytes(manifest.model_dump_json(indent=2).encode())
        _sync(*draft.rglob("*"), draft)
        self._versions.mkdir(exist_ok=True)
        draft.rename(self._versions / name)
        _sync(self._versions)
        return manifest

    def promote(self, name: str, replacing: str | None = None) -> bool:
        """Make a version live. With `replacing`, do so only while that one still is."""
        self.verified(name)
        with FileLock(self.root / "live.lock"):
            if replacing is not None and self.live() != replacing:
                return False
            pending = self._pointer.with_suffix(".pending")
            pending.write_text(f"{name}\n")
            _sync(pending)
            pending.replace(self._pointer)
            _sync(self.root)
        return True


def _sync(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
