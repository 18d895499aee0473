"""How our numba functions are compiled and cached. It knows no arithmetic."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core import event
from numba.core.ccallback import CFunc

from specbook.backends.cpu.disk_cache import DiskCache

notices = logging.getLogger("specbook")


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """A decorator that compiles a function on its first call, and keeps the result on disk."""

    def decorate(function: Callable[..., Any]) -> Any:
        dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
        _keep_on_disk(dispatcher, function)
        return dispatcher

    return decorate


def helper(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """A decorator for a function that only compiled code calls, and that is stored inside it."""
    return numba.njit(
        error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, **options
    )


def callback(function: Callable[..., None]) -> CFunc:
    """`function`, whose arguments are all whole numbers, compiled to be called by its `address`."""
    arguments = (numba.int64,) * function.__code__.co_argcount
    result = CFunc(function, (arguments, numba.void), locals={}, options={"error_model": "numpy"})
    _keep_on_disk(result, function)
    result.compile()
    return result


def _keep_on_disk(compiler: Any, function: Callable[..., Any]) -> None:
    # It raises this if neither the package's folder nor the user's cache can be written.
    with suppress(RuntimeError):
        compiler._cache = DiskCache(function)  # Where `cache=True` would put numba's own.


class _CompilingNotice(event.Listener):
    """Says why the first load is slow. numba announces only what it did not find on disk."""

    has_spoken = False

    def on_start(self, started: event.Event) -> None:
        is_ours = started.data["dispatcher"].__module__.startswith(__package__)
        if is_ours and not self.has_spoken:
            self.has_spoken = True
            notices.warning("Compiling the tuned kernel for this CPU: up to half a minute, once.")

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _CompilingNotice())
