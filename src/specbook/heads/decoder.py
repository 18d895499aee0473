"""Heads with attention, and the body that the MTP head and the block head share."""

import math
from abc import abstractmethod

import torch
from torch import Tensor, nn

from specbook.backends.block import Block, RMSNorm
from specbook.core import Cache, Layout, as_chain
from specbook.heads.head import EPSILON, Head, Norm, linear
from specbook.heads.identity import Identity

HEAD_SIZE = 64
ROPE_BASE = 10_000


class AttendingHead(Head):
    """A head with attention, and so with a cache of its own."""

    def fuse(self, states: Tensor) -> Tensor:
        """From what it reads of the target at each token, to a state [..., width] of its own."""
        return states

    @abstractmethod
    def join(self, hidden: Tensor, following: Tensor) -> Tensor:
        """One vector from a state [..., width] and the embedding of the token after it."""

    @abstractmethod
    def decode(self, x: Tensor, layout: Layout, cache: Cache) -> Tensor:
        """From joined vectors [rows, tokens, ...] to guessed states [rows, tokens, width]."""

    def finish(self, states: Tensor) -> Tensor:
        """From guessed states [..., width] to what the output layer reads."""
        return states

    def read(self, x: Tensor, cache: Cache, parents: list[int] | None = None) -> Tensor:
        """`decode` for one text: add `x` [tokens, ...] to `cache`, as a chain or as a tree."""
        with cache.extending({0: parents or as_chain(len(x))}, x.device) as layout:
            return self.decode(x[None], layout, cache)[0]


class DecoderHead(AttendingHead):
    """Projects the two vectors into one, and passes that through a decoder block."""

    def __init__(self, identity: Identity, vocabulary: Tensor, depth: int) -> None:
        super().__init__(identity, vocabulary, depth)
        width = identity.width
        inner = 8 * width // 3
        self.head_size = math.gcd(width, HEAD_SIZE)
        self.embedding_norm = Norm(width)
        self.hidden_norm = Norm(width)
        self.projection = linear(2 * width, width)

        self.attention_gain = nn.Parameter(torch.ones(width))
        self.qkv = linear(width, 3 * width)
        self.attention_out = linear(width, width)
        self.mlp_gain = nn.Parameter(torch.ones(width))
        self.gate_up = linear(width, 2 * inner)
        self.down = linear(inner, width)

    def join(self, hidden: Tensor, following: Tensor) -> Tensor:
        """One vector [..., width] from a state and the embedding of the token after it."""
        pair = torch.cat([self.embedding_norm(following), self.hidden_norm(hidden)], dim=-1)
        return self.projection(pair).to(pair.dtype)

    def decode(self, x: Tensor, layout: Layout, cache: Cache) -> Tensor:
        """From joined vectors [rows, tokens, width] to guessed states, by chapter 2's block."""
        heads = x.shape[-1] // self.head_size
        block = Block(
            layer=0,
            heads=heads,
            kv_heads=heads,
            attention_norm=RMSNorm(self.attention_gain, EPSILON),
            qkv=self.qkv,
            attention_out=self.attention_out,
            mlp_norm=RMSNorm(self.mlp_gain, EPSILON),
            gate_up=self.gate_up,
            down=self.down,
        )
        exponents = torch.arange(0, self.head_size, 2, device=x.device) / self.head_size
        frequencies = torch.exp(-math.log(ROPE_BASE) * exponents)
        x = self.backend.run_blocks([block], x, frequencies, layout, cache)
        return self.output_norm(x)
