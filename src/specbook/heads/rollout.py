"""Many drafts along one text in a few passes, for training. Chapter 10 draws the mask.

The first pass reads the whole text. Each later pass takes every draft one guess deeper. A guess
sees what it would see when drafting: the text up to its anchor, and its own draft so far.
"""

import torch
from torch import Tensor

from specbook.core import Cache, Layout


class GrowingCache(Cache):
    """A cache that appends and never overwrites, so that gradients can pass through it."""

    def __init__(self) -> None:
        super().__init__(capacity=1)

    def write(
        self, layer: int, keys: Tensor, values: Tensor, layout: Layout
    ) -> tuple[Tensor, Tensor]:
        for stored, new in ((self.keys, keys), (self.values, values)):
            if layer in stored:
                new = torch.cat([stored[layer], new], dim=2)
            stored[layer] = new
        return self.keys[layer], self.values[layer]


def rollout_layout(length: int, anchors: Tensor, depth: int) -> Layout:
    """The pass for the guesses at `depth`, in a text of `length` with `anchors` [anchors]."""
    text = torch.arange(length, device=anchors.device)
    starts = text if depth == 1 else anchors
    sees_text = text <= starts[:, None]
    sees_own_draft = (starts[:, None] == anchors).repeat(1, depth - 1)
    mask = torch.cat([sees_text, sees_own_draft], dim=1)
    span = mask.shape[1]
    slots = torch.arange(span - len(starts), span, device=anchors.device)
    positions = starts + depth - 1
    return Layout(slice(None), slots[None], positions[None], mask[None, None], span)
