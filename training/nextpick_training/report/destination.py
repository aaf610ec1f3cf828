"""Checks the report's destination before any time is spent on training."""

import os
from collections.abc import Iterable
from pathlib import Path

from nextpick.errors import InputError


def require_writable(path: Path, inputs: Iterable[Path | None]) -> None:
    """Raise `InputError` if the path cannot be written to, or is one of the input files.

    The check leaves an existing file as it was, and leaves no new one behind.
    """
    try:
        if _is_one_of(path, inputs):
            raise InputError(f"The report would overwrite the input {path}. Change --report.")
        existed = os.path.lexists(path)
        path.open("ab").close()
        if not existed:
            path.unlink()
    except OSError as error:
        raise InputError(
            f"Cannot write the report to {path}: {error.strerror}. "
            "Give --report a file in a folder that exists and can be written to."
        ) from error


def _is_one_of(path: Path, files: Iterable[Path | None]) -> bool:
    if not path.exists():
        return False
    return any(file is not None and file.exists() and path.samefile(file) for file in files)
