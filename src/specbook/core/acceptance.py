"""Acceptance rules: which guesses to keep, and which token the target adds. Chapters 4 and 5.

A rule is a pure function of probabilities and random draws. It sees no model and no cache.
`target_probs[0]` is the target's distribution after the text so far, and `target_probs[i + 1]`
is its distribution after node i.
"""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from specbook.core.chance import Chance
from specbook.core.draft import ROOT, Draft
from specbook.core.layout import is_chain


class Verdict(NamedTuple):
    """The nodes to keep, from the root down, and the target's own token to follow them."""

    path: list[int]
    token: int


Rule = Callable[[Draft, Tensor, Chance], Verdict]


def accept_greedy(draft: Draft, target_probs: Tensor, chance: Chance) -> Verdict:
    """Keep guesses while each is the favourite of `target_probs` [nodes + 1, vocab], or logits."""
    path: list[int] = []
    node = ROOT
    while True:
        favourite = int(target_probs[node + 1].argmax())
        matches = [child for child in draft.children(node) if draft.tokens[child] == favourite]
        if not matches:
            return Verdict(path, favourite)
        node = matches[0]
        path.append(node)


def accept_sampled(draft: Draft, target_probs: Tensor, chance: Chance) -> Verdict:
    """Keep guesses at random, so that the text follows `target_probs` [nodes + 1, vocab]."""
    path: list[int] = []
    node = ROOT
    while True:
        wanted = target_probs[node + 1]
        for child in draft.children(node):
            token = draft.tokens[child]
            draft_probs = draft.proposal(child, like=wanted)
            if chance.bernoulli(float(wanted[token] / draft_probs[token])):
                break
            wanted = residual(wanted, draft_probs)
        else:  # Every child was rejected, or there was none.
            return Verdict(path, chance.categorical(wanted))
        node = child
        path.append(node)


def accept_block(draft: Draft, target_probs: Tensor, chance: Chance) -> Verdict:
    """Judge a chain as a whole. It keeps at least as many guesses as `accept_sampled`, on average.

    From Sun and others, "Block Verification Accelerates Speculative Decoding" (arXiv 2403.10444).
    """
    if not is_chain(draft.parents):
        raise ValueError("block verification judges a chain of guesses, and this draft is a tree")
    draft_probs = [draft.proposal(node, like=target_probs[0]) for node in range(len(draft))]

    # survival[i] is to be the chance that the first i guesses are all kept.
    survival = [1.0]
    for i, token in enumerate(draft.tokens):
        ratio = float(target_probs[i, token] / draft_probs[i][token])
        survival.append(min(1.0, survival[i] * ratio))

    if chance.bernoulli(survival[-1]):
        every_node = list(range(len(draft)))
        return Verdict(every_node, chance.categorical(target_probs[-1]))

    # Otherwise try ever shorter starts. Each is kept as often as the longer ones left it owed.
    for kept in reversed(range(len(draft))):
        owed = survival[kept] * target_probs[kept]
        shortfall = float((owed - draft_probs[kept]).clamp(min=0).sum())
        if survival[kept] == 1:
            break
        if chance.bernoulli(shortfall / (shortfall + 1 - survival[kept])):
            break
    token = chance.categorical(residual(owed, draft_probs[kept]))
    return Verdict(list(range(kept)), token)


def residual(target_probs: Tensor, draft_probs: Tensor) -> Tensor:
    """Where the draft falls short of the target, as a distribution. All are [..., vocab]."""
    shortfall = (target_probs - draft_probs).clamp(min=0)
    total = shortfall.sum(-1, keepdim=True)
    # No shortfall means that the two are equal, and only rounding caused the rejection.
    return (shortfall / total).where(total > 0, target_probs)
