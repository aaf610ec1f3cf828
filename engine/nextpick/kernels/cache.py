"""The cache of compiled kernels, which never keeps a kernel from running.

numba raises an error if it finds no folder to write in, or if the disk is full. Here a private
temporary folder is the last choice, and a kernel that cannot be saved is only kept in memory.
"""

import functools
import logging
import os
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core import caching

log = logging.getLogger("nextpick")


def private_folder() -> Path:
    """Return this user's cache folder in TMPDIR, or raise OSError if others could put files in it.

    The cache holds machine code, so a planted file would run as this user.
    """
    user = os.geteuid()
    parent = Path(tempfile.gettempdir()).resolve()
    for ancestor in (parent, *parent.parents):
        status = ancestor.stat()
        is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        if status.st_uid not in (0, user) or (is_shared and not status.st_mode & stat.S_ISVTX):
            raise PermissionError(f"Other users can replace what is in {ancestor}.")
    folder = parent / f"nextpick-kernels-{user}"
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != user or status.st_mode & 0o077:
        raise PermissionError(f"{folder} is not this user's private folder.")
    return folder


class _PrivateLocator(caching.InTreeCacheLocator):
    """Places the cache in the private folder, which it checks again at every use."""

    def get_cache_path(self) -> str:
        subfolder: str = self.get_suitable_cache_subpath(self._py_file)  # type: ignore[no-untyped-call]
        return str(private_folder() / subfolder)


class _KernelCacheImpl(caching.CompileResultCacheImpl):
    _locator_classes = [*caching.CacheImpl._locator_classes, _PrivateLocator]  # noqa: RUF012


class _KernelCache(caching.FunctionCache):
    """One kernel's cache, for which a file that cannot be read or written is a miss."""

    _impl_class: Any = _KernelCacheImpl

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with suppress(OSError):
            # A cleaner of TMPDIR may have removed the private folder, and anyone could remake it.
            self._impl.locator.get_cache_path()
            return super().load_overload(sig, target_context)  # type: ignore[no-untyped-call]
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)  # type: ignore[no-untyped-call]
        except OSError:
            # The index is written first, and may now name a file of an earlier release's code.
            with suppress(OSError):
                Path(self._cache_file._index_path).unlink()
            _warn_once()


def open_cache(function: Callable[..., object]) -> Any:
    """Return the cache for a kernel, which stores nothing if no folder can be written."""
    try:
        return _KernelCache(function)  # type: ignore[no-untyped-call]
    except RuntimeError:
        _warn_once()
        return caching.NullCache()


@functools.cache
def _warn_once() -> None:
    log.warning(
        "Compiled code cannot be saved, so every process compiles it again and starts slowly. "
        "Set NUMBA_CACHE_DIR to a folder that has room, and that only this user can write in."
    )
