"""A weight matrix, packed in the order in which the kernel reads it. Each format is a class."""

from typing import ClassVar

import numpy
import torch
from torch import Tensor
from torch.nn import functional

from specbook.backends.cpu import product


class PackedWeight:
    """A copy of `weight` [outputs, inputs], whose values this format holds exactly.

    Attributes:
        panels: [panels, inputs, PANEL], the weights of a few outputs side by side. Zeros fill up
            the last panel.
    """

    dtype: ClassVar[torch.dtype]
    element: ClassVar[numpy.dtype]
    """How the kernel sees one weight. It is compiled once for each of these."""

    def __init__(self, weight: Tensor) -> None:
        self.outputs, self.inputs = weight.shape
        missing = -self.outputs % product.PANEL
        if missing:
            weight = functional.pad(weight, (0, 0, 0, missing))
        arranged = weight.unflatten(0, (-1, product.PANEL)).mT
        memory = aligned_bytes(arranged.numel() * self.dtype.itemsize)
        self.panels = memory.view(self.element).reshape(arranged.shape)
        self._as_tensor().copy_(arranged)

    def _as_tensor(self) -> Tensor:
        """The same memory as `panels`."""
        return torch.from_numpy(self.panels.view(numpy.uint8)).view(self.dtype)

    def rows(self, ids: Tensor) -> Tensor:
        """The weights [ids, inputs] of some outputs, in float32."""
        panel = ids // product.PANEL
        lane = ids % product.PANEL
        return self._as_tensor()[panel, :, lane].float()

    def multiply(self, x: numpy.ndarray, threads: int) -> numpy.ndarray:
        """From `x` [tokens, inputs] to [tokens, outputs]."""
        y = numpy.empty((len(x), self.outputs), numpy.float32)
        product.multiply(x, self.panels, y, threads)
        return y


class BFloat16Weight(PackedWeight):
    dtype = torch.bfloat16
    element = product.BFLOAT16


class Float16Weight(PackedWeight):
    dtype = torch.float16
    element = product.FLOAT16


class Float32Weight(PackedWeight):
    dtype = torch.float32
    element = product.FLOAT32


def pack(weight: Tensor) -> PackedWeight:
    """`weight` [outputs, inputs] in the smallest format that changes none of its values."""
    if _fits(weight, torch.bfloat16):
        return BFloat16Weight(weight)
    if product.READS_FLOAT16 and _fits(weight, torch.float16):
        return Float16Weight(weight)
    return Float32Weight(weight)


def _fits(weight: Tensor, dtype: torch.dtype) -> bool:
    if weight.dtype == dtype:
        return True
    # A few rows at a time, since the first few are nearly always enough to rule a type out.
    return all(torch.equal(part.to(dtype).float(), part.float()) for part in weight.split(64))


def aligned_bytes(count: int) -> numpy.ndarray:
    """So many bytes, starting on a cache line."""
    # NumPy asks for large pages of memory, which are quicker to read, and PyTorch does not.
    memory = numpy.empty(count + product.CACHE_LINE, numpy.uint8)
    start = -memory.ctypes.data % product.CACHE_LINE
    return memory[start : start + count]
