"""A backend stores a network's weights and runs its blocks. A user picks one with `kernel=`.

Speculation pays only if a pass over five tokens costs little more than a pass over one. With
PyTorch's product on a CPU it can cost several times more, which is why there is a second backend.
Its parts in `cpu/` are imported late, because they import numba.
"""

import logging
from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor, nn

from specbook.backends.block import Block, FrozenLinear, PortableLinear, Rotation
from specbook.core import Cache, Layout, Model

CONV_1D = ("transformers.pytorch_utils", "Conv1D")
"""A linear layer with its weights transposed. Named, because importing it takes seconds."""

notices = logging.getLogger("specbook")


class Backend:
    """The portable backend, which leaves everything to PyTorch."""

    checks_cheaply = False
    """Whether a pass over a few tokens costs a CPU about what a pass over one does."""

    def bytes_per_weight(self, stored: int, dtype: torch.dtype) -> int:
        """The memory for a weight that was `stored` in so many bytes, to compute in `dtype`."""
        return dtype.itemsize

    def linear(
        self, weight: Tensor, bias: Tensor | None, device: torch.device, dtype: torch.dtype
    ) -> FrozenLinear:
        """A product with a copy of `weight` [outputs, inputs] and of any `bias` [outputs]."""
        if bias is not None:
            bias = bias.to(device, dtype, copy=True)
        return PortableLinear(weight.to(device, dtype, copy=True), bias)

    def convert(self, network: nn.Module) -> None:
        """Give this backend's product to the linear layers inside `network`."""

    def run_blocks(
        self,
        blocks: Sequence[Block],
        x: Tensor,
        rotation: Rotation,
        layout: Layout,
        cache: Cache,
        attention_input: Tensor | None = None,
    ) -> Tensor:
        """Pass the states `x` [rows, tokens, width] through `blocks`, which all see alike.

        A lone block may be given an `attention_input`, as `Block` explains.
        """
        # A prefill needs no mask. Told that it is causal, attention skips half of its work.
        mask = None if layout.is_prefill else layout.additive_mask(x.dtype)
        for block in blocks:
            x = block(x, rotation, mask, layout, cache, attention_input)
        return x


class TunedBackend(Backend):
    """Our own product, and a compiled copy of `Block`, for a CPU."""

    checks_cheaply = True

    def bytes_per_weight(self, stored: int, dtype: torch.dtype) -> int:
        return stored

    def linear(
        self, weight: Tensor, bias: Tensor | None, device: torch.device, dtype: torch.dtype
    ) -> FrozenLinear:
        from specbook.backends.cpu.linear import TunedLinear

        return TunedLinear(weight, bias)

    def convert(self, network: nn.Module) -> None:
        from specbook.backends.cpu.linear import TunedLinear

        # By name, so that each layer is freed as soon as it is replaced.
        names = [name for name, _ in network.named_children()]
        for name in names:
            layer = getattr(network, name)
            kind = type(layer)  # The very class, because a subclass may compute something else.
            if kind is nn.Linear:
                setattr(network, name, TunedLinear(layer.weight, layer.bias))
            elif (kind.__module__, kind.__name__) == CONV_1D:
                setattr(network, name, TunedLinear(layer.weight.T, layer.bias))
            else:
                self.convert(layer)

    def run_blocks(
        self,
        blocks: Sequence[Block],
        x: Tensor,
        rotation: Rotation,
        layout: Layout,
        cache: Cache,
        attention_input: Tensor | None = None,
    ) -> Tensor:
        from specbook.backends.cpu.block import run_compiled, suits_compiled

        run = run_compiled if suits_compiled(x, layout, cache) else super().run_blocks
        return run(blocks, x, rotation, layout, cache, attention_input)


BACKENDS = {"tuned": TunedBackend(), "portable": Backend()}


def backend_of(model: Model) -> Backend:
    """A model of one's own may name any kernel. That is taken to cost what PyTorch's does."""
    return BACKENDS.get(model.kernel, BACKENDS["portable"])


@cache
def tuned_kernel_available() -> bool:
    """Whether numba can compile and run the tuned kernel here. If not, this says why, once."""
    try:
        import numba

        from specbook.backends.cpu.linear import TunedLinear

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
