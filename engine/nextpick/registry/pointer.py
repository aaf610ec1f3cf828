"""The pointer: the small file that names the live version and the catalogue."""

from pydantic import BaseModel

from nextpick.formats import POINTER_FORMAT


class Pointer(BaseModel, frozen=True):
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
