"""The steps that publishing a version and publishing a catalogue have in common."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from nextpick.errors import BucketUnavailableError, InputError
from nextpick.registry.backend import RegistryBackend
from nextpick.registry.local import POINTER_LOCK
from nextpick.registry.manifest import Manifest, compute_checksums
from nextpick.registry.metadata import RunMetadata
from nextpick.registry.naming import new_version_name
from nextpick.registry.pointer import Pointer, read_pointer, write_pointer


def next_name(backend: RegistryBackend) -> str:
    """Return a name that sorts after every version and catalogue.

    A brief outage of the bucket must not lose a run, so the last known pointer is enough.
    """
    existing: list[str] = []
    with suppress(BucketUnavailableError, InputError):
        existing.append(read_pointer(backend, fresh=False).catalogue or "")
    with suppress(BucketUnavailableError):
        existing += [*backend.list_folders("versions"), *backend.list_folders("catalogue")]
    return new_version_name(existing)


def seal_and_put(
    backend: RegistryBackend, folder: Path, parent: str, name: str, metadata: RunMetadata
) -> Manifest:
    """Give a local folder its manifest, and move it into the registry as `parent/name`."""
    manifest = Manifest(
        version=name,
        created=datetime.now(UTC),
        metadata=metadata,
        checksums=compute_checksums(folder),
    )
    manifest.write(folder)
    backend.put(folder, f"{parent}/{name}")
    return manifest


@contextmanager
def locked_pointer(backend: RegistryBackend) -> Iterator[Pointer]:
    """Yield the current pointer, which no other process can change until the block ends."""
    with backend.lock(POINTER_LOCK):
        yield read_pointer(backend, fresh=True)


def update_pointer(backend: RegistryBackend, pointer: Pointer, **changes: Any) -> None:
    """Write the pointer with some of its fields changed."""
    write_pointer(backend, pointer.model_copy(update=changes))
