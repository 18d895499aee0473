"""The tuned product as a PyTorch layer: from tensors to the compiled loops, and back."""

import math

import numpy
import torch
from torch import Tensor, nn
from torch.nn import functional

from specbook.backends.cpu import product
from specbook.backends.cpu.packed import pack
from specbook.backends.cpu.threads import THREADS


class TunedLinear(nn.Module):
    """Our product, in float32, with a copy of `weight` [outputs, inputs] and `bias` [outputs].

    The copy is in 16 bits if that changes no value. It is frozen, but inputs get their gradients.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        super().__init__()
        self.packed = pack(weight.detach())
        self.out_features = self.packed.outputs
        self.in_features = self.packed.inputs
        self.bias = None if bias is None else bias.detach().to(torch.float32, copy=True)
        self(torch.zeros(0, self.in_features, dtype=torch.float32, device="cpu"))  # Compile now.

    @property
    def weight(self) -> Tensor:
        """A plain float32 copy of the weights [outputs, inputs]."""
        return self.rows(torch.arange(self.out_features))

    def rows(self, ids: Tensor) -> Tensor:
        """The weights [ids, inputs] of some of its outputs, in float32."""
        return self.packed.rows(ids)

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
        tokens = tokens.reshape(math.prod(leading), self.in_features)
        with THREADS.lend() as threads:
            y = self.multiply(tokens, threads)
        return torch.from_numpy(y.reshape(*leading, self.out_features))

    def multiply(self, x: numpy.ndarray, threads: int) -> numpy.ndarray:
        """From `x` [tokens, inputs] to [tokens, outputs], on `threads` that have been lent."""
        # A tile takes about as long with one token as it does full.
        tiles = math.ceil(len(x) / product.TILE)
        if tiles * self.in_features * self.out_features < THREADS.least_work:
            threads = 1
        y = self.packed.multiply(x, threads)
        if self.bias is not None:
            y += self.bias.numpy()
        return y

    def extra_repr(self) -> str:
        return f"{self.in_features} to {self.out_features}, as a {type(self.packed).__name__}"
