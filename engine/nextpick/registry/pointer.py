"""The pointer: the small file that names the live version and the catalogue."""

import json

from pydantic import BaseModel

from nextpick.errors import InputError
from nextpick.formats import POINTER_FORMAT, check_format
from nextpick.registry.backend import RegistryBackend

POINTER_FILE = "live.json"


class Pointer(BaseModel, frozen=True):
    """The content of `live.json`: what workers should serve, and what a rollback returns to."""

    format: int = POINTER_FORMAT
    live: str | None = None
    """The name of the live version."""
    catalogue: str | None = None
    """The catalogue's folder. It has the name of the newest version that has been live, or a
    later name of its own if it was restored, or came with models that the gate refused."""
    earlier: tuple[str, ...] = ()
    """The versions that a rollback goes back through, the latest last."""
    scrubs: int = 0
    """How often versions have been replaced by copies without erased users."""
    sound_catalogues: tuple[str, ...] = ()
    """Catalogues replaced by one that had lost columns or most rows, the latest last."""
    catalogue_sizes: tuple[int, ...] = ()
    """How many rows the items file had at first, and after each large change."""
    items_refused: bool = False
    """Whether the items file that `train` was last given was refused."""


def read_pointer(backend: RegistryBackend, fresh: bool) -> Pointer:
    """Read the pointer, through the backend's cache unless `fresh`. A missing one is empty."""
    url = f"{backend.url}/{POINTER_FILE}"
    read = backend.read if fresh else backend.read_cached
    try:
        document = json.loads(read(POINTER_FILE))
        check_format(url, document["format"], POINTER_FORMAT)
        return Pointer.model_validate(document)
    except (FileNotFoundError, NotADirectoryError):
        return Pointer()
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{url} is damaged. Delete it, then run `nextpick models promote`."
        ) from error


def write_pointer(backend: RegistryBackend, pointer: Pointer) -> None:
    """Replace the pointer atomically, in today's format. The caller holds the pointer's lock."""
    pointer = pointer.model_copy(update={"format": POINTER_FORMAT})
    pending = backend.local_root / "live.pending"
    pending.write_text(pointer.model_dump_json(indent=2))
    backend.put(pending, POINTER_FILE)
