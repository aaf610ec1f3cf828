"""Writes that survive a crash."""

import os
from pathlib import Path


def sync(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def replace_durably(new: Path, place: Path) -> None:
    """Put a file or a folder in its place by one rename."""
    sync(*new.rglob("*"), new)
    place.parent.mkdir(parents=True, exist_ok=True)
    new.replace(place)
    sync(place.parent)
