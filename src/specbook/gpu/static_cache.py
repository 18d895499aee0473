"""Static caches: keys and values at the fixed addresses that CUDA graphs need.

A call's cache moves into one that outlives the call, so the next call finds its graphs recorded.
"""

import math
import weakref
from collections.abc import Callable, Hashable
from functools import partial

import torch
from torch import Tensor

from specbook.core import Cache
from specbook.gpu.graphs import Graph
from specbook.gpu.transfer import send

SLOT_STEP, SPARE_SLOTS = 256, 8
"""Padding writes to a spare slot, which no pass sees. Eight keep the rows aligned."""
SPARE_BYTES = 10**9
"""The most memory that idle static caches may keep, when another has to be made."""


class StaticCache:
    """`storage` [2, layers, rows, kv_heads, slots, head_size], lent to one `owner` at a time."""

    def __init__(self, storage: Tensor) -> None:
        self.storage = storage
        self.graphs: dict[Hashable, Graph] = {}  # Those that read this storage, and go with it.
        self.owner: Callable[[], Cache | None] = lambda: None

    def lend_to(self, cache: Cache) -> None:
        """Move the keys and values of `cache` here, for as long as it lives."""
        self.owner = weakref.ref(cache)
        self.storage.zero_()
        for stored, layers in zip((cache.keys, cache.values), self.storage, strict=True):
            for layer, old in stored.items():
                layers[layer, :, :, : cache.capacity] = old[:, :, : cache.capacity]
                stored[layer] = layers[layer]
        cache.padding_slot = self.storage.shape[-2] - 1
        cache.compact = partial(_compact, self.storage)  # type: ignore[method-assign]


def _compact(storage: Tensor, row: int, slots: list[int], start: int) -> None:
    """`Cache.compact` for all the layers in one copy, with no wait."""
    stored, sources = storage[:, :, row], send(slots, storage.device)
    stored[..., start : start + len(slots), :] = stored.index_select(-2, sources)


@torch.inference_mode(False)  # So that later callers may write to it in any mode.
def static_cache_for(cache: Cache, pool: list[StaticCache]) -> StaticCache:
    """The one in `pool` that `cache` has moved into. If none, it moves into an idle or new one."""
    for static in pool:
        if static.owner() is cache:
            return static
    rows, kv_heads, _, head_size = cache.keys[0].shape
    slots = math.ceil(cache.capacity / SLOT_STEP) * SLOT_STEP + SPARE_SLOTS
    shape = (2, len(cache.keys), rows, kv_heads, slots, head_size)
    idle = [static for static in pool if static.owner() is None]
    found = next((static for static in idle if static.storage.shape == shape), None)
    if found is None:
        while sum(static.storage.nbytes for static in idle) > SPARE_BYTES:
            pool.remove(idle.pop(0))
        pool.append(found := StaticCache(cache.keys[0].new_empty(shape)))
    found.lend_to(cache)
    return found
