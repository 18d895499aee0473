"""A weight matrix, packed in the order in which the kernel reads it. Each layout is a class."""

from abc import ABC, abstractmethod
from typing import Any

import numpy
import torch
from torch import Tensor
from torch.nn import functional

from specbook.backends.cpu.float_tile import float_product
from specbook.backends.cpu.instructions import READS_FLOAT16, THIS_CPU, InstructionSet
from specbook.backends.cpu.integer_tile import STEPS, integer_product, planes_of, section_bytes
from specbook.backends.cpu.memory import MEMORY
from specbook.backends.quantised import QuantisedWeight, Weight

PANELS_AT_ONCE = 16
"""Quantised weights are packed so many panels at a time, so that they stay in the CPU's cache."""


class PackedWeight(ABC):
    """A matrix [outputs, inputs], as panels of `panel_outputs` rows. Zeros fill up the last.

    Attributes:
        format_name: How its values are stored, such as "bfloat16" or "Q4_0".
        panels: [panels, bytes], uint8.
    """

    format_name: str

    def __init__(self, shape: torch.Size, panel_outputs: int, panel_bytes: int) -> None:
        self.outputs, self.inputs = shape
        self.panel_outputs = panel_outputs
        count = (self.outputs + panel_outputs - 1) // panel_outputs
        self.panels = MEMORY.take(count * panel_bytes).reshape(count, panel_bytes)

    @abstractmethod
    def rows(self, ids: Tensor) -> Tensor:
        """The weights [ids, inputs] of some outputs, in float32."""

    @abstractmethod
    def product_facts(self) -> dict[str, Any]:
        """The fields of its `PART` record that depend on its format. This compiles its product."""

    def _in_panels(self, rows: Tensor) -> Tensor:
        """`rows` [outputs, ...] as [panels, panel_outputs, ...]."""
        missing = -len(rows) % self.panel_outputs
        if missing:
            rows = functional.pad(rows, (0, 0, 0, missing))
        return rows.unflatten(0, (-1, self.panel_outputs))


class FloatWeight(PackedWeight):
    """`weight` in `dtype`, which must hold its values exactly. A panel is [inputs, outputs]."""

    def __init__(self, weight: Tensor, dtype: torch.dtype, cpu: InstructionSet = THIS_CPU) -> None:
        super().__init__(
            weight.shape, cpu.float_panel, weight.shape[1] * cpu.float_panel * dtype.itemsize
        )
        self.dtype = dtype
        self.format_name = str(dtype).removeprefix("torch.")
        self.cpu = cpu
        halves = self._in_panels(weight).unflatten(1, (2, cpu.lanes))
        self._by_output().copy_(halves)

    def _by_output(self) -> Tensor:
        """A view of `panels` as [panels, 2, lanes, inputs]: each has two vectors of outputs."""
        values = torch.from_numpy(self.panels).view(self.dtype).unflatten(1, (self.inputs, -1))
        if self.dtype == torch.bfloat16:  # The kernel reads the two vectors as one of pairs.
            return values.unflatten(2, (-1, 2)).permute(0, 3, 2, 1)
        return values.unflatten(2, (2, -1)).permute(0, 2, 3, 1)

    def rows(self, ids: Tensor) -> Tensor:
        panel = ids // self.panel_outputs
        half = ids % self.panel_outputs // self.cpu.lanes
        lane = ids % self.cpu.lanes
        return self._by_output()[panel, half, lane].float()

    def product_facts(self) -> dict[str, Any]:
        function = float_product(self.format_name, self.cpu.name)
        return {"function": function.address, "tile": self.cpu.float_tile, "zero": 0, "group": 0}


