"""A peer for the benchmark: assisted generation in `transformers`, with its default settings.

This is the only place where the package calls the `generate` of `transformers`.
"""

import gc
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from specbook.models.checkpoint import Checkpoint
from specbook.models.hf import read_with_transformers
from specbook.models.placement import Placement, best_dtype, dtype_name
from specbook.timing.racer import Lap, Step, race


@dataclass
class AssistedGeneration:
    """A target and a draft, both loaded by `transformers`."""

    target: Any
    draft: Any

    @property
    def dtype(self) -> torch.dtype:
        return self.target.dtype

    def generate(self, prompt: list[int], max_new_tokens: int) -> list[int]:
        """The new tokens of greedy assisted generation."""
        ids = torch.tensor([prompt], device=self.target.device)
        output = self.target.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            assistant_model=self.draft,
            max_new_tokens=max_new_tokens,
            do_sample=False,
            repetition_penalty=1.0,
        )
        return output[0, len(prompt) :].tolist()


def fastest_peer(
    target: str, draft: str, device: torch.device, prompt: list[int], max_new_tokens: int
) -> tuple[AssistedGeneration | None, dict[str, float]]:
    """The peer in its faster precision, and the tokens a second of each precision on `prompt`.

    A precision that does not fit in memory is not tried. If neither fits, there is no peer.
    """
    checkpoints = [Checkpoint(target), Checkpoint(draft)]
    parameters = sum(checkpoint.parameters for checkpoint in checkpoints)

    def load(placement: Placement) -> AssistedGeneration:
        modules = (read_with_transformers(files, placement) for files in checkpoints)
        return AssistedGeneration(*modules)

    def trial(peer: AssistedGeneration) -> float:
        def one_step(lap: Lap) -> Iterator[Step]:
            tokens = peer.generate(*lap.shorten(prompt, max_new_tokens))
            yield Step(len(tokens))

        lane = race({"peer": one_step}, device)["peer"]
        return lane.progress / sum(lane.seconds)

    speeds = {}
    narrow = torch.bfloat16 if device.type == "cpu" else best_dtype(device)
    for dtype in (narrow, torch.float32):
        placement = Placement(device, dtype, "portable")
        if placement.fits(parameters):
            speeds[placement] = trial(load(placement))
            gc.collect()  # One precision at a time: together they may not fit.
    if not speeds:
        return None, {}
    fastest = max(speeds, key=lambda placement: speeds[placement])
    return load(fastest), {
        dtype_name(placement.dtype): speed for placement, speed in speeds.items()
    }
