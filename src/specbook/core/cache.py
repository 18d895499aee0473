"""The KV cache: the keys and values of the tokens that a model has read. Chapter 2 builds it.

It is separate from the weights, so one model can serve several caches. It knows no model: a
layer's storage is allocated once, at full capacity, when the layer first writes to it.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from specbook.core.arguments import whole_number
from specbook.core.layout import Layout, Lineage, lay_out
from specbook.gpu.transfer import send


class HeadStart(NamedTuple):
    """Work already done for the next pass: its `tokens` have been through the first `layers`.

    Their keys and values lie in `row`, from slot `start` on. `states` is [tokens, width].
    """

    row: int
    start: int
    tokens: list[int]
    layers: int
    states: Tensor


class Cache:
    """Room for `capacity` tokens in each of `rows` texts.

    Attributes:
        keys, values: For each layer, [rows, kv_heads, capacity + 1, head_size].
        padding_slot: The last slot, which takes the writes of padding and is never read.
        home: [2, layers, rows, kv_heads, slots, head_size], if they have moved there.
        head_start: Left by a drafter that ran the model's own first layers. Chapter 9 explains.
    """

    def __init__(self, capacity: int, rows: int = 1) -> None:
        self.capacity = whole_number("capacity", capacity, at_least=1)
        self.padding_slot = self.capacity
        self.lineages = [Lineage()] * whole_number("rows", rows, at_least=1)
        self.keys: dict[int, Tensor] = {}
        self.values: dict[int, Tensor] = {}
        self.home: Tensor | None = None
        self.head_start: HeadStart | None = None

    def length(self, row: int = 0) -> int:
        """How many slots of `row` are in use."""
        return len(self.lineages[row])

    @contextmanager
    def extending(
        self, parents: Mapping[int, Sequence[int]], device: torch.device
    ) -> Iterator[Layout]:
        """The layout of a pass that adds a token to a row for each of that row's `parents`."""
        rows = range(min(parents), max(parents) + 1)
        lineages = [self.lineages[row].extended(parents.get(row, ())) for row in rows]
        if max(map(len, lineages)) > self.capacity:
            raise ValueError(f"the cache is full: its capacity is {self.capacity} tokens")
        counts = [len(parents.get(row, ())) for row in rows]
        yield lay_out(slice(rows.start, rows.stop), lineages, counts, self.padding_slot, device)
        # Only now, so that an interrupted pass leaves the cache as it was.
        self.lineages[rows.start : rows.stop] = lineages

    def write(
        self, layer: int, keys: Tensor, values: Tensor, layout: Layout
    ) -> tuple[Tensor, Tensor]:
        """Store a pass's `keys` and `values` [rows, kv_heads, tokens, head_size].

        Returns all that the pass may look at, as views [rows, kv_heads, span, head_size].
        """
        if layer not in self.keys:
            self.keys[layer], self.values[layer] = self._allocate(keys), self._allocate(values)
        return _store(self.keys[layer], keys, layout), _store(self.values[layer], values, layout)

    def rollback(self, length: int, row: int = 0) -> None:
        """Forget all but the first `length` tokens of a chain. Nothing is erased or copied."""
        trunk = self.lineages[row].trunk
        if not 0 <= length <= trunk:
            raise ValueError(f"length must be from 0 to the {trunk} tokens cached, not {length}")
        self.lineages[row] = Lineage(trunk=length)

    def keep_path(self, slot: int, row: int = 0) -> None:
        """Keep the token in `slot` and its ancestors, moved together into a chain."""
        if not 0 <= slot < self.length(row):
            raise ValueError(f"slot must be one of the {self.length(row)} in use, not {slot}")
        trunk, branch = self.lineages[row].path_to(slot)
        tensors = [*self.keys.values(), *self.values.values()] if self.home is None else [self.home]
        if branch and tensors:
            sources = send(branch, tensors[0].device)
            for stored in (tensor.select(-4, row) for tensor in tensors):
                stored[..., trunk : trunk + len(branch), :] = stored.index_select(-2, sources)
        self.lineages[row] = Lineage(trunk=trunk + len(branch))

    def move_to(self, home: Tensor) -> None:
        """Keep everything in `home` from now on. A CUDA graph needs addresses that it knows."""
        home.zero_()
        for stored, layers in zip((self.keys, self.values), home, strict=True):
            for layer, old in stored.items():
                layers[layer, :, :, : self.capacity] = old[:, :, : self.capacity]
                stored[layer] = layers[layer]
        self.home, self.padding_slot = home, home.shape[-2] - 1

    def take_head_start(self, tokens: Tensor, layout: Layout) -> HeadStart | None:
        """The head start, if it was made for this very pass over `tokens` [rows, tokens]."""
        done, self.head_start = self.head_start, None
        if done is None or not layout.is_chain:
            return None
        this_pass = layout.rows.start, layout.span - tokens.shape[1], tokens[0].tolist()
        return done if (done.row, done.start, done.tokens) == this_pass else None

    def _allocate(self, like: Tensor) -> Tensor:
        _, kv_heads, _, head_size = like.shape
        # Zeros, because a masked slot is still multiplied by 0, and 0 times a stray NaN is NaN.
        return like.new_zeros(len(self.lineages), kv_heads, self.capacity + 1, head_size)


def _store(stored: Tensor, new: Tensor, layout: Layout) -> Tensor:
    seen = stored[layout.rows, :, : layout.span]
    if layout.is_chain:  # Its slots are the last ones, and a plain copy is quicker.
        seen[:, :, -new.shape[2] :] = new
    else:
        stored[layout.rows].scatter_(2, layout.slots[:, None, :, None].expand_as(new), new)
    return seen
