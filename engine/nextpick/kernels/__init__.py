"""The compiled loops of a request. The tests hold a plain reference for each.

Most take a batch: a row for each request, padded with EMPTY. What one request gets never depends on
the others. A kernel calls only those of its own file, since numba's cache watches no other.
"""

from collections.abc import Callable
from typing import TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., object])
EMPTY = -1


def compiled(function: F) -> F:
    return cast(F, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def compiled_in_any_order(function: F) -> F:
    """Sums may be regrouped, which lets the processor add several terms at once."""
    return cast(F, numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})(function))
