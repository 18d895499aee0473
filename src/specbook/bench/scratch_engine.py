"""The engine that the chapters build, as a contender in the benchmark."""

from typing import Any

import torch

from specbook import scratch


class ScratchEngine:
    """Chapter 5's loop with chapter 7's drafter: lookup, and then any draft model."""

    def __init__(self, target: Any, draft: Any | None) -> None:
        self.target = target
        self.drafter: scratch.Drafter = scratch.Lookup()
        if draft is not None:
            confident = scratch.ConfidentDrafter(draft, depth=5)
            self.drafter = scratch.Fallback(scratch.Lookup(min_match=3), confident)

    @property
    def dtype(self) -> torch.dtype:
        return self.target.dtype

    def generate(self, prompt: list[int], max_new_tokens: int) -> list[int]:
        greedy = scratch.Sampling()
        passes = scratch.speculate(
            self.target, prompt, max_new_tokens, greedy, scratch.Chance(), self.drafter
        )
        return scratch.collect(passes)
