"""Drafting with independent heads, which all look at one state. See chapter 10."""

from collections.abc import Mapping

import torch
from torch import Tensor

from specbook.core.growth import Scorer
from specbook.core.row import Row
from specbook.drafters.head import HeadDrafter, by_depth
from specbook.heads.medusa import MedusaHead


class MedusaDrafter(HeadDrafter[MedusaHead]):
    """Guesses every depth from the target's newest state. The settings are `MTPDrafter`'s."""

    kind = "medusa"

    def scorer(self, depths: Mapping[Row, int]) -> Scorer:
        (mounted, _), depth = self.parts(depths), max(depths.values())
        newest = torch.stack([row.state[self][-1] for row in depths])
        for row in depths:
            row.state[self] = []

        def guess(hidden: Tensor) -> tuple[Tensor]:
            """From states [rows, width] to logits [rows, depth, vocab]."""
            states = [mounted.head.guess(hidden, level) for level in range(1, depth + 1)]
            return (mounted.logits(torch.stack(states, dim=1)),)

        if mounted.graphs:
            (logits,) = mounted.graphs.replay((len(newest), depth), guess, [newest])
        else:
            (logits,) = guess(newest)
        return by_depth(dict(zip(depths, logits, strict=True)))
