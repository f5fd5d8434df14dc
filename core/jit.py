"""The numba settings that every kernel shares."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core import event
from numba.extending import register_jitable

from shardfm.core.kernel_cache import KernelCache

# Kernels allocate nothing, so they can do without numba's reference counting (_nrt).
_SETTINGS = {"error_model": "numpy", "_nrt": False}


def kernel(function: Callable[..., Any], variant: str = "") -> Callable[..., Any]:
    """Compile a function that Python calls. It runs without the GIL.

    Each closure names its `variant`, or two processes could save theirs to one cache file.
    """
    function.__qualname__ += variant
    compiled = numba.njit(nogil=True, **_SETTINGS)(function)
    with suppress(OSError):  # With no folder to write to, each process compiles it.
        compiled._cache = KernelCache(function)
    return compiled


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function into each kernel that calls it."""
    return register_jitable(forceinline=True, **_SETTINGS)(function)


def on_first_compile(notify: Callable[[], None]) -> None:
    """Call `notify` once, if a kernel is ever missing from the disk cache."""
    pending = [notify]

    class Listener(event.Listener):
        def on_start(self, _: object) -> None:
            while pending:
                pending.pop()()

        def on_end(self, _: object) -> None:
            pass

    event.register("numba:compile", Listener())
