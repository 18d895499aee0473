"""The layers of `llama.py` again, as the tuned kernel runs them: nine calls a layer.

It knows the order of a layer's steps. `kernels/fused.py` has their arithmetic.
"""

from collections.abc import Sequence
from typing import Any

import numpy
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from specbook.core.cache import Cache
from specbook.core.layout import Layout
from specbook.kernels.fused import attend, gated, rms_norm, rotate_and_store
from specbook.kernels.runtime import THREADS


def run_fused(
    blocks: Sequence[Any], x: Tensor, cos: Tensor, sin: Tensor, layout: Layout, cache: Cache,
    is_long_prompt: bool,
) -> Tensor:  # fmt: skip
    """Pass `x` [rows, tokens, width] through `blocks`, whose products are all `TunedLinear`.

    `cos` and `sin` are [rows, 1, tokens, head_size]. `is_long_prompt` is for one row's first pass.
    """
    # Padding is left out, and the tokens of all the rows are laid end to end.
    is_real = numpy.ones(x.shape[:2], bool) if layout.real is None else layout.real.numpy()
    rows = is_real.nonzero()[0] + (layout.rows.start or 0)
    per_token = x, cos[:, 0], sin[:, 0], layout.mask[:, 0], layout.slots
    states, cosines, sines, mask, slots = (each.detach().numpy()[is_real] for each in per_token)
    head_size = cos.shape[-1]

    def normed(norm: Any) -> numpy.ndarray:
        return rms_norm(states, norm.gain.numpy(force=True), norm.epsilon)

    with THREADS as threads:
        for block in blocks:
            places = rows, slots, *_stored(cache, block.layer, block.kv_heads, head_size)
            qkv = block.qkv.multiply(normed(block.attention_norm), threads)
            qkv = qkv.reshape(len(states), -1, head_size)
            rotate_and_store(qkv, cosines, sines, *places)
            if is_long_prompt:
                mixed = _attend_to_prompt(qkv, block.heads, block.kv_heads)
            else:
                work = 2 * mask.size * block.heads * head_size
                mixed = attend(qkv, mask, *places, THREADS.for_work(work, threads))
            states += block.attention_out.multiply(mixed, threads)
            gate_up = block.gate_up.multiply(normed(block.mlp_norm), threads)
            states += block.down.multiply(gated(gate_up), threads)

    padded = numpy.zeros(x.shape, numpy.float32)
    padded[is_real] = states
    return torch.from_numpy(padded)


def _attend_to_prompt(qkv: numpy.ndarray, heads: int, kv_heads: int) -> numpy.ndarray:
    """PyTorch's attention [tokens, heads * head_size], for `qkv` with no text before it."""
    by_head = torch.from_numpy(qkv).transpose(0, 1)[None]
    queries, keys, values = by_head.split_with_sizes([heads, kv_heads, kv_heads], 1)
    mixed = scaled_dot_product_attention(queries, keys, values, is_causal=True, enable_gqa=True)
    return mixed[0].transpose(0, 1).flatten(1).contiguous().numpy()


def _stored(
    cache: Cache, layer: int, kv_heads: int, head_size: int
) -> tuple[numpy.ndarray, numpy.ndarray]:
    """A layer's keys and values [rows, kv_heads, slots, head_size], for the kernel to write to."""
    if layer not in cache.keys:
        like = torch.empty(0, kv_heads, 0, head_size, dtype=torch.float32, device="cpu")
        cache.keys[layer], cache.values[layer] = cache._allocate(like), cache._allocate(like)
    keys, values = cache.keys[layer].numpy(force=True), cache.values[layer].numpy(force=True)
    # The kernel checks no index, so it would write past the end.
    if not keys.shape[1::2] == values.shape[1::2] == (kv_heads, head_size):
        raise ValueError("this cache holds another model's keys and values")
    return keys, values
