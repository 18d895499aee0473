"""The launcher of a model on the tuned kernel."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from specbook.backends.cpu.threads import THREADS
from specbook.core import Launcher


class TunedLauncher(Launcher):
    @contextmanager
    def on_free_cores(self) -> Iterator[None]:
        """Hold PyTorch to the kernel's threads. Even its `argmax` would wait for a stopped one."""
        wanted = torch.get_num_threads()
        free = THREADS.count()
        if free == wanted:
            yield
            return
        torch.set_num_threads(free)
        try:
            yield
        finally:
            torch.set_num_threads(wanted)
