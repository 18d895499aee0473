"""`Block` again, as nine calls of compiled loops. `backends/block.py` is its readable form.

Padding is left out here, and the tokens of all the rows are laid end to end.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy
import torch
from torch import Tensor

from specbook.backends.block import Block, RMSNorm, Rotation, attention
from specbook.backends.cpu import fused
from specbook.backends.cpu.threads import THREADS
from specbook.core import Cache, Layout

Array = numpy.ndarray

MOST_FUSED = 128
"""The longest pass for our compiled attention. On more tokens PyTorch's is the quicker."""


class Places(NamedTuple):
    """A pass's `Layout` and `Rotation`, with one entry for each real token.

    Attributes:
        rows, slots: [tokens], each token's place in the cache.
        cos, sin: [tokens, head_size].
        mask: [tokens, span], or None in a prefill that is left to PyTorch's attention.
    """

    rows: Array
    slots: Array
    cos: Array
    sin: Array
    mask: Array | None


def suits_compiled(x: Tensor, layout: Layout, cache: Cache) -> bool:
    """Whether `run_compiled` can take the pass over `x` [rows, tokens, width]."""
    # It has no gradients, and it writes straight into the cache's memory.
    if x.requires_grad or not isinstance(cache, Cache):
        return False
    return x.shape[1] <= MOST_FUSED or layout.is_prefill


def run_compiled(
    blocks: Sequence[Block],
    x: Tensor,
    rotation: Rotation,
    layout: Layout,
    cache: Cache,
    attention_input: Tensor | None = None,
) -> Tensor:
    """`Backend.run_blocks`, for blocks whose products are all `TunedLinear`."""
    is_real = numpy.ones(x.shape[:2], bool) if layout.real is None else layout.real.numpy()

    def real_tokens(padded: Tensor) -> Array:
        return padded.numpy(force=True)[is_real]

    first_row = layout.rows.start or 0
    places = Places(
        rows=first_row + is_real.nonzero()[0],
        slots=real_tokens(layout.slots),
        cos=real_tokens(rotation.cos[:, 0]),
        sin=real_tokens(rotation.sin[:, 0]),
        mask=real_tokens(layout.mask[:, 0]) if x.shape[1] <= MOST_FUSED else None,
    )
    states = real_tokens(x)  # [tokens, width]
    with THREADS.lend() as threads:
        for block in blocks:
            if attention_input is None:
                normed = _normed(states, block.attention_norm)
            else:
                normed = real_tokens(attention_input)
            states += _attend(block, normed, places, cache, threads)
            states += _mlp(block, states, threads)

    padded = numpy.zeros(x.shape, numpy.float32)
    padded[is_real] = states
    return torch.from_numpy(padded)


def _normed(states: Array, norm: RMSNorm) -> Array:
    return fused.rms_norm(states, norm.gain.numpy(force=True), norm.epsilon)


def _mlp(block: Any, states: Array, threads: int) -> Array:
    """What the MLP adds to `states` [tokens, width]."""
    gate_up = block.gate_up.multiply(_normed(states, block.mlp_norm), threads)
    return block.down.multiply(fused.gated(gate_up), threads)


def _attend(block: Any, normed: Array, places: Places, cache: Cache, threads: int) -> Array:
    """What attention adds to the states, given its input `normed` [tokens, inputs]."""
    rows, slots, cos, sin, mask = places
    head_size = cos.shape[-1]
    keys, values = _cached(block, head_size, cache)

    qkv = block.qkv.multiply(normed, threads)
    qkv = qkv.reshape(len(normed), -1, head_size)  # [tokens, heads + 2 * kv_heads, head_size]
    if block.qk_norm:
        qk = qkv[:, : block.heads + block.kv_heads]
        mean_square = numpy.square(qk).mean(-1, keepdims=True)
        qk *= block.qk_norm.gain.numpy(force=True) / numpy.sqrt(mean_square + block.qk_norm.epsilon)
    fused.rotate_and_store(qkv, cos, sin, rows, slots, keys, values)

    if mask is None:
        mixed = _attend_to_prompt(qkv, block.heads, block.kv_heads)
    else:
        is_small = 2 * mask.size * block.heads * head_size < THREADS.least_work
        mixed = fused.attend(qkv, mask, rows, slots, keys, values, 1 if is_small else threads)
    return block.attention_out.multiply(mixed, threads)


def _cached(block: Block, head_size: int, cache: Cache) -> tuple[Array, Array]:
    """The memory of a block's keys and values, each [rows, kv_heads, slots, head_size]."""
    if block.layer not in cache.keys:
        like = torch.empty(0, block.kv_heads, 0, head_size, dtype=torch.float32)
        cache.allocate(block.layer, like, like)
    keys = cache.keys[block.layer].numpy(force=True)
    values = cache.values[block.layer].numpy(force=True)
    # The kernel checks no index, so it would write past the end.
    if not keys.shape[1::2] == values.shape[1::2] == (block.kv_heads, head_size):
        raise ValueError("this cache holds another model's keys and values")
    return keys, values


def _attend_to_prompt(qkv: Array, heads: int, kv_heads: int) -> Array:
    """PyTorch's attention [tokens, heads * head_size], for `qkv` with no text before it."""
    by_head = torch.from_numpy(qkv).transpose(0, 1)[None]
    queries, keys, values = by_head.split_with_sizes([heads, kv_heads, kv_heads], dim=1)
    mixed = attention(queries, keys, values, mask=None)
    return mixed[0].transpose(0, 1).flatten(1).contiguous().numpy()
