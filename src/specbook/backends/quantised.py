"""Weights of a few bits each: small whole numbers, and a scale for each block of them.

The formats are llama.cpp's, under its names, so a GGUF file's values fit them exactly. This module
has their meaning. `cpu/packed.py` has the order in which the kernel stores them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

import torch
from torch import Tensor

BLOCK = 32
"""How many neighbouring weights of a row make a block. The kernel rounds activations likewise."""
ROWS_AT_ONCE = 256
"""A matrix is converted so many rows at a time, so that the steps find them in the CPU's cache."""


class Format(NamedTuple):
    """A weight is `scale * (code - zero) + minimum`, where the code has so many `bits`.

    Attributes:
        span: How many weights share a 16-bit scale, and a 16-bit minimum if it `has_minimum`.
        group: If this is less than `span`, each group of so many weights multiplies that scale,
            and that minimum, by a small whole number of its own.
    """

    name: str
    bits: int
    zero: int = 0
    has_minimum: bool = False
    span: int = BLOCK
    group: int = BLOCK

    @property
    def has_groups(self) -> bool:
        return self.group < self.span


Q8_0 = Format("Q8_0", bits=8, zero=128)
Q4_0 = Format("Q4_0", bits=4, zero=8)
Q5_0 = Format("Q5_0", bits=5, zero=16)
Q4_1 = Format("Q4_1", bits=4, has_minimum=True)
Q5_1 = Format("Q5_1", bits=5, has_minimum=True)
Q4_K = Format("Q4_K", bits=4, has_minimum=True, span=256)
Q5_K = Format("Q5_K", bits=5, has_minimum=True, span=256)
Q6_K = Format("Q6_K", bits=6, zero=32, span=256, group=16)
FORMATS = {each.name: each for each in (Q8_0, Q4_0, Q5_0, Q4_1, Q5_1, Q4_K, Q5_K, Q6_K)}

ROUNDINGS = {"int8": Q8_0, "int4": Q4_0}
"""What `weights=` may ask for."""


@dataclass(frozen=True)
class QuantisedWeight:
    """A matrix [outputs, inputs] in some `format`. A part that the format lacks is None.

    Attributes:
        codes: [outputs, inputs], uint8.
        scales, minimums: [outputs, inputs / span], float16.
        group_scales, group_minimums: [outputs, inputs / group], int8.
    """

    format: Format
    codes: Tensor
    scales: Tensor
    minimums: Tensor | None = None
    group_scales: Tensor | None = None
    group_minimums: Tensor | None = None

    @property
    def shape(self) -> torch.Size:
        return self.codes.shape

    def tensors(self) -> dict[str, Tensor]:
        """The parts that it has, by name."""
        parts = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: part for name, part in parts.items() if isinstance(part, Tensor)}

    def __getitem__(self, rows: Tensor | slice) -> "QuantisedWeight":
        """Some of its rows."""
        parts = {name: part[rows] for name, part in self.tensors().items()}
        return QuantisedWeight(self.format, **parts)

    def widened(self) -> Tensor:
        """Its values [outputs, inputs], in float32."""
        groups = self.codes.unflatten(1, (-1, self.format.group)).float() - self.format.zero
        values = groups * self._by_group(self.scales, self.group_scales)
        if self.minimums is not None:
            values += self._by_group(self.minimums, self.group_minimums)
        return values.flatten(1)

    def _by_group(self, by_span: Tensor, multipliers: Tensor | None) -> Tensor:
        """[outputs, groups, 1]: each group's scale, or its minimum."""
        values = by_span.float().repeat_interleave(self.format.span // self.format.group, dim=1)
        if multipliers is not None:
            values = values * multipliers
        return values[:, :, None]


Weight = Tensor | QuantisedWeight


def widened(weight: Weight) -> Tensor:
    """`weight` [outputs, inputs] as floating-point numbers."""
    return weight.widened() if isinstance(weight, QuantisedWeight) else weight


def stacked(weights: Sequence[QuantisedWeight]) -> QuantisedWeight:
    """The rows of all of `weights`, which have one format."""
    if len(weights) == 1:
        return weights[0]
    parts = [each.tensors() for each in weights]
    tensors = {name: torch.cat([each[name] for each in parts]) for name in parts[0]}
    return QuantisedWeight(weights[0].format, **tensors)


def rounded(weight: Weight, to: Format | None) -> Weight:
    """`weight` [outputs, inputs] as `Q8_0` or `Q4_0`. None leaves it as it is.

    So is a matrix that is quantised already, or whose rows are no whole number of blocks.
    """
    if to is None or isinstance(weight, QuantisedWeight) or weight.shape[1] % BLOCK:
        return weight
    return stacked([_round_rows(rows, to) for rows in weight.detach().split(ROWS_AT_ONCE)])


def _round_rows(weight: Tensor, to: Format) -> QuantisedWeight:
    blocks = weight.float().unflatten(1, (-1, BLOCK))  # [rows, blocks, BLOCK]
    lowest = blocks.amin(-1, keepdim=True)
    highest = blocks.amax(-1, keepdim=True)
    if to.bits == 8:
        scales = torch.maximum(highest, -lowest) / 127
    else:
        # Four bits run from -8 to 7. The weight that is furthest from 0 gets the longer side.
        furthest = torch.where(highest > -lowest, highest, lowest)
        scales = furthest / -to.zero
    scales = scales.half()
    steps = blocks / scales.float().where(scales != 0, 1)
    codes = steps.round_().add_(to.zero).clamp_(0, 2**to.bits - 1)
    return QuantisedWeight(to, codes.to(torch.uint8).flatten(1), scales[:, :, 0])
