"""Our own Llama forward pass. Chapter 2 builds it piece by piece.

It is arithmetic only. `Model` has already decided where tokens go and what they may see, so
chains, trees and batches all run through the same lines. `llama_weights` fills it from a file.
"""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from specbook.core.cache import Cache
from specbook.core.layout import Layout
from specbook.core.model import Model
from specbook.gpu.static_cache import FixedShapes
from specbook.kernels.linear import Linear, TunedLinear

CUDA_ATTENTION = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
"""Not cuDNN's, which plans afresh for every new length of text."""
MOST_FUSED = 128
"""The longest pass for our compiled attention. On more tokens PyTorch's is the quicker."""


class Rotation(NamedTuple):
    """The rotary position embedding of one pass: cosines and sines [rows, 1, tokens, head_size]."""

    cos: Tensor
    sin: Tensor

    @classmethod
    def at(cls, positions: Tensor, frequencies: Tensor, dtype: torch.dtype) -> "Rotation":
        """The rotation for `positions` [rows, tokens] and `frequencies` [head_size / 2]."""
        angles = positions[:, None, :, None] * frequencies
        cos, sin = angles.cos().to(dtype), angles.sin().to(dtype)
        return cls(torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1))

    def apply(self, x: Tensor) -> Tensor:
        """Turn each pair (i, i + head_size / 2) of `x` [rows, heads, tokens, head_size]."""
        partners = x.roll(x.shape[-1] // 2, dims=-1)
        return torch.addcmul(x * self.cos, partners, self.sin)


@dataclass
class RMSNorm:
    """Rescales vectors [..., width] to a standard length, then by a learned `gain` [width]."""

    gain: Tensor
    epsilon: float

    def __call__(self, x: Tensor) -> Tensor:
        return functional.rms_norm(x, self.gain.shape, self.gain, self.epsilon)


@dataclass
class Block:
    """One layer: attention, then a gated MLP, each added to its own input.

    Matrices that share an input are stacked, so `qkv` and `gate_up` are one product each.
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

    def __call__(
        self, x: Tensor, rotation: Rotation, mask: Tensor | None, layout: Layout, cache: Cache
    ) -> Tensor:
        """Update the hidden states `x` [rows, tokens, width]."""
        x = x + self.attend(self.attention_norm(x), rotation, mask, layout, cache)
        return x + layout.skip_padding(self.mlp, x)

    def mlp(self, x: Tensor) -> Tensor:
        """What the MLP adds to each of the vectors `x` [..., width]."""
        gate, up = self.gate_up(self.mlp_norm(x)).chunk(2, dim=-1)
        return self.down(functional.silu(gate) * up)

    def attend(
        self, x: Tensor, rotation: Rotation, mask: Tensor | None, layout: Layout, cache: Cache
    ) -> Tensor:
        """Let `x` [rows, tokens, width] look at what `mask` [rows, 1, tokens, span] allows."""
        rows, tokens, _ = x.shape
        qkv = layout.skip_padding(self.qkv, x)  # Only a batch has padding: see chapter 13.
        qkv = qkv.view(rows, tokens, self.heads + 2 * self.kv_heads, -1).transpose(1, 2)
        to_rotate, values = qkv.split_with_sizes([self.heads + self.kv_heads, self.kv_heads], 1)
        queries, keys = rotation.apply(to_rotate).split_with_sizes([self.heads, self.kv_heads], 1)
        keys, values = cache.write(self.layer, keys, values, layout)
        if x.is_cuda and (group := self.heads // self.kv_heads) > 1:
            # CUDA's fused attention takes a mask or shared heads, but not both.
            keys, values = keys.repeat_interleave(group, 1), values.repeat_interleave(group, 1)
        shares_heads = keys.shape[1] != self.heads
        mixed = functional.scaled_dot_product_attention(
            queries, keys, values, mask, is_causal=mask is None, enable_gqa=shares_heads
        )
        return layout.skip_padding(self.attention_out, mixed.transpose(1, 2).flatten(2))


def run_blocks(
    blocks: Sequence[Block], x: Tensor, rotation: Rotation, layout: Layout, cache: Cache
) -> Tensor:
    """Pass the states `x` [rows, tokens, width] through `blocks`, in order."""
    is_tuned = all(isinstance(block.qkv, TunedLinear) for block in blocks)
    is_training = x.requires_grad or type(cache) is not Cache  # Heads train on a growing cache.
    # A prompt needs no mask. Told that it is causal, attention skips the hidden half of its work.
    is_prefill = layout.is_chain and layout.span == x.shape[1]
    is_long = x.shape[1] > MOST_FUSED
    if blocks and is_tuned and not is_training and (not is_long or (is_prefill and len(x) == 1)):
        from specbook.models.fused_layers import run_fused  # Late, because it imports numba.

        return run_fused(blocks, x, *rotation, layout, cache, is_long)
    mask = None if is_prefill else layout.additive_mask(x.dtype)
    for block in blocks:
        x = block(x, rotation, mask, layout, cache)
    return x


@dataclass(eq=False, repr=False, kw_only=True)
class Llama(Model):
    """A Llama-family model.

    Attributes:
        embedding: [vocab, width], one vector for each token.
        frequencies: [head_size / 2], how far each pair of a head turns for each position.
        blocks: The layers, in order.
        final_norm, output: From the last layer's states to logits.
        graphs: Replays its short passes as CUDA graphs, if it is not None. See chapter 12.
    """

    embedding: Tensor
    frequencies: Tensor
    blocks: list[Block]
    final_norm: RMSNorm
    output: Linear
    graphs: FixedShapes | None = field(default=None, init=False)

    def compute(
        self, tokens: Tensor, layout: Layout, cache: Cache, scored: int
    ) -> tuple[Tensor, Tensor]:
        if self.graphs and not cache.head_start:
            return self.graphs.run(self.eager_pass, tokens, layout, cache, scored)
        return self.eager_pass(tokens, layout, cache, scored)

    def eager_pass(
        self, tokens: Tensor, layout: Layout, cache: Cache, scored: int
    ) -> tuple[Tensor, Tensor]:
        """`compute`, with Python starting each operation."""
        done = cache.take_head_start(tokens, layout)  # Only early exit leaves one.
        x, first = (done.states[None], done.layers) if done else (self.embed(tokens), 0)
        x = self.run_layers(x, layout, cache, range(first, len(self.blocks)))
        hidden = self.final_norm(x)
        return layout.skip_padding(self.output, hidden[:, -scored:]), hidden

    def embed(self, tokens: Tensor) -> Tensor:
        return functional.embedding(tokens, self.embedding).to(self.dtype)

    def output_weights(self) -> tuple[Tensor, Tensor | None]:
        return self.output.weight, None

    def run_layers(self, x: Tensor, layout: Layout, cache: Cache, layers: Iterable[int]) -> Tensor:
        """Pass the states `x` [rows, tokens, width] through some of the layers."""
        rotation = Rotation.at(layout.positions, self.frequencies, self.dtype)
        with sdpa_kernel(CUDA_ATTENTION) if x.is_cuda else nullcontext():
            return run_blocks([self.blocks[layer] for layer in layers], x, rotation, layout, cache)
