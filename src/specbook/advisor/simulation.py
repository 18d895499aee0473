"""What a drafter would have done on an answer that is already written, with no pass of the target.

A greedy target keeps a guess just when it is the answer's next token. So one plain run gives the
exact rounds of every method and depth, and only the drafting has to be done again.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from specbook.api.job import make_job
from specbook.core import ROOT, Draft, Drafter, Model, Output, Row, Verification
from specbook.timing.clock import timed


class Transcript(NamedTuple):
    """A prompt and the target's greedy `tokens`, with the time of its prefill.

    `hidden` is [prompt + tokens - 1, width], the target's states along them, for heads to read.
    """

    prompt: list[int]
    tokens: list[int]
    prompt_seconds: float
    hidden: Tensor


class SimulatedRound(NamedTuple):
    """One round after the prefill, in the words of `Round`."""

    drafted: int
    examined: int
    accepted: int
    draft_seconds: float


@torch.inference_mode()
def simulate(
    target: Model, drafter: Drafter, answer: Transcript, limit: int
) -> list[SimulatedRound]:
    """The rounds of a `drafter` that reads the text or the target's states, but not its logits."""
    row = make_job(target, [answer.prompt], drafter, max_new_tokens=limit).row(0, 0)
    text, no_logits, rounds = answer.prompt + answer.tokens, torch.empty(0), []
    row.tokens.append(answer.tokens[0])
    drafter.start(row, Output(no_logits, answer.hidden[: len(answer.prompt)]))
    longest = min(len(answer.prompt) + limit, target.context_length)
    while (known := len(row.tokens)) < len(text):
        budget = min(longest - known - 1, drafter.max_nodes)
        draft, seconds = timed(partial(drafter.propose, row, budget), target.device)
        path = path_along(draft, text[known:])
        row.tokens += text[known : known + len(path) + 1]
        examined = min(draft.examined(path), len(text) - known)
        rounds.append(SimulatedRound(len(draft), examined, len(path), seconds))
        if len(row.tokens) < len(text):
            # A kept node's state lies in the answer. No drafter reads the others.
            places = [len(draft.path_to(n)) * (n in path) for n in range(ROOT, len(draft))]
            hidden = answer.hidden[[known - 1 + place for place in places]]
            drafter.observe(row, Verification(draft, path, no_logits, hidden))
    return rounds


def path_along(draft: Draft, wanted: Sequence[int]) -> list[int]:
    """The nodes of `draft` that spell the start of `wanted`."""
    path: list[int] = []
    for token in wanted:
        children = draft.children(path[-1] if path else ROOT)
        if not (matches := [node for node in children if draft.tokens[node] == token]):
            break
        path.append(matches[0])
    return path


class KnownGuesses(Drafter):
    """A draft model's chain of `k`, given its top token for each token of one `answer`.

    One pass over the answer gives those. They are its real guesses for as long as all before them
    are right, and the guesses after a wrong one are thrown away whatever they are.
    """

    def __init__(self, answer: Transcript, top_tokens: Sequence[int], k: int) -> None:
        self.guesses, self.max_nodes = [*answer.prompt, *top_tokens, *[0] * k], k

    def propose(self, row: Row, budget: int) -> Draft:
        return Draft.chain(self.guesses[len(row.tokens) :][:budget])


@torch.inference_mode()
def top_tokens_of(draft: Model, answer: Transcript) -> list[int]:
    """The token that `draft` would choose in the place of each of the answer's."""
    text = (answer.prompt + answer.tokens[:-1])[: draft.context_length]
    if (scored := len(text) - len(answer.prompt) + 1) < 1:
        return []
    known = [token if token < draft.vocab_size else 0 for token in text]
    return draft.forward(known, scored=scored).logits.argmax(-1).tolist()
