"""The inner loops of a request, compiled by numba. The tests hold a plain reference for each.

Most kernels take a batch: a 2-D array with a row for each request, padded with EMPTY. A request's
result never depends on the other requests. An argument called `rows` holds item rows, which are the
items' internal IDs.

Three rules shape the code:

- A kernel calls only helpers in its own file, because numba's cache watches no other file. For the
  same reason, a shared value that may be tuned, such as VISIT_GAP, is passed as an argument.
- Plain loops are used where an array expression would take seconds to compile.
- Indices are often cast to `np.uint32`, because an unsigned index skips the check for a sign.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

from nextpick.kernels.cache import open_cache

F = TypeVar("F", bound=Callable[..., object])
EMPTY = -1
"""Pads a batch, and marks a free slot in a hash table."""

NUMBA_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


def compiled(function: F) -> F:
    """Compile a kernel at its first call, and cache it on disk. It runs without the GIL."""
    return _cached_kernel(function)


def compiled_helper(function: F) -> F:
    """Compile a function that only kernels call. Without a Python wrapper it compiles sooner."""
    return register_jitable(error_model="numpy")(function)


def compiled_inner_helper(function: F) -> F:
    """Compile a helper for an innermost loop. It must neither make nor return an array.

    numba would count a reference to each of its arrays in every call, which can take several times
    as long as the work. numba's own string functions turn that off with the same option.
    """
    return register_jitable(error_model="numpy", _nrt=False)(function)


def compiled_fastmath(function: F) -> F:
    """Compile a kernel whose sums may be regrouped, so that several terms are added at once."""
    return _cached_kernel(function, fastmath={"reassoc", "contract"})


def compiled_with_gil(function: F) -> F:
    """Compile a kernel that keeps the GIL, so that no thread sees the arrays half changed."""
    return _cached_kernel(function, nogil=False)


def _cached_kernel(function: F, **options: Any) -> F:
    kernel: Any = numba.njit(**(NUMBA_OPTIONS | options))(function)
    # This is what `cache=True` does, with numba's own cache.
    kernel._cache = open_cache(function)
    return cast(F, kernel)
