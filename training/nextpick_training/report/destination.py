"""Where the report goes, checked before any time is spent on training."""

import os
from collections.abc import Iterable
from pathlib import Path

from nextpick.errors import InputError


def require_writable(path: Path, inputs: Iterable[Path | None]) -> None:
    """Leaves the file as it was, or absent."""
    try:
        if path.exists() and any(each and each.exists() and path.samefile(each) for each in inputs):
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
