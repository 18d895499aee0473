"""The greedy and sampling rules again, with no branch on any token. Chapter 12 builds the idea.

`core/acceptance.py` walks down the tree, and asks the device a question at every step. Here every
node is judged at once, as if its parent had been kept, and masks pick out the path. The host then
reads the outcome of a whole round, for all of its rows, in one go.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from specbook.backends.cuda.draws import draw_passes, draw_tokens
from specbook.backends.cuda.transfer import send
from specbook.core import Draft, Judged, Output, Row, Verdict
from specbook.core.acceptance import residual
from specbook.core.sampling import BAD_LOGITS


class TreeMasks(NamedTuple):
    """A draft's shape as tensors, which the host can make without knowing any token.

    Attributes:
        parent_rows: [nodes], the row of the target's logits that judges each node: its parent's.
        earlier_siblings: [nodes, nodes], True at [i, j] if j is a sibling that is tried before i.
        ancestors: [nodes, nodes], True at [i, j] if j is i or one of its ancestors.
        by_rank: The first children [nodes of that rank], then the second children, and so on.
    """

    parent_rows: Tensor
    earlier_siblings: Tensor
    ancestors: Tensor
    by_rank: list[Tensor]


@lru_cache(maxsize=256)
def masks_of(parents: tuple[int, ...], device: torch.device) -> TreeMasks:
    parent_rows = torch.tensor(parents, dtype=torch.long) + 1
    earlier_siblings = (parent_rows[:, None] == parent_rows).tril(-1)
    shape = Draft.tree([0] * len(parents), parents)
    ancestors = torch.zeros_like(earlier_siblings)
    for node in range(len(parents)):
        ancestors[node, shape.path_to(node)] = True
    ranks = [parents[:node].count(parent) for node, parent in enumerate(parents)]
    by_rank = [
        send([node for node, rank in enumerate(ranks) if rank == wanted], device)
        for wanted in sorted(set(ranks))
    ]
    return TreeMasks(
        parent_rows=send(parent_rows, device),
        earlier_siblings=send(earlier_siblings, device),
        ancestors=send(ancestors, device),
        by_rank=by_rank,
    )


def accept_on_device(
    drafts: Mapping[Row, Draft], outputs: Mapping[int, Output]
) -> dict[Row, Judged]:
    """Each row's draft, now read, and its verdict."""
    outcomes = [outcome_of(draft, outputs[row.index].logits, row) for row, draft in drafts.items()]
    numbers = iter(torch.cat(outcomes).tolist())  # The round's one wait.
    judged = {}
    for row, draft in drafts.items():
        is_finite, end, own_token, *tokens = (next(numbers) for _ in range(3 + len(draft)))
        if not is_finite:
            raise FloatingPointError(BAD_LOGITS)
        verdict = Verdict(draft.path_to(end - 1), own_token)
        judged[row] = Judged(Draft.tree(tokens, draft.parents, draft.probs), verdict)
    return judged


def outcome_of(draft: Draft, logits: Tensor, row: Row) -> Tensor:
    """[3 + nodes]: whether the logits are usable, `path_end`, the target's token, the guesses."""
    sampling = row.sampling
    masks = masks_of(tuple(draft.parents), logits.device)
    tokens = send(draft.tokens, logits.device, torch.long)
    if sampling.greedy:
        favourites = logits.argmax(-1)
        end = path_end(tokens == favourites[masks.parent_rows], masks)
        own_token = favourites[end]
    else:
        chances, leftover = acceptance_chances(draft, tokens, sampling.shaped(logits), masks)
        end = path_end(draw_passes(row.chance, draft, chances), masks)
        own_token = draw_tokens(row.chance, leftover[end])
    is_finite = logits.amax(-1).isfinite().all()
    return torch.cat([is_finite.long()[None], end, own_token, tokens])


def path_end(passes: Tensor, masks: TreeMasks) -> Tensor:
    """[1]: the last kept node plus one, or 0, given which nodes pass their own test [nodes]."""
    chosen = passes & ~(masks.earlier_siblings & passes).any(1)
    kept = (chosen | ~masks.ancestors).all(1)
    numbers = torch.arange(1, len(kept) + 1, device=kept.device)
    return functional.pad(kept * numbers, (1, 0)).amax(0, keepdim=True)


def acceptance_chances(
    draft: Draft, tokens: Tensor, target_probs: Tensor, masks: TreeMasks
) -> tuple[Tensor, Tensor]:
    """Each node's p / q [nodes], if its earlier siblings were rejected, and what is left.

    That is [nodes + 1, vocab]: what to draw from after a node, if all its children are rejected.
    """
    chances = target_probs.new_zeros(len(draft))
    wanted = target_probs
    draft_probs = target_probs.new_zeros(len(draft), target_probs.shape[-1])
    draft_probs.scatter_(1, tokens[:, None], 1.0)
    for node, probs in enumerate(draft.probs):
        if probs is not None:
            draft_probs[node] = probs
    for nodes in masks.by_rank:  # No two nodes of one rank share a parent.
        above = masks.parent_rows[nodes]
        guesses = tokens[nodes][:, None]
        p = wanted[above]
        q = draft_probs[nodes]
        ratios = p.gather(1, guesses) / q.gather(1, guesses)
        chances = chances.index_copy(0, nodes, ratios[:, 0])
        wanted = wanted.index_copy(0, above, residual(p, q))
    return chances, wanted
