"""Memory for packed weights: in large pages, which are quicker to read, and in order of use."""

import threading

import numpy

from specbook.backends.cpu.writing import CACHE_LINE

SLAB_BYTES = 2**25


class Slabs:
    """Cuts small arrays from large ones. A slab is freed once all that was cut from it is.

    NumPy asks the system for large pages only for an array of some megabytes, and PyTorch never.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.unused = numpy.empty(0, numpy.uint8)

    def take(self, count: int) -> numpy.ndarray:
        """So many bytes, starting on a cache line."""
        with self.lock:
            needed = count + CACHE_LINE
            if len(self.unused) < needed:
                self.unused = numpy.empty(max(needed, SLAB_BYTES), numpy.uint8)
            start = -self.unused.ctypes.data % CACHE_LINE
            taken = self.unused[start : start + count]
            self.unused = self.unused[start + count :]
            return taken


MEMORY = Slabs()
