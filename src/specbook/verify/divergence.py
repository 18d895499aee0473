"""Where two greedy texts part, and whether rounding can explain it.

A pass over five tokens adds its numbers in another order than five passes over one. If the two
best tokens are nearly tied, that can swap them. Any other difference is a fault.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch

from specbook.api.prompt import Prompt, encode
from specbook.core import Model, Sampling
from specbook.models.llama import Llama

FLOAT32_TOLERANCE = 1e-3
ROUNDING_STEPS = {torch.float16: 8, torch.bfloat16: 4}
"""How many of its own last digits a 16-bit logit can move between two shapes of pass."""
ACTIVATION_ROUNDING = 0.02
"""The share of the best logit by which two ways of rounding activations to 8 bits can differ."""


@dataclass(frozen=True)
class Divergence:
    """The first difference between two texts.

    Attributes:
        index: How many new tokens the texts share.
        margin: The target's best logit there, minus its second best.
        verdict: "rounding" if both texts chose a token within rounding of the best, else "fault".
    """

    index: int
    margin: float
    verdict: Literal["rounding", "fault"]

    def __str__(self) -> str:
        return f"token {self.index}, top-two margin {self.margin:.3g}: {self.verdict}"


@torch.inference_mode()
def first_divergence(
    target: Model,
    prompt: Prompt,
    expected: Sequence[int],
    got: Sequence[int],
    dtype: torch.dtype | None = None,
    sampling: Sampling | None = None,
) -> Divergence | None:
    """Compare two greedy outputs for `prompt`. None if they are identical.

    `dtype` is the precision in which `got` was made, if that is not the target's. `sampling`
    has any penalty or processors that the texts were written under.
    """
    if list(expected) == list(got):
        return None
    shorter = min(len(expected), len(got))
    index = 0
    while index < shorter and expected[index] == got[index]:
        index += 1
    shared_text = [*encode(target, prompt), *expected[:index]]
    logits = target.forward(shared_text, scored=1).logits[0]
    if sampling is not None:  # The tie, if there is one, is between the processed logits.
        logits = sampling.processed(logits, shared_text, sampling.stateless_processors)
    best, second = logits.topk(2).values.tolist()
    margin = best - second
    if index == shorter:  # One text stopped where the other went on, which rounding cannot do.
        return Divergence(index, margin, "fault")

    precisions = [target.dtype, dtype or target.dtype]
    share = max(ROUNDING_STEPS.get(each, 0) * torch.finfo(each).eps for each in precisions)
    # Only our own pass rounds a token's activations alike in every shape of pass.
    is_one_arithmetic = isinstance(target, Llama) and dtype is None
    if target.quantisation and not is_one_arithmetic:
        share = max(share, ACTIVATION_ROUNDING)
    tolerance = max(FLOAT32_TOLERANCE, share * abs(best))
    worse_choice = min(float(logits[expected[index]]), float(logits[got[index]]))
    if best - worse_choice <= tolerance:
        return Divergence(index, margin, "rounding")
    return Divergence(index, margin, "fault")
