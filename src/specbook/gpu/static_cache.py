"""Passes in a few fixed shapes, over caches at fixed addresses: what CUDA graphs need.

A pass is padded up to the next size that has a graph. A call's cache moves into a *home* that
outlives the call, so the next call finds the graphs for that home already recorded.
"""

import copy
import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from specbook.core.cache import Cache
from specbook.core.layout import Layout
from specbook.gpu.graphs import Graphs

Pass = Callable[[Tensor, Layout, Cache, int], tuple[Tensor, Tensor]]
"""From inputs [rows, tokens, ...] to logits and hidden states, as `Model.compute` does."""

MOST_TOKENS = 64
"""A longer pass has enough arithmetic to hide the launching of its kernels."""
SLOT_STEP, SPARE_SLOTS = 256, 8
"""Padding writes to a spare slot, which no pass sees. Eight keep the rows aligned."""
SPARE_BYTES = 10**9
"""The most memory that homes with no cache in them may keep, when another has to be made."""


@dataclass(eq=False)
class Home:
    """`storage` [2, layers, rows, kv_heads, slots, head_size], and the cache that lives in it."""

    storage: Tensor
    tenant: Callable[[], Cache | None]


class FixedShapes(Graphs):
    """Runs the short passes of a network with so many `layers` as graphs."""

    def __init__(self, name: str, layers: int) -> None:
        super().__init__(name)
        self.layers = layers
        self.homes: list[Home] = []

    def run(
        self, eager_pass: Pass, x: Tensor, layout: Layout, cache: Cache, scored: int
    ) -> tuple[Tensor, Tensor]:
        """What `eager_pass` returns for the other arguments."""
        tokens = x.shape[1]
        is_prefill = len(cache.keys) < self.layers or layout.span == tokens
        if self.failure or is_prefill or tokens > MOST_TOKENS:
            return eager_pass(x, layout, cache, scored)
        home = self._home_of(cache)
        width, rows_of_logits = power_of_two(tokens), power_of_two(scored)
        span = min(power_of_two(max(layout.span, SLOT_STEP)), home.storage.shape[-2] - SPARE_SLOTS)
        step = fixed_step(eager_pass, cache, rows_of_logits)
        key, inputs = (home, width, rows_of_logits, span), padded(x, layout, cache, width, span)
        # While recording, every token is padding, so that no real slot is overwritten.
        blanks = [0, cache.padding_slot, 0, True]
        logits, hidden = self.replay(key, step, inputs, blanks)
        return logits[layout.rows, -scored:], hidden[layout.rows, -tokens:]

    def _home_of(self, cache: Cache) -> Home:
        for home in self.homes:
            if home.tenant() is cache:
                return home
        like = cache.keys[0]
        rows, kv_heads, _, head_size = like.shape
        slots = math.ceil(cache.capacity / SLOT_STEP) * SLOT_STEP + SPARE_SLOTS
        shape = (2, self.layers, rows, kv_heads, slots, head_size)
        empty = [home for home in self.homes if home.tenant() is None]
        found = next((home for home in empty if home.storage.shape == shape), None)
        with torch.inference_mode(False):  # So that later callers may write to it in any mode.
            if found is None:
                while sum(home.storage.nbytes for home in empty) > SPARE_BYTES:
                    self._demolish(empty.pop(0))
                found = Home(like.new_empty(shape), lambda: None)
                self.homes.append(found)
            cache.move_to(found.storage)
        found.tenant = weakref.ref(cache)
        return found

    def _demolish(self, home: Home) -> None:
        self.homes.remove(home)
        for key in [key for key in self.recorded if isinstance(key, tuple) and key[0] is home]:
            del self.recorded[key]


def fixed_step(eager_pass: Pass, cache: Cache, scored: int) -> Callable[..., tuple[Tensor, Tensor]]:
    """`eager_pass` as a function of tensors alone, over every row of the cache's storage."""
    storage = copy.copy(cache)  # The step must not keep the cache alive, or its home stays taken.

    def step(x: Tensor, slots: Tensor, positions: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        layout = Layout(slice(None), slots, positions, mask, is_chain=False)
        return eager_pass(x, layout, storage, scored)

    return step


def padded(x: Tensor, layout: Layout, cache: Cache, width: int, span: int) -> list[Tensor]:
    """The arguments of a fixed step: `width` tokens in every row, which may see `span` slots."""
    tokens = (width - x.shape[1], 0)
    rows = (layout.rows.start, len(cache.lineages) - layout.rows.stop)
    slots = layout.slots.masked_fill(layout.slots >= cache.capacity, cache.padding_slot)
    # Padding may see anything, but must see something, or it would produce NaN.
    mask = functional.pad(layout.mask, (0, 0, *tokens, 0, 0, *rows), value=True)
    return [
        functional.pad(x, (0, 0) * (x.ndim - 2) + tokens + rows),
        functional.pad(slots, tokens + rows, value=cache.padding_slot),
        functional.pad(layout.positions, tokens + rows),
        functional.pad(mask, (0, span - layout.span), value=False),
    ]


def power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()
