"""Temporary folders."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """Give a new folder that only its owner can read, and remove it afterwards."""
    with TemporaryDirectory(prefix="nextpick-") as folder:
        yield Path(folder)
