"""Which of PyTorch's attention kernels suit CUDA."""

import threading

from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

LOCK = threading.RLock()
"""Threads take turns: they share static caches, graphs and PyTorch's choice of attention."""


def cuda_attention(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
    """Attention over [rows, heads, tokens, head_size]. With no `mask` it is causal."""
    # The fused kernel takes a mask or shared heads, but not both.
    group = queries.shape[1] // keys.shape[1]
    if group > 1:
        keys = keys.repeat_interleave(group, dim=1)
        values = values.repeat_interleave(group, dim=1)
    # Not cuDNN's, which plans afresh for every new length of text.
    with LOCK, sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
        return functional.scaled_dot_product_attention(
            queries, keys, values, attn_mask=mask, is_causal=mask is None
        )