class IntegerWeight(PackedWeight):
    """A quantised `weight`, with every stored value kept. `section_bytes` describes a panel."""

    def __init__(self, weight: QuantisedWeight, cpu: InstructionSet = THIS_CPU) -> None:
        self.format = weight.format
        self.format_name = weight.format.name
        self.cpu = cpu
        self.spans = weight.shape[1] // self.format.span
        self.section_bytes = section_bytes(self.format, cpu.integer_panel)
        panel_bytes = self.spans * sum(self.section_bytes.values())
        super().__init__(weight.shape, cpu.integer_panel, panel_bytes)

        sections = self._sections()
        for first in range(0, len(self.panels), PANELS_AT_ONCE):
            panels = slice(first, first + PANELS_AT_ONCE)
            rows = weight[panels.start * self.panel_outputs : panels.stop * self.panel_outputs]
            for name, part in rows.tensors().items():
                if name == "codes":
                    part = _into_planes(part, self.format.bits)
                by_span = self._in_panels(part).unflatten(2, (self.spans, -1))
                sections[name][panels] = by_span.numpy()

    def _sections(self) -> dict[str, numpy.ndarray]:
        """Views of `panels`, each as [panels, outputs, spans, what an output has in a span]."""
        by_span = self.panels.reshape(len(self.panels), self.spans, -1)
        # Four neighbouring codes stay together, so they are moved as one word.
        dtypes = {"scales": numpy.float16, "minimums": numpy.float16, "codes": numpy.int32}
        sections = {}
        start = 0
        for name, size in self.section_bytes.items():
            if size:
                values = by_span[:, :, start : start + size].view(dtypes.get(name, numpy.int8))
                values = values.reshape(len(self.panels), self.spans, -1, self.panel_outputs)
                sections[name] = values.transpose(0, 3, 1, 2)
            start += size
        return sections

    def rows(self, ids: Tensor) -> Tensor:
        panel, lane = numpy.divmod(ids.numpy(), self.panel_outputs)
        parts = {}
        for name, section in self._sections().items():
            parts[name] = torch.from_numpy(numpy.ascontiguousarray(section[panel, lane])).flatten(1)
        parts["codes"] = _out_of_planes(parts["codes"], self.format.bits)
        return QuantisedWeight(self.format, **parts).widened()

    def product_facts(self) -> dict[str, Any]:
        function = integer_product(self.format_name, self.cpu.name)
        zero = self.format.zero
        return {"function": function.address, "tile": 0, "zero": zero, "group": self.format.group}


def _into_planes(codes: Tensor, bits: int) -> Tensor:
    """`codes` [rows, inputs], with a byte for each, as words [rows, blocks * bits] of four."""
    steps = codes.contiguous().view(torch.int32).unflatten(1, (-1, STEPS))  # [rows, blocks, steps]
    if bits == 8:
        return steps.flatten(1)
    planes = []
    lower_bits = 0
    for width in planes_of(bits):
        own_bits = (steps >> lower_bits) & _in_every_byte(width)
        rounds = own_bits.split(width, dim=-1)
        plane = rounds[0]
        for number, later in enumerate(rounds[1:], start=1):
            plane = plane | (later << (number * width))
        planes.append(plane)
        lower_bits += width
    return torch.cat(planes, dim=-1).flatten(1)


def _out_of_planes(words: Tensor, bits: int) -> Tensor:
    """The reverse of `_into_planes`."""
    if bits == 8:
        return words.view(torch.uint8)
    planes = words.unflatten(1, (-1, bits)).split(planes_of(bits), dim=-1)
    steps = words.new_zeros(len(words), words.shape[1] // bits, STEPS)
    lower_bits = 0
    for plane in planes:
        width = plane.shape[-1]
        rounds = [plane >> shift for shift in range(0, 8, width)]
        steps |= (torch.cat(rounds, dim=-1) & _in_every_byte(width)) << lower_bits
        lower_bits += width
    return steps.flatten(1).view(torch.uint8)


def _in_every_byte(width: int) -> int:
    """A word whose four bytes each have their lowest `width` bits set."""
    return (2**width - 1) * 0x01010101


def pack(weight: Weight, cpu: InstructionSet = THIS_CPU) -> PackedWeight:
    """`weight` [outputs, inputs] in the smallest layout that changes none of its values."""
    if isinstance(weight, QuantisedWeight):
        return IntegerWeight(weight, cpu)
    weight = weight.detach()
    if _fits(weight, torch.bfloat16):
        return FloatWeight(weight, torch.bfloat16, cpu)
    if READS_FLOAT16 and _fits(weight, torch.float16):
        return FloatWeight(weight, torch.float16, cpu)
    return FloatWeight(weight, torch.float32, cpu)


def _fits(weight: Tensor, dtype: torch.dtype) -> bool:
    if weight.dtype == dtype:
        return True
    # A few rows at a time, since the first few are nearly always enough to rule a type out.
    return all(torch.equal(part.to(dtype).float(), part.float()) for part in weight.split(64))
