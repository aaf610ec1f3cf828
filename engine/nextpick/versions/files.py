"""Writes that survive a crash."""

import os
from pathlib import Path


def fsync_paths(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def replace_durably(new: Path, place: Path) -> None:
    """Put a file or a folder in its place by one rename."""
    fsync_paths(*new.rglob("*"), new)
    place.parent.mkdir(parents=True, exist_ok=True)
    new.replace(place)
    fsync_paths(place.parent)
