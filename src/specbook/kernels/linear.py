"""Two kernels for multiplying by a weight matrix: PyTorch's portable one, and our tuned one.

Speculation pays only if a pass over five tokens costs little more than a pass over one. With
PyTorch's product on a CPU it can cost several times more. This module knows what each kernel costs
and how a network gets it. `tuned.py` is imported late, because that imports numba.
"""

import logging
from functools import cache
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional

from specbook.core import Model

CONV_1D = ("transformers.pytorch_utils", "Conv1D")
"""A linear layer with its weights transposed. Named, because importing it takes seconds."""

notices = logging.getLogger("specbook")


class Linear(Protocol):
    """Maps [..., inputs] to [..., outputs] with a `weight` [outputs, inputs]."""

    @property
    def weight(self) -> Tensor: ...

    def __call__(self, x: Tensor) -> Tensor: ...


class PortableLinear:
    """PyTorch's usual product. It runs on any device."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self.weight, self.bias = weight, bias

    def __call__(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight, self.bias)


class Kernel:
    """The portable kernel. `checks_cheaply` says if a few tokens cost a CPU about what one does."""

    checks_cheaply = False

    def bytes_per_weight(self, stored: int, dtype: torch.dtype) -> int:
        """The memory for a weight that was `stored` in so many bytes, to compute in `dtype`."""
        return dtype.itemsize

    def linear(
        self, weight: Tensor, bias: Tensor | None, device: torch.device, dtype: torch.dtype
    ) -> Linear:
        """A product with a copy of `weight` [outputs, inputs] and of any `bias` [outputs]."""
        bias = None if bias is None else bias.to(device, dtype, copy=True)
        return PortableLinear(weight.to(device, dtype, copy=True), bias)

    def convert(self, network: nn.Module) -> None:
        """Give this kernel to the linear layers inside `network`."""


class TunedKernel(Kernel):
    checks_cheaply = True

    def bytes_per_weight(self, stored: int, dtype: torch.dtype) -> int:
        return stored

    def linear(
        self, weight: Tensor, bias: Tensor | None, device: torch.device, dtype: torch.dtype
    ) -> Linear:
        from specbook.kernels.tuned import TunedLinear

        return TunedLinear(weight, bias)

    def convert(self, network: nn.Module) -> None:
        from specbook.kernels.tuned import TunedLinear

        # By name, so that each layer is freed as soon as it is replaced.
        for name in [name for name, _ in network.named_children()]:
            layer = getattr(network, name)
            # Not a subclass, which may compute something else.
            if type(layer) is nn.Linear:
                setattr(network, name, TunedLinear(layer.weight, layer.bias))
            elif (type(layer).__module__, type(layer).__name__) == CONV_1D:
                setattr(network, name, TunedLinear(layer.weight.T, layer.bias))
            else:
                self.convert(layer)


KERNELS = {"tuned": TunedKernel(), "portable": Kernel()}


def kernel_of(model: Model) -> Kernel:
    """A model of one's own may name any kernel. That is taken to cost what PyTorch's does."""
    return KERNELS.get(model.kernel, KERNELS["portable"])


@cache
def tuned_kernel_available() -> bool:
    """Whether numba can compile and run the tuned kernel here. If not, this says why, once."""
    try:
        import numba

        from specbook.kernels.tuned import TunedLinear

        if numba.config.DISABLE_JIT:
            raise RuntimeError("NUMBA_DISABLE_JIT is set")
        x = torch.tensor([[1.0, -2.0]], dtype=torch.float32, device="cpu")
        if TunedLinear(x)(x).item() != 5:
            raise RuntimeError("it gave a wrong product")
    except Exception as error:  # A missing or broken compiler can fail in any way.
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        notices.warning("numba cannot run, so models use the slower portable kernel: %s", reason)
        return False
    return True
