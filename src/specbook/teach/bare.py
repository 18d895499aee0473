"""A model cut down to its arithmetic, for an engine that brings its own cache and masks."""

from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from specbook.core import Layout, Model


class Bare:
    """A table model, or one that `sb.load` runs on our own pass, with only the method `run`."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.eos_token_ids = model.eos_token_ids

    @torch.inference_mode()
    def run(
        self, tokens: list[int], positions: Tensor, mask: Tensor, cache: Any, scored: int
    ) -> Tensor:
        """The logits [scored, vocab] after the last few of `tokens`.

        `positions` is [new], and `mask` is [new, cached + new]. Each layer hands its new keys and
        values [kv_heads, new, size] to `cache.store(layer, keys, values)`, and gets them all back.
        """

        # The package's models work on batches, so everything gets a first axis of one row.
        def write(layer: int, keys: Tensor, values: Tensor, _: Layout) -> tuple[Tensor, Tensor]:
            all_keys, all_values = cache.store(layer, keys[0], values[0])
            return all_keys[None], all_values[None]

        device = self.model.device
        span = mask.shape[1]
        ids = torch.tensor([tokens], device=device)
        slots = torch.arange(span - len(tokens), span, device=device)[None]
        positions = positions[None].to(device)
        mask = mask[None, None].to(device)  # [rows, heads, new, cached + new]
        layout = Layout(slice(None), slots, positions, mask, span)
        lent_cache: Any = SimpleNamespace(write=write)
        logits = self.model.compute(ids, layout, lent_cache, scored)[0]
        return logits[0]
