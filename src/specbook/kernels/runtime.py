"""How our numba functions are compiled, cached and given threads. It knows no arithmetic."""

import logging
import os
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import torch
from numba.core import codegen, event
from numba.core.cpu_options import ParallelOptions

ONLY_PRANGE = ParallelOptions({"numpy": False, "comprehension": False, "reduction": False})
"""Only a `prange` loop gets threads. By default numba would start them for `numpy.zeros` too."""

notices = logging.getLogger("specbook")


def cpu_features() -> set[str]:
    """The instruction sets that numba compiles for, under LLVM's names, such as "avx2"."""
    listed = numba.config.CPU_FEATURES  # None, unless the user has set NUMBA_CPU_FEATURES.
    listed = codegen.get_host_cpu_features() if listed is None else listed
    return {name[1:] for name in listed.split(",") if name.startswith("+")}


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """A decorator that compiles a function on its first call, and keeps the result on disk.

    numba compiles again only when that function's own file changes. So a compiled function must
    call no compiled function, and read no constant, from another file.
    """
    jit = partial(numba.njit, nogil=True, error_model="numpy", **options)

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return jit(cache=True)(function)
        except RuntimeError:  # Neither the package's folder nor the user's cache can be written.
            return jit()(function)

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


class _Threads:
    """`with THREADS as count` lends numba's threads, as many as PyTorch is set to use.

    One Python thread has them at a time: numba's `workqueue` layer would abort on a second.
    """

    def __init__(self) -> None:
        self.lock, self.lent = threading.RLock(), threading.local()
        self.most = numba.config.NUMBA_NUM_THREADS
        wanted = torch.get_num_threads()
        numba.get_num_threads()  # This starts them, and resets OpenMP's count, which is PyTorch's.
        torch.set_num_threads(wanted)
        # `workqueue` puts its threads to sleep between jobs, and waking them takes longer than they
        # save on a small one. The other layers keep theirs awake.
        self.least_work = 4_000_000 if numba.threading_layer() == "workqueue" else 0

    def __enter__(self) -> int:
        count = min(torch.get_num_threads(), self.most)
        if count != getattr(self.lent, "count", None):  # numba has a count for each Python thread.
            numba.set_num_threads(count)
            self.lent.count = count
        self.lock.acquire()
        return count

    def __exit__(self, *_: object) -> None:
        self.lock.release()

    def for_work(self, multiply_adds: int, count: int) -> int:
        """How many of `count` threads a job of this size should use."""
        return count if multiply_adds >= self.least_work else 1

    def after_fork(self) -> None:
        """A forked child has none of its parent's threads, and would wait for them for ever."""
        self.lock, self.most = threading.RLock(), 1
        torch.set_num_threads(1)


THREADS = _Threads()
event.register("numba:compile", _CompilingNotice())
if hasattr(os, "register_at_fork"):  # Windows cannot fork.
    os.register_at_fork(after_in_child=THREADS.after_fork)
