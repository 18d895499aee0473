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

from specbook.backends.block import Block, FrozenLinear, PortableLinear, RMSNorm, Rotation
from specbook.backends.quantised import Q8_0, Format, Weight, rounded, widened
from specbook.core import Cache, Launcher, Layout, Model

CONV_1D = ("transformers.pytorch_utils", "Conv1D")
"""A linear layer with its weights transposed. Named, because importing it takes seconds."""
CACHED_BYTES = 2_000_000
"""Weights of less than this stay in a CPU's cache, so fewer bits would save nothing."""

notices = logging.getLogger("specbook")


class Backend:
    """The portable backend, which leaves everything to PyTorch."""

    checks_cheaply = False
    """Whether a pass over a few tokens costs a CPU about what a pass over one does."""

    def bytes_per_weight(self, stored: float, dtype: torch.dtype) -> float:
        """The memory for a weight that was `stored` in so many bytes, to compute in `dtype`."""
        return dtype.itemsize

    def linear(
        self,
        weights: Sequence[Weight],
        bias: Tensor | None,
        device: torch.device,
        dtype: torch.dtype,
    ) -> FrozenLinear:
        """A product with a copy of `weights`, stacked [outputs, inputs], and of any `bias`."""
        if bias is not None:
            bias = bias.to(device, dtype, copy=True)
        weight = torch.cat([widened(each).to(device, dtype) for each in weights])
        return PortableLinear(weight, bias)

    def convert(self, network: nn.Module, rounding: Format | None = None) -> None:
        """Give this backend's product to the linear layers inside `network`."""

    def drafters_rounding(self, weight_bytes: int) -> Format | None:
        """The format in which a drafter of this size is fastest here. None is the one it has."""
        return None

    def cpu_launcher(self) -> Launcher:
        return Launcher()

    def norm(self, norm: RMSNorm, x: Tensor) -> Tensor:
        """`norm` of each of the vectors `x` [..., width]."""
        return norm(x)

    def run_blocks(
        self,
        blocks: Sequence[Block],
        x: Tensor,
        frequencies: Tensor,
        layout: Layout,
        cache: Cache,
        attention_input: Tensor | None = None,
    ) -> Tensor:
        """Pass the states `x` [rows, tokens, width] through `blocks`, which all see alike.

        A lone block may be given an `attention_input`, as `Block` explains.
        """
        rotation = Rotation.at(layout.positions, frequencies, x.dtype)
        # A prefill needs no mask. Told that it is causal, attention skips half of its work.
        mask = None if layout.is_prefill else layout.additive_mask(x.dtype)
        for block in blocks:
            x = block(x, rotation, mask, layout, cache, attention_input)
        return x


class TunedBackend(Backend):
    """Our own product, and a compiled copy of `Block`, for a CPU."""

    checks_cheaply = True

    def bytes_per_weight(self, stored: float, dtype: torch.dtype) -> float:
        return stored

    def linear(
        self,
        weights: Sequence[Weight],
        bias: Tensor | None,
        device: torch.device,
        dtype: torch.dtype,
    ) -> FrozenLinear:
        from specbook.backends.cpu.linear import TunedLinear

        return TunedLinear(weights, bias)

    def convert(self, network: nn.Module, rounding: Format | None = None) -> None:
        from specbook.backends.cpu.linear import TunedLinear

        # By name, so that each layer is freed as soon as it is replaced.
        names = [name for name, _ in network.named_children()]
        for name in names:
            layer = getattr(network, name)
            kind = type(layer)  # The very class, because a subclass may compute something else.
            is_transposed = (kind.__module__, kind.__name__) == CONV_1D
            if kind is nn.Linear or is_transposed:
                weight = layer.weight.T if is_transposed else layer.weight
                setattr(network, name, TunedLinear(rounded(weight, rounding), layer.bias))
            else:
                self.convert(layer, rounding)

    def drafters_rounding(self, weight_bytes: int) -> Format | None:
        from specbook.backends.cpu.instructions import THIS_CPU

        # With no instruction that multiplies bytes, 8 bits would cost more than they save.
        if THIS_CPU.dot == "plain" or weight_bytes < CACHED_BYTES:
            return None
        return Q8_0

    def cpu_launcher(self) -> Launcher:
        from specbook.backends.cpu.launcher import TunedLauncher

        return TunedLauncher()

    def norm(self, norm: RMSNorm, x: Tensor) -> Tensor:
        from specbook.backends.cpu.fused import rms_norm

        if x.requires_grad:
            return norm(x)
        vectors = x.flatten(0, -2).contiguous().numpy()
        normed = rms_norm(vectors, norm.gain.numpy(force=True), norm.epsilon)
        return torch.from_numpy(normed).view(x.shape)

    def run_blocks(
        self,
        blocks: Sequence[Block],
        x: Tensor,
        frequencies: Tensor,
        layout: Layout,
        cache: Cache,
        attention_input: Tensor | None = None,
    ) -> Tensor:
        from specbook.backends.cpu.block import run_compiled

        # The compiled layers have no gradients, and write straight into the cache's memory.
        if x.requires_grad or not isinstance(cache, Cache):
            return super().run_blocks(blocks, x, frequencies, layout, cache, attention_input)
        return run_compiled(blocks, x, frequencies, layout, cache, attention_input)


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
