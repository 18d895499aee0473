"""How our numba functions are compiled and cached. It knows no arithmetic."""

import logging
import platform
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core import codegen, event
from numba.core.cpu_options import ParallelOptions

from specbook.backends.cpu.disk_cache import DiskCache

ONLY_PRANGE = ParallelOptions({"numpy": False, "comprehension": False, "reduction": False})
"""Only a `prange` loop gets threads. By default numba would start them for `numpy.zeros` too."""

notices = logging.getLogger("specbook")


def cpu_features() -> set[str]:
    """The instruction sets that numba compiles for, under LLVM's names, such as "avx2"."""
    listed = numba.config.CPU_FEATURES  # None, unless the user has set NUMBA_CPU_FEATURES.
    listed = codegen.get_host_cpu_features() if listed is None else listed
    # Every 64-bit Arm has NEON, but LLVM lists it only where the system says so.
    implied = {"neon"} if platform.machine().lower() in ("aarch64", "arm64") else set()
    return implied | {name[1:] for name in listed.split(",") if name.startswith("+")}


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """A decorator that compiles a function on its first call, and keeps the result on disk.

    numba compiles again only when that function's own file changes. So a compiled function must
    call no compiled function, and read no constant, from another file.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
        # It raises this if neither the package's folder nor the user's cache can be written.
        with suppress(RuntimeError):
            dispatcher._cache = DiskCache(function)  # Where `cache=True` would put numba's own.
        return dispatcher

    return decorate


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
