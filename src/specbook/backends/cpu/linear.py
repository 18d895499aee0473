"""The tuned product as a PyTorch layer: from tensors to the compiled loops, and back."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby, pairwise
from typing import Any

import numpy
import torch
from torch import Tensor, nn
from torch.nn import functional

from specbook.backends.cpu.addresses import address_of, new_record
from specbook.backends.cpu.instructions import THIS_CPU, InstructionSet
from specbook.backends.cpu.integer_tile import MOST_TOKENS
from specbook.backends.cpu.packed import pack
from specbook.backends.cpu.product import PART, PRODUCT, product_job
from specbook.backends.cpu.threads import THREADS
from specbook.backends.quantised import QuantisedWeight, Weight, stacked

WIDEST_PANEL = 32


class TunedLinear(nn.Module):
    """Our product, with a copy of `weight` [outputs, inputs] and of any `bias` [outputs].

    `weight` may be several matrices, to be stacked. No value is changed by the copy. A quantised
    matrix is multiplied by inputs that are rounded to 8 bits, and any other in float32. The weights
    are frozen, but inputs get their gradients.
    """

    def __init__(
        self,
        weight: Weight | Sequence[Weight],
        bias: Tensor | None = None,
        cpu: InstructionSet = THIS_CPU,
    ) -> None:
        super().__init__()
        weights = weight if isinstance(weight, Sequence) else [weight]
        self.parts = [pack(each, cpu) for each in _stacked_by_format(weights)]
        self.in_features = self.parts[0].inputs
        self.out_features = sum(part.outputs for part in self.parts)
        self.padded_bias = None
        if bias is not None:  # The kernel adds a bias to every output of the last panel.
            self.padded_bias = numpy.pad(bias.float().numpy(force=True), (0, WIDEST_PANEL))
        self(torch.zeros(1, self.in_features, dtype=torch.float32, device="cpu"))  # Compile now.

    @cached_property
    def records(self) -> numpy.ndarray:
        """What the kernel needs to know of each part."""
        records = []
        column = 0
        for part in self.parts:
            record = new_record(
                PART,
                panels=address_of(part.panels),
                panel_count=len(part.panels),
                panel_bytes=part.panels.shape[1],
                panel_outputs=part.panel_outputs,
                inputs=part.inputs,
                bias=0 if self.padded_bias is None else address_of(self.padded_bias[column:]),
                column=column,
                is_last=part is self.parts[-1],
                **part.product_facts(),
            )
            records.append(record)
            column += part.outputs
        return numpy.concatenate(records)

    def __getstate__(self) -> dict[str, Any]:
        # A copy lies at other addresses.
        return {name: value for name, value in super().__getstate__().items() if name != "records"}

    @cached_property
    def columns_written(self) -> int:
        """Its outputs, and whatever fills up a last panel."""
        records = self.records
        return int((records["column"] + records["panel_count"] * records["panel_outputs"]).max())

    @property
    def nbytes(self) -> int:
        return sum(part.panels.nbytes for part in self.parts)

    @property
    def weight(self) -> Tensor:
        """A plain float32 copy of the weights [outputs, inputs]."""
        return torch.cat(
            [part.rows(torch.arange(part.outputs, device="cpu")) for part in self.parts]
        )

    @property
    def bias(self) -> Tensor | None:
        """A copy of the bias [outputs], if it has one."""
        if self.padded_bias is None:
            return None
        return torch.from_numpy(self.padded_bias[: self.out_features].copy())

    def rows(self, ids: Tensor) -> Tensor:
        """The weights [..., inputs] of the outputs `ids` [...], in float32."""
        if len(self.parts) > 1:
            return self.weight[ids]
        return self.parts[0].rows(ids.flatten()).unflatten(0, ids.shape)

    def forward(self, x: Tensor) -> Tensor:
        if x.dtype != torch.float32 or x.shape[-1:] != (self.in_features,):
            # The kernel checks no index, so it would read past the end.
            raise ValueError(
                f"the tuned kernel needs torch.float32 [..., {self.in_features}], "
                f"not {x.dtype} {list(x.shape)}"
            )
        if x.requires_grad and torch.is_grad_enabled():
            return functional.linear(x, self.weight, self.bias)
        leading = x.shape[:-1]
        tokens = numpy.ascontiguousarray(x.numpy(force=True))
        y = self._multiply(tokens.reshape(math.prod(leading), self.in_features))
        return torch.from_numpy(y.reshape(*leading, self.out_features))

    def _multiply(self, x: numpy.ndarray) -> numpy.ndarray:
        """From `x` [tokens, inputs] to [tokens, outputs]."""
        y = numpy.empty((len(x), self.columns_written), numpy.float32)
        arranged = numpy.empty_like(x[:MOST_TOKENS])
        for piece in pieces_of(len(x)):
            job = new_record(
                PRODUCT,
                parts=address_of(self.records),
                tokens=piece.stop - piece.start,
                x=address_of(x[piece]),
                x_width=self.in_features,
                y=address_of(y[piece]),
                y_width=self.columns_written,
                arranged=address_of(arranged),
            )
            THREADS.run(product_job().address, job)
        return numpy.ascontiguousarray(y[:, : self.out_features])

    def extra_repr(self) -> str:
        formats = " and ".join(part.format_name for part in self.parts)
        return f"{self.in_features} to {self.out_features}, stored as {formats}"


def pieces_of(tokens: int) -> Iterator[slice]:
    """So many `tokens`, in pieces of about one size that the kernel can take."""
    count = math.ceil(tokens / MOST_TOKENS)
    edges = [number * tokens // count for number in range(count)]
    for start, stop in pairwise([*edges, tokens]):
        yield slice(start, stop)


def _stacked_by_format(weights: Sequence[Weight]) -> Iterator[Weight]:
    """`weights`, with neighbours of one format made into one matrix."""

    def format_of(weight: Weight) -> object:
        return weight.format if isinstance(weight, QuantisedWeight) else weight.dtype

    for _, group in groupby(weights, key=format_of):
        alike: list[Any] = list(group)
        if len(alike) == 1:
            yield alike[0]
        elif isinstance(alike[0], QuantisedWeight):
            yield stacked(alike)
        else:
            yield torch.cat(alike)
