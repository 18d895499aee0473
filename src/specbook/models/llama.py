"""Our own Llama forward pass. Chapter 2 builds it, and `backends/block.py` has one layer of it.

`llama_weights` fills it from a file.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from specbook.backends.backend import backend_of
from specbook.backends.block import Block, FrozenLinear, RMSNorm
from specbook.core import Cache, Layout, Model


@dataclass(eq=False, repr=False, kw_only=True)
class Llama(Model):
    """A model of one of the families in `families.py`.

    Attributes:
        embedding: Its rows [vocab, width] are the tokens' vectors. It may be `output` itself.
        frequencies: [head_size / 2], how far each pair of a head turns for each position.
        blocks: The layers, in order.
        final_norm, output: From the last layer's states to logits.
    """

    embedding: FrozenLinear
    frequencies: Tensor
    blocks: list[Block]
    final_norm: RMSNorm
    output: FrozenLinear

    def compute(
        self,
        tokens: Tensor,
        layout: Layout,
        cache: Cache,
        scored: int,
        taps: Sequence[int] = (),
        first_layer: int = 0,
    ) -> tuple[Tensor, ...]:
        """With `taps`, it returns their states [rows, tokens, taps * width] as a third result.

        With a `first_layer`, `tokens` is the states [rows, tokens, width] that enter that layer.
        """
        x = tokens if first_layer else self.embed(tokens)
        tapped = []
        done = first_layer
        for tap in taps:
            x = self.run_layers(x, layout, cache, done, tap)
            tapped.append(x)
            done = tap
        x = self.run_layers(x, layout, cache, done, len(self.blocks))

        hidden = backend_of(self).norm(self.final_norm, x)
        logits = layout.skip_padding(self.output, hidden[:, -scored:])
        if taps:
            return logits, hidden, torch.cat(tapped, dim=-1)
        return logits, hidden

    def run_layers(self, x: Tensor, layout: Layout, cache: Cache, start: int, stop: int) -> Tensor:
        """Pass the states `x` [rows, tokens, width] through the layers from `start` to `stop`."""
        backend = backend_of(self)
        # Neighbouring layers with the same window share a mask.
        for window, blocks in groupby(self.blocks[start:stop], key=attrgetter("window")):
            seen = layout.within(window)
            x = backend.run_blocks(list(blocks), x, self.frequencies, seen, cache)
        return x

    def embed(self, tokens: Tensor) -> Tensor:
        return self.embedding.rows(tokens).to(self.dtype)

    def output_rows(self, ids: Tensor) -> tuple[Tensor, Tensor | None]:
        return self.output.rows(ids.to(self.device)), None

    def layers_to_tap(self) -> int:
        return len(self.blocks)

    @cached_property
    def weight_bytes(self) -> int:
        """The memory of the matrices that a pass multiplies by. It reads all of that."""
        products: list[Any] = [self.output]
        for block in self.blocks:
            products += [block.qkv, block.attention_out, block.gate_up, block.down]
        return sum(product.nbytes for product in products)

    @cached_property
    def shortest_window(self) -> float:
        return min((block.window or math.inf for block in self.blocks), default=math.inf)

    def fingerprint(self) -> Hashable:
        return None  # Its weights are its own copy, and nothing changes them.
