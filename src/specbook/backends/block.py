"""One layer of a Llama, in plain PyTorch. Chapter 2 builds it piece by piece.

Models and heads are made of these. It is arithmetic only: a `Layout` has already said where tokens
go and what they may see, so chains, trees and batches all run through the same lines.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn import functional

from specbook.backends.cuda.attention import cuda_attention
from specbook.core import Cache, Layout


class Linear(Protocol):
    """Maps [..., inputs] to [..., outputs] with a `weight` [outputs, inputs]."""

    @property
    def weight(self) -> Tensor: ...

    def __call__(self, x: Tensor) -> Tensor: ...


class FrozenLinear(Linear, Protocol):
    """A `Linear` that a backend has stored in its own way."""

    def rows(self, ids: Tensor) -> Tensor:
        """The weights [..., inputs] of the outputs `ids` [...]."""

    @property
    def nbytes(self) -> int:
        """The memory that its weights take."""


class PortableLinear:
    """PyTorch's usual product. It runs on any device."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self.weight = weight
        self.bias = bias

    def __call__(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight, self.bias)

    def rows(self, ids: Tensor) -> Tensor:
        return functional.embedding(ids, self.weight)

    @property
    def nbytes(self) -> int:
        return self.weight.nbytes


class Rotation(NamedTuple):
    """The rotary position embedding of one pass: cosines and sines [rows, 1, tokens, head_size]."""

    cos: Tensor
    sin: Tensor

    @classmethod
    def at(cls, positions: Tensor, frequencies: Tensor, dtype: torch.dtype) -> "Rotation":
        """The rotation for `positions` [rows, tokens] and `frequencies` [head_size / 2]."""
        angles = positions[:, None, :, None] * frequencies
        cos = angles.cos().to(dtype)
        sin = angles.sin().to(dtype)
        return cls(torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1))

    def apply(self, x: Tensor) -> Tensor:
        """Turn each pair (i, i + head_size / 2) of `x` [rows, heads, tokens, head_size]."""
        partners = x.roll(x.shape[-1] // 2, dims=-1)
        return torch.addcmul(x * self.cos, partners, self.sin)


@dataclass(frozen=True)
class RMSNorm:
    """Rescales vectors [..., width] to a standard length, then by a learned `gain` [width]."""

    gain: Tensor
    epsilon: float

    def __call__(self, x: Tensor) -> Tensor:
        return functional.rms_norm(x, self.gain.shape, self.gain, self.epsilon)


@dataclass(frozen=True, eq=False, kw_only=True)
class Block:
    """One layer: attention, then a gated MLP, each added to its own input.

    Matrices that share an input are stacked, so `qkv` and `gate_up` are one product each.

    Attributes:
        layer: Its number, under which the cache keeps its keys and values.
        qk_norm: Qwen3's norm on queries and keys. Its gain is [heads + kv_heads, head_size].
        window: How many tokens each token sees, as in Mistral. None is all before it.
    """

    layer: int
    heads: int
    kv_heads: int
    attention_norm: RMSNorm
    qkv: Linear
    attention_out: Linear
    mlp_norm: RMSNorm
    gate_up: Linear
    down: Linear
    qk_norm: RMSNorm | None = None
    window: int | None = None

    def __call__(
        self,
        x: Tensor,
        rotation: Rotation,
        mask: Tensor | None,
        layout: Layout,
        cache: Cache,
        attention_input: Tensor | None = None,
    ) -> Tensor:
        """Update the hidden states `x` [rows, tokens, width].

        Attention reads the normed `x`, or else an `attention_input` [rows, tokens, inputs].
        """
        if attention_input is None:
            attention_input = self.attention_norm(x)
        x = x + self.attend(attention_input, rotation, mask, layout, cache)
        return x + layout.skip_padding(self.mlp, x)  # Only a batch has padding: see chapter 13.

    def mlp(self, x: Tensor) -> Tensor:
        """What the MLP adds to each of the vectors `x` [..., width]."""
        gate, up = self.gate_up(self.mlp_norm(x)).chunk(2, dim=-1)
        return self.down(functional.silu(gate) * up)

    def attend(
        self, x: Tensor, rotation: Rotation, mask: Tensor | None, layout: Layout, cache: Cache
    ) -> Tensor:
        """Let `x` [rows, tokens, inputs] look at what `mask` [rows, 1, tokens, span] allows."""
        rows, tokens, _ = x.shape
        qkv = layout.skip_padding(self.qkv, x)
        qkv = qkv.view(rows, tokens, self.heads + 2 * self.kv_heads, -1)
        qkv = qkv.transpose(1, 2)  # [rows, heads + 2 * kv_heads, tokens, head_size]

        # Queries and keys go through the same steps, so they stay together until those are done.
        qk, values = qkv.split_with_sizes([self.heads + self.kv_heads, self.kv_heads], dim=1)
        if self.qk_norm:
            qk = functional.rms_norm(qk, qk.shape[-1:], eps=self.qk_norm.epsilon)
            qk = qk * self.qk_norm.gain[:, None]
        qk = rotation.apply(qk)
        queries, keys = qk.split_with_sizes([self.heads, self.kv_heads], dim=1)

        keys, values = cache.write(self.layer, keys, values, layout)
        mixed = attention(queries, keys, values, mask)  # [rows, heads, tokens, head_size]
        return layout.skip_padding(self.attention_out, mixed.transpose(1, 2).flatten(2))


def attention(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
    """PyTorch's attention over [rows, heads, tokens, head_size]. With no `mask` it is causal."""
    if queries.is_cuda:
        return cuda_attention(queries, keys, values, mask)
    shares_heads = keys.shape[1] < queries.shape[1]
    return functional.scaled_dot_product_attention(
        queries, keys, values, attn_mask=mask, is_causal=mask is None, enable_gqa=shares_heads
    )
