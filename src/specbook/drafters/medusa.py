"""Drafting with independent heads, which all look at one state. See chapter 10."""

from collections.abc import Mapping

import torch
from torch import Tensor

from specbook.core import Row, Scorer
from specbook.drafters.head import HeadDrafter, by_depth
from specbook.heads.medusa import MedusaHead


class MedusaDrafter(HeadDrafter[MedusaHead]):
    """Guesses every depth from the target's newest state. The settings are `MTPDrafter`'s."""

    head_class = MedusaHead

    def scorer(self, depths: Mapping[Row, int]) -> Scorer:
        runner, _ = self.runner_and_cache(depths)
        depth = max(depths.values())

        def guess(hidden: Tensor) -> Tensor:
            """From states [rows, width] to logits [rows, depth, vocab]."""
            states = [runner.head.guess(hidden, level) for level in range(1, depth + 1)]
            return runner.logits(torch.stack(states, dim=1))

        newest = torch.stack([row.hidden[-1] for row in depths])
        logits = runner.launcher.apply(guess, newest, key=(len(newest), depth))
        return by_depth(dict(zip(depths, logits, strict=True)))
