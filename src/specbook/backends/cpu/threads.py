"""Who may use numba's threads, and how many of them."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numba
import torch


class Threads:
    """`with THREADS.lend() as count` lends numba's threads, as many as PyTorch uses.

    One Python thread has them at a time: numba's `workqueue` layer would abort on a second.

    Attributes:
        least_work: The fewest multiplications that are worth sharing among them.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.lent = threading.local()
        self.most = numba.config.NUMBA_NUM_THREADS
        wanted = torch.get_num_threads()
        numba.get_num_threads()  # This starts them, and resets OpenMP's count, which is PyTorch's.
        torch.set_num_threads(wanted)
        # `workqueue` puts its threads to sleep between jobs, and waking them takes longer than they
        # save on a small one. The other layers keep theirs awake.
        self.least_work = 4_000_000 if numba.threading_layer() == "workqueue" else 0

    @contextmanager
    def lend(self) -> Iterator[int]:
        count = min(torch.get_num_threads(), self.most)
        if count != getattr(self.lent, "count", None):  # numba has a count for each Python thread.
            numba.set_num_threads(count)
            self.lent.count = count
        with self.lock:
            yield count

    def after_fork(self) -> None:
        """A forked child has none of its parent's threads, and would wait for them for ever."""
        self.lock = threading.RLock()
        self.most = 1
        torch.set_num_threads(1)


THREADS = Threads()
if hasattr(os, "register_at_fork"):  # Windows cannot fork.
    os.register_at_fork(after_in_child=THREADS.after_fork)
