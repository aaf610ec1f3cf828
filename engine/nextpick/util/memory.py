"""Giving freed memory back to the operating system."""

import ctypes


def release_free_memory() -> None:
    """Make glibc give up the pages of freed arrays, which it otherwise keeps for reuse.

    Other C libraries lack the function, and nothing is done there.
    """
    malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    if malloc_trim is not None:
        malloc_trim(ctypes.c_size_t(0))
