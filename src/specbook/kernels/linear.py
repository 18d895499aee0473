"""Two ways to multiply by a weight matrix: PyTorch's portable one, and our tuned one for CPUs.

Speculation pays only if a pass over five tokens costs little more than a pass over one. With
PyTorch's product on a CPU it can cost several times more. This file is the tuned kernel's PyTorch
side, and `product.py` is the kernel. That is imported late, because it imports numba.
"""

import logging
import math
from functools import cache
from typing import Protocol

import numpy
import torch
from torch import Tensor, nn
from torch.nn import functional

KERNELS = ("tuned", "portable")
STORED_AS = {torch.bfloat16: torch.uint16, torch.float16: torch.int16, torch.float32: torch.float32}
"""numba has no 16-bit floats, so they go to it as integers. The kind of integer says which."""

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

    def __init__(self, weight: Tensor) -> None:
        self.weight = weight

    def __call__(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight)


class TunedLinear(nn.Module):
    """Our product, in float32, with a copy of `weight` [outputs, inputs] and `bias` [outputs].

    The copy is in 16 bits if that changes no value. It is frozen, but inputs get their gradients.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        from specbook.kernels import product, runtime

        super().__init__()
        self.out_features, self.in_features = weight.shape
        self.bias = None if bias is None else bias.detach().to(torch.float32, copy=True)
        weight = _narrowest(weight.detach(), product.READS_FLOAT16)
        self.stored_dtype = weight.dtype
        self.panels = _as_panels(weight, product.PANEL, product.CACHE_LINE)
        with runtime.THREADS as threads:  # Any compiling happens now, and not in the first pass.
            self.multiply(numpy.zeros((0, self.in_features), numpy.float32), threads)

    @property
    def weight(self) -> Tensor:
        """A plain float32 copy of the weights [outputs, inputs]."""
        rows = torch.from_numpy(self.panels).view(self.stored_dtype).transpose(1, 2).flatten(0, 1)
        return rows[: self.out_features].to(torch.float32, copy=True)

    def forward(self, x: Tensor) -> Tensor:
        from specbook.kernels.runtime import THREADS

        if x.dtype != torch.float32 or x.shape[-1:] != (self.in_features,):
            # The kernel checks no index, so it would read past the end.
            wanted, given = f"[..., {self.in_features}]", f"{x.dtype} {list(x.shape)}"
            raise ValueError(f"the tuned kernel needs torch.float32 {wanted}, not {given}")
        if x.requires_grad and torch.is_grad_enabled():
            return functional.linear(x, self.weight, self.bias)
        *leading, inputs = x.shape
        tokens = numpy.ascontiguousarray(x.numpy(force=True)).reshape(math.prod(leading), inputs)
        with THREADS as threads:
            y = self.multiply(tokens, threads)
        return torch.from_numpy(y.reshape(*leading, self.out_features))

    def multiply(self, x: numpy.ndarray, threads: int) -> numpy.ndarray:
        """From `x` [tokens, inputs] to [tokens, outputs], for a caller that holds `THREADS`."""
        from specbook.kernels import product, runtime

        y = numpy.empty((len(x), self.out_features), numpy.float32)
        tiles = -(-len(x) // product.TILE)  # A tile takes about as long with one token as full.
        threads = runtime.THREADS.for_work(tiles * self.panels.size, threads)
        product.multiply(x, self.panels, y, threads)
        if self.bias is not None:
            y += self.bias.numpy()
        return y

    def extra_repr(self) -> str:
        return f"{self.in_features} to {self.out_features}, stored as {self.stored_dtype}"


def _as_panels(weight: Tensor, panel: int, alignment: int) -> numpy.ndarray:
    """`weight` [outputs, inputs] as [panels, inputs, panel]. Zeros fill up the last panel."""
    if missing := -len(weight) % panel:
        weight = functional.pad(weight, (0, 0, 0, missing))
    arranged = weight.unflatten(0, (-1, panel)).mT.view(STORED_AS[weight.dtype])
    # NumPy asks for large pages of memory, which are quicker to read, and PyTorch does not.
    memory = numpy.empty(weight.nbytes + alignment, numpy.uint8)
    aligned = memory[-memory.ctypes.data % alignment :][: weight.nbytes]
    panels = torch.from_numpy(aligned).view(arranged.dtype).view(arranged.shape)
    return panels.copy_(arranged).numpy()


def _narrowest(weight: Tensor, reads_float16: bool) -> Tensor:
    """`weight` [outputs, inputs] in the smallest type that the kernel reads and that holds it."""
    for dtype in (torch.bfloat16, torch.float16) if reads_float16 else (torch.bfloat16,):
        if weight.dtype == dtype:
            return weight
        # A few rows are nearly always enough to rule a type out.
        if all(torch.equal(part.to(dtype).float(), part.float()) for part in weight.split(64)):
            return weight.to(dtype)
    return weight.float()


@cache
def tuned_kernel_available() -> bool:
    """Whether numba can compile and run the tuned kernel here. If not, this says why, once."""
    try:
        import numba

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


def make_linear(weight: Tensor, kernel: str, device: torch.device, dtype: torch.dtype) -> Linear:
    """A product with a copy of `weight` [outputs, inputs]."""
    if kernel == "tuned":
        return TunedLinear(weight)
    return PortableLinear(weight.to(device, dtype, copy=True))


def use_tuned_kernel(network: nn.Module) -> None:
    """Replace each `nn.Linear` inside `network`, and each of GPT-2's `Conv1D`, one at a time."""
    # By name, so that each layer is freed as soon as it is replaced.
    for name in [name for name, _ in network.named_children()]:
        layer = getattr(network, name)
        # Not a subclass, which may compute something else.
        if type(layer) is nn.Linear:
            setattr(network, name, TunedLinear(layer.weight, layer.bias))
        elif (type(layer).__module__, type(layer).__name__) == CONV_1D:
            setattr(network, name, TunedLinear(layer.weight.T, layer.bias))
        else:
            use_tuned_kernel(layer)
