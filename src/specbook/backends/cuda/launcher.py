"""Starting passes on a GPU, where a short one is replayed as a CUDA graph. See chapter 12."""

import copy
import logging
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from inspect import ismethod
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from specbook.backends.cuda.attention import LOCK
from specbook.backends.cuda.graphs import Graph, Outputs, agree, record
from specbook.backends.cuda.static_cache import (
    SLOT_STEP,
    SPARE_SLOTS,
    StaticCache,
    static_cache_for,
)
from specbook.backends.cuda.transfer import send
from specbook.core import Cache, Launcher, Layout
from specbook.core.launcher import Compute

MOST_TOKENS = 64
"""A longer pass has enough arithmetic to hide the launching of its kernels."""

notices = logging.getLogger("specbook")


class EagerLauncher(Launcher):
    """Starts every kernel from Python, but takes ids that have never left the device."""

    def send(self, ids: Sequence[int], device: torch.device) -> Tensor:
        return send(ids, device)


class GraphLauncher(EagerLauncher):
    """For the network `name`, with so many `layers`. If one graph fails, it gives up all."""

    def __init__(self, name: str, layers: int) -> None:
        self.name = name
        self.layers = layers
        self.static_caches: list[StaticCache] = []
        self.graphs: dict[Hashable, Graph] = {}  # Those that need no cache.
        self.failure: str | None = None

    def launch(
        self,
        compute: Compute,
        x: Tensor,
        layout: Layout,
        cache: Cache,
        scored: int,
        options: dict[str, Any],
    ) -> Outputs:
        tokens = x.shape[1]
        is_prefill = len(cache.keys) < self.layers or layout.span == tokens
        is_wrapped = not ismethod(compute)  # A graph would freeze the wrapper's Python.
        if self.failure or is_prefill or is_wrapped or tokens > MOST_TOKENS:
            return compute(x, layout, cache, scored, **options)

        with LOCK:
            static = static_cache_for(cache, self.static_caches)
            # Sizes are rounded up, so that a few graphs serve every pass.
            width = power_of_two(tokens)
            scored_width = power_of_two(scored)
            usable_slots = cache.padding_slot + 1 - SPARE_SLOTS
            span = min(power_of_two(max(layout.span, SLOT_STEP)), usable_slots)

            step = fixed_step(partial(compute, **options), cache, scored_width)
            inputs = padded(x, layout, cache, width, span)
            # While recording, every token is padding, so that no real slot is overwritten.
            blanks = [0, cache.padding_slot, 0, True]
            key = (width, scored_width, *options.items(), span)
            logits, *states = self._replay(static.graphs, key, step, inputs, blanks)
        states = [each[layout.rows, -tokens:] for each in states]
        return logits[layout.rows, -scored:], *states

    def apply(self, function: Callable[[Tensor], Tensor], x: Tensor, key: Hashable) -> Tensor:
        with LOCK:
            return self._replay(self.graphs, key, lambda x: (function(x),), [x], [0])[0]

    def for_head(self, name: str) -> Launcher:
        return GraphLauncher(name, layers=1)

    def _replay(
        self,
        graphs: dict[Hashable, Graph],
        key: Hashable,
        step: Callable[..., Outputs],
        inputs: Sequence[Tensor],
        blanks: Sequence[float],
    ) -> Outputs:
        """`step(*inputs)`, from the graph under `key`, which is recorded on first use."""
        if key not in graphs and not self.failure:
            try:
                graph = record(step, inputs, blanks)
                # It was recorded on other values, so any that it froze will show up here.
                if not all(map(agree, graph(inputs), step(*inputs))):
                    raise RuntimeError("a replay differed from the eager pass")
                graphs[key] = graph
            except (RuntimeError, AttributeError) as error:
                self._give_up(error)
        if self.failure:
            return step(*inputs)
        return graphs[key](inputs)

    def _give_up(self, error: Exception) -> None:
        self.failure = str(error).strip().partition("\n")[0] or type(error).__name__
        self.static_caches = []
        self.graphs = {}
        notices.warning(
            "%s runs without CUDA graphs, and so more slowly: %s", self.name, self.failure
        )


def fixed_step(compute: Compute, cache: Cache, scored: int) -> Callable[..., Outputs]:
    """`compute` as a function of tensors alone, over every row of the cache's storage."""
    # The step must not keep the cache alive, or its static cache stays taken.
    storage = copy.copy(cache)

    def step(x: Tensor, slots: Tensor, positions: Tensor, mask: Tensor) -> Outputs:
        layout = Layout(slice(None), slots, positions, mask, span=mask.shape[-1])
        return compute(x, layout, storage, scored)

    return step


def padded(x: Tensor, layout: Layout, cache: Cache, width: int, span: int) -> list[Tensor]:
    """The arguments of a fixed step: `width` tokens in every row, which may see `span` slots."""
    # `pad` takes a pair for each axis, the last axis first: how much to add before, and after.
    tokens = (width - x.shape[1], 0)
    rows = (layout.rows.start, len(cache.trees) - layout.rows.stop)
    features = (0, 0) * (x.ndim - 2)

    # The cache may have moved since the pass was laid out, and its padding slot with it.
    slots = layout.slots.masked_fill(layout.slots >= cache.reserved, cache.padding_slot)
    # Padding may see anything, but must see something, or it would produce NaN.
    mask = functional.pad(layout.mask, (0, 0, *tokens, 0, 0, *rows), value=True)
    return [
        functional.pad(x, features + tokens + rows),
        functional.pad(slots, tokens + rows, value=cache.padding_slot),
        functional.pad(layout.positions, tokens + rows),
        functional.pad(mask, (0, span - layout.span), value=False),
    ]


def power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()
