"""The one decoding loop: draft, verify in one pass, keep what the rule accepts.

It knows no concrete model, drafter or rule, and it never prints, plots or reads a clock.
"""

from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor

from specbook.core.acceptance import Verdict
from specbook.core.arguments import token_id
from specbook.core.draft import ROOT, Draft
from specbook.core.drafter import Drafter, Verification
from specbook.core.model import Feed
from specbook.core.round import Round
from specbook.core.row import Call, Row
from specbook.gpu.acceptance import judge_on_device
from specbook.gpu.transfer import OnDevice, prepend

ROUNDING = 1e-3
"""How far from 1 the float32 probabilities of a large vocabulary may add up."""


def decode(row: Row, drafter: Drafter) -> Iterator[Round]:
    """Write one text to its end, a round at a time."""
    if not row.stopper.finish_reason:
        yield read_prompt(row, drafter)
    while not row.stopper.finish_reason:
        yield from run_round([row], drafter)


@torch.inference_mode()
def read_prompt(row: Row, drafter: Drafter) -> Round:
    """The first round: the target reads the prompt and writes one token."""
    feeds = {row.index: Feed(row.tokens, scored=1)}
    output = row.call.target.forward_rows(feeds, row.call.cache)[row.index]
    record = settle(row, *judge(row.call, {row: Draft()}, {row: output.logits})[row])
    if not record.finish_reason:
        drafter.start(row, output)
    return record


@torch.inference_mode()
def run_round(rows: Sequence[Row], drafter: Drafter) -> list[Round]:
    """One draft for each of `rows`, and one pass of the target over all of them."""
    call = rows[0].call
    call.announce("draft")
    proposals = drafter.propose_rows(rows, [min(row.budget, drafter.max_nodes) for row in rows])
    drafts = {row: admit(draft, row, drafter) for row, draft in zip(rows, proposals, strict=True)}

    call.announce("verify")
    feeds = {row.index: feed_for(row, draft) for row, draft in drafts.items()}
    outputs = call.target.forward_rows(feeds, call.cache)

    call.announce("accept")
    judged = judge(call, drafts, {row: outputs[row.index].logits for row in rows})

    call.announce("host")
    records = []
    for row, (draft, verdict) in judged.items():
        record = settle(row, draft, verdict)
        if not record.finish_reason:
            drafter.observe(row, Verification(draft, record.path, *outputs[row.index]))
        records.append(record)
    return records


def feed_for(row: Row, draft: Draft) -> Feed:
    """The newest token, which the target has written but not yet read, and the draft below it."""
    parents = [ROOT, *(node + 1 for node in draft.parents)]
    return Feed(prepend(row.tokens[-1], draft.tokens), parents)


def judge(
    call: Call, drafts: Mapping[Row, Draft], logits: Mapping[Row, Tensor]
) -> dict[Row, tuple[Draft, Verdict]]:
    """Apply the call's rule to each row's draft, given its `logits` [nodes + 1, vocab]."""
    if call.on_device:
        return judge_on_device(drafts, logits)
    return {
        row: (draft, call.rule(draft, target_probs_for(row, draft, logits[row]), row.chance))
        for row, draft in drafts.items()
    }


def settle(row: Row, draft: Draft, verdict: Verdict) -> Round:
    """Keep the accepted path in the cache, and add its tokens to the text."""
    path, own_token = checked(verdict, draft, row)
    row.call.cache.keep_path(len(row.tokens) + (path[-1] if path else ROOT), row.index)

    tokens, pieces = [], []
    for token in [*(draft.tokens[node] for node in path), own_token]:
        tokens.append(token)
        pieces.append(row.stopper.push(token))
        if row.stopper.finish_reason:
            break
    row.tokens += tokens
    return Round(
        guesses=tuple(draft.tokens),
        parents=tuple(draft.parents),
        path=tuple(path[: len(tokens)]),
        tokens=tuple(tokens),
        pieces=tuple(pieces),
        finish_reason=row.stopper.finish_reason,
    )


def target_probs_for(row: Row, draft: Draft, logits: Tensor) -> Tensor:
    """`logits` [nodes + 1, vocab] as probabilities, each under its own node's history."""
    return torch.stack(
        [
            row.call.sampling.probs(logits[node + 1], row.tokens + draft.tokens_to(node))
            for node in range(ROOT, len(draft))
        ]
    )


def admit(draft: Draft, row: Row, drafter: Drafter) -> Draft:
    """A proposal cut to the row's budget, or an error that says what its drafter did wrong."""
    name, vocab_size = f"{type(drafter).__name__}'s draft", row.call.target.vocab_size
    if not isinstance(draft, Draft):
        raise ValueError(f"{name} is a {type(draft).__name__}: return sb.Draft.chain(tokens)")
    draft = draft.cut_to_depth(min(row.budget, drafter.max_nodes))
    if len(draft) > drafter.max_nodes:
        raise ValueError(f"{name} has {len(draft)} guesses, but max_nodes is {drafter.max_nodes}")
    if isinstance(draft.tokens, OnDevice) and row.call.on_device:
        return draft  # Checking its tokens would wait for them.
    tokens = [token_id(name, token, vocab_size) for token in draft.tokens]
    for token, probs in zip(tokens, draft.probs, strict=True):
        if probs is None:
            continue
        if probs.shape != (vocab_size,):
            raise ValueError(f"{name} has probs of shape {list(probs.shape)}, not [{vocab_size}]")
        if not probs[token] > 0:
            raise ValueError(f"{name} guesses {token}, which its own probs could not have drawn")
        if not abs((total := float(probs.sum())) - 1) < ROUNDING:
            raise ValueError(f"{name} has probs that add up to {total:.4g}, not 1")
    return Draft.tree(tokens, draft.parents, draft.probs)


def checked(verdict: Verdict, draft: Draft, row: Row) -> Verdict:
    """A rule's verdict, or an error if it would corrupt the cache."""
    path, token = verdict
    for parent, node in zip([ROOT, *path], path, strict=False):
        if node not in draft.children(parent):
            raise ValueError(f"the rule kept {path}, which is not a path of nodes from the root")
    return Verdict(list(path), token_id("the rule's verdict", token, row.call.target.vocab_size))
