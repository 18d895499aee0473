"""Drafting a block of positions in one pass of a head. See chapter 11."""

from collections.abc import Mapping

import torch

from specbook.core import Row, Scorer, as_chain
from specbook.drafters.head import HeadDrafter, by_depth
from specbook.heads.block import BlockHead


class BlockDrafter(HeadDrafter[BlockHead]):
    """Reads the new text and a row of blanks together. The settings are `MTPDrafter`'s."""

    kind = "block"

    def scorer(self, depths: Mapping[Row, int]) -> Scorer:
        (runner, cache), depth = self.parts(depths), max(depths.values())
        texts = self.catch_up(depths)
        blanks = runner.head.blanks(torch.stack([text[-1:] for text in texts.values()]))
        joined = {
            index: torch.cat([text, *(blank[place] for blank in blanks[: depth - 1])])
            for place, (index, text) in enumerate(texts.items())
        }
        parents = {index: as_chain(len(fed)) for index, fed in joined.items()}
        outputs = runner.read(joined, parents, cache, scored=depth)
        return by_depth({row: outputs[row.index].logits for row in depths})
