"""Static caches: keys and values at the fixed addresses that CUDA graphs need.

A call's cache moves into one that outlives the call, so the next call finds its graphs recorded.
If its text outgrows that one, it moves again.
"""

import math
import weakref
from collections.abc import Hashable

import torch
from torch import Tensor

from specbook.backends.cuda.graphs import Graph
from specbook.core import Cache

SLOT_STEP = 256
"""Sizes are rounded up to a multiple of this, so that calls can share them."""
SPARE_SLOTS = 8
"""Padding writes to a spare slot, which no pass sees. Eight keep the rows aligned."""
SPARE_BYTES = 10**9
"""The most memory that idle static caches may keep, when another has to be made."""


class StaticCache:
    """`storage` [2, layers, rows, kv_heads, slots, head_size], lent to one cache at a time."""

    def __init__(self, storage: Tensor) -> None:
        self.storage = storage
        self.graphs: dict[Hashable, Graph] = {}  # Those that read this storage, and go with it.
        self.borrower: weakref.ref[Cache] | None = None

    @property
    def is_idle(self) -> bool:
        cache = self.borrower() if self.borrower else None
        return cache is None or cache.block is not self.storage

    def lend_to(self, cache: Cache) -> None:
        """Move the keys and values of `cache` here, until it ends or outgrows this storage."""
        self.borrower = weakref.ref(cache)
        self.storage.zero_()
        for stored, layers in zip((cache.keys, cache.values), self.storage, strict=True):
            for layer, old in stored.items():
                layers[layer, :, :, : cache.reserved] = old[:, :, : cache.reserved]
                stored[layer] = layers[layer]
        cache.padding_slot = self.storage.shape[-2] - 1
        cache.block = self.storage


@torch.inference_mode(False)  # So that later callers may write to it in any mode.
def static_cache_for(cache: Cache, pool: list[StaticCache]) -> StaticCache:
    """The one in `pool` that `cache` has moved into. If none, it moves into an idle or new one."""
    for static in pool:
        if static.storage is cache.block:
            return static

    rows, kv_heads, _, head_size = cache.keys[0].shape
    slots = math.ceil(cache.reserved / SLOT_STEP) * SLOT_STEP + SPARE_SLOTS
    shape = (2, len(cache.keys), rows, kv_heads, slots, head_size)
    idle = [static for static in pool if static.is_idle]
    fitting = [static for static in idle if static.storage.shape == shape]
    if fitting:
        static = fitting[0]
    else:
        while sum(each.storage.nbytes for each in idle) > SPARE_BYTES:
            pool.remove(idle.pop(0))
        static = StaticCache(cache.keys[0].new_empty(shape))
        pool.append(static)
    static.lend_to(cache)
    return static
