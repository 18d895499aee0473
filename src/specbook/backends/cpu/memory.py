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
        needed = count + CACHE_LINE
        if needed > SLAB_BYTES:
            return _aligned(numpy.empty(needed, numpy.uint8), count)
        with self.lock:
            if len(self.unused) < needed:
                self.unused = numpy.empty(SLAB_BYTES, numpy.uint8)
            taken = _aligned(self.unused, count)
            self.unused = self.unused[needed:]
        return taken


def _aligned(memory: numpy.ndarray, count: int) -> numpy.ndarray:
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + count]


MEMORY = Slabs()
