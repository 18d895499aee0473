"""A row's random draws, made for many nodes at once and left on the device.

The usual `Chance` only has to send its uniform numbers there. Any other, such as the one that
enumerates outcomes, draws on the host.
"""

import torch
from torch import Tensor

from specbook.backends.cuda.transfer import send
from specbook.core import ROOT, Chance, Draft
from specbook.core.chance import SeededChance


def draw_tokens(chance: Chance, probs: Tensor) -> Tensor:
    """An index [rows] for each row of `probs` [rows, vocab]."""
    if not isinstance(chance, SeededChance):
        return send([chance.categorical(row) for row in probs], probs.device, torch.long)
    ends = probs.double().cumsum(-1)
    points = _uniforms(chance, probs)[:, None] * ends[:, -1:]
    # NaN could point past the end, and a bad index crashes a GPU before it can be reported.
    return torch.searchsorted(ends, points, right=True)[:, 0].clamp(max=probs.shape[-1] - 1)


def draw_passes(chance: Chance, draft: Draft, probabilities: Tensor) -> Tensor:
    """Whether each node of `draft` passes its test [nodes], given `probabilities` [nodes]."""
    if isinstance(chance, SeededChance):
        return _uniforms(chance, probabilities) < probabilities
    # A node that is never reached must not matter, and a draw for it would double the outcomes.
    # So it passes, which shows if it does matter.
    passes = [True] * len(draft)
    waiting = draft.children(ROOT)
    while waiting:
        node, *siblings = waiting
        passes[node] = chance.bernoulli(float(probabilities[node]))
        waiting = draft.children(node) if passes[node] else siblings
    return send(passes, probabilities.device, torch.bool)


def _uniforms(chance: SeededChance, like: Tensor) -> Tensor:
    return send([chance.uniform() for _ in range(len(like))], like.device, torch.float64)
