"""Starting passes on a GPU, where a short one is replayed as a CUDA graph. See chapter 12.

It knows the few shapes that have graphs, and which attention kernels suit CUDA.
"""

import copy
import logging
import threading
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from inspect import ismethod
from typing import Any

from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from specbook.core import Cache, Launcher, Layout, Output
from specbook.core.model import Compute
from specbook.gpu.graphs import Graph, Outputs, agree, record
from specbook.gpu.static_cache import SLOT_STEP, SPARE_SLOTS, StaticCache, static_cache_for
from specbook.gpu.transfer import send

MOST_TOKENS = 64
"""A longer pass has enough arithmetic to hide the launching of its kernels."""
LOCK = threading.RLock()
"""Threads take turns: they share static caches, graphs and PyTorch's choice of attention."""

notices = logging.getLogger("specbook")


class GraphLauncher(Launcher):
    """For the network `name`, with so many `layers`. If one graph fails, it gives up all."""

    def __init__(self, name: str, layers: int) -> None:
        super().__init__(send)
        self.name, self.layers = name, layers
        self.static_caches: list[StaticCache] = []
        self.graphs: dict[Hashable, Graph] = {}  # Those that need no cache.
        self.failure: str | None = None

    def run(self, compute: Compute, *arguments: Any) -> dict[int, Output]:
        # Not a wrapper that someone has put in its place: a graph would freeze that one's Python.
        graphed = partial(self._compute, compute) if ismethod(compute) else compute
        return super().run(graphed, *arguments)

    def apply(self, function: Callable[[Tensor], Tensor], x: Tensor, key: Hashable) -> Tensor:
        with LOCK:
            return self._replay(self.graphs, key, lambda x: (function(x),), [x], [0])[0]

    def for_head(self, name: str) -> Launcher:
        return GraphLauncher(name, layers=1)

    def _compute(
        self, compute: Compute, x: Tensor, layout: Layout, cache: Cache, scored: int
    ) -> tuple[Tensor, Tensor]:
        tokens = x.shape[1]
        is_prefill = len(cache.keys) < self.layers or layout.span == tokens
        if self.failure or is_prefill or tokens > MOST_TOKENS:
            return compute(x, layout, cache, scored)
        with LOCK:
            static = static_cache_for(cache, self.static_caches)
            width, rows, slots = power_of_two(tokens), power_of_two(scored), cache.padding_slot + 1
            span = min(power_of_two(max(layout.span, SLOT_STEP)), slots - SPARE_SLOTS)
            step, inputs = fixed_step(compute, cache, rows), padded(x, layout, cache, width, span)
            # While recording, every token is padding, so that no real slot is overwritten.
            key, blanks = (width, rows, span), [0, cache.padding_slot, 0, True]
            logits, hidden = self._replay(static.graphs, key, step, inputs, blanks)
        return logits[layout.rows, -scored:], hidden[layout.rows, -tokens:]

    def _replay(
        self, graphs: dict[Hashable, Graph], key: Hashable, step: Callable[..., Outputs],
        inputs: Sequence[Tensor], blanks: Sequence[float],
    ) -> Outputs:  # fmt: skip
        """`step(*inputs)`, from the graph under `key`, which is recorded on first use."""
        if key not in graphs and not self.failure:
            try:
                graph = record(step, inputs, blanks)
                # It was recorded on other values, so any that it froze will show up here.
                if not all(map(agree, graph(inputs), step(*inputs))):
                    raise RuntimeError("a replay differed from the eager pass")
                graphs[key] = graph
            except (RuntimeError, AttributeError) as error:
                self.failure = str(error).strip().partition("\n")[0] or type(error).__name__
                self.static_caches, self.graphs = [], {}
                slower = "%s runs without CUDA graphs, and so more slowly: %s"
                notices.warning(slower, self.name, self.failure)
        return step(*inputs) if self.failure else graphs[key](inputs)


def fixed_step(compute: Compute, cache: Cache, scored: int) -> Callable[..., tuple[Tensor, Tensor]]:
    """`compute` as a function of tensors alone, over every row of the cache's storage."""
    # The step must not keep the cache alive, or its static cache stays taken.
    storage = copy.copy(cache)

    def step(x: Tensor, slots: Tensor, positions: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        layout = Layout(slice(None), slots, positions, mask, span=mask.shape[-1])
        return compute(x, layout, storage, scored)

    return step


def padded(x: Tensor, layout: Layout, cache: Cache, width: int, span: int) -> list[Tensor]:
    """The arguments of a fixed step: `width` tokens in every row, which may see `span` slots."""
    tokens = (width - x.shape[1], 0)
    rows = (layout.rows.start, len(cache.trees) - layout.rows.stop)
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


def cuda_attention(queries: Tensor, keys: Tensor, values: Tensor, **options: Any) -> Tensor:
    """PyTorch's attention over [rows, heads, tokens, head_size], by the kernels that suit CUDA."""
    # The fused kernel takes a mask or shared heads, but not both.
    if (group := queries.shape[1] // keys.shape[1]) > 1:
        keys, values = keys.repeat_interleave(group, 1), values.repeat_interleave(group, 1)
    options["enable_gqa"] = False
    # Not cuDNN's, which plans afresh for every new length of text.
    with LOCK, sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
        return functional.scaled_dot_product_attention(queries, keys, values, **options)
