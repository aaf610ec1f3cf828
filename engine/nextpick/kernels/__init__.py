"""The compiled loops of a request. The tests hold a plain reference for each.

Most take a batch: a row for each request, padded with EMPTY. What one request gets never depends on
the others. A kernel calls only those of its own file, since numba's cache watches no other.
Plain loops stand where array expressions would take seconds to compile.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., object])
EMPTY = -1
NUMBA_OPTIONS: dict[str, Any] = {
    "cache": True,
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


def compiled(function: F) -> F:
    return cast(F, numba.njit(**NUMBA_OPTIONS)(function))


def compiled_helper(function: F) -> F:
    """For what only kernels call. It needs no way in from Python, and so compiles sooner."""
    return register_jitable(error_model="numpy")(function)


def compiled_fastmath(function: F) -> F:
    """Sums may be regrouped, which lets the processor add several terms at once."""
    return cast(F, numba.njit(**NUMBA_OPTIONS, fastmath={"reassoc", "contract"})(function))
