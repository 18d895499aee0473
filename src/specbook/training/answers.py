"""Training text from the target itself. A drafter should imitate the target, and not people."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice

import torch
from torch import Tensor

from specbook.api.generate import generate_batch
from specbook.api.prompt import Prompt, as_request
from specbook.core import Model, Output, Row, Verification
from specbook.core.drafter import NoDrafter
from specbook.prompts.tasks import task_prompts

ANSWER_TOKENS = 64
ROWS = 32
"""Answers written side by side. A pass reads the weights once for all of them."""
TEMPERATURE = 0.8
"""Above zero, so that a prompt that is asked again teaches something new."""


@dataclass(frozen=True)
class Answer:
    """What the target wrote, and the final states [tokens, width] that it chose each token from."""

    prompt: list[int]
    tokens: list[int]
    hidden: Tensor


def training_requests(target: Model) -> list[Prompt]:
    """The package's prompts, without the splits that results are reported on."""
    prompts = [*task_prompts("survey"), *task_prompts("tune")]
    return [as_request(target, prompt.text) for prompt in prompts]


def write_answers(
    target: Model, prompts: Sequence[list[int]], tokens: int, seed: int = 0
) -> list[Answer]:
    """Sampled answers to `prompts` in turn, until there are at least `tokens` tokens of them."""
    if not prompts:
        raise ValueError("prompts is empty: the target needs something to answer")
    queue = cycle(prompts)
    listener = _Listener()
    missing = tokens
    while missing > 0:
        asked = list(islice(queue, math.ceil(missing / ANSWER_TOKENS)))
        heard = len(listener.states)
        generate_batch(
            target,
            asked,
            listener,
            max_rows=ROWS,
            max_new_tokens=ANSWER_TOKENS + 1,
            temperature=TEMPERATURE,
            seed=seed + heard,
        )
        if len(listener.states) == heard:
            raise ValueError(f"{target.name} ends its answers at once, so they teach nothing")
        missing = tokens - sum(map(len, listener.states))

    answers = []
    for text, states in zip(listener.texts, listener.states, strict=True):
        prompt_length = len(text) - len(states) - 1
        answers.append(Answer(text[:prompt_length], text[prompt_length:-1], torch.stack(states)))
    return answers


class _Listener(NoDrafter):
    """Guesses nothing, but keeps the state behind each token. It never hears of the last one."""

    def __init__(self) -> None:
        self.texts: list[list[int]] = []
        self.states: list[list[Tensor]] = []

    def start(self, row: Row, prompt_pass: Output) -> None:
        row.state[self] = [prompt_pass.hidden[-1].clone()]
        self.states.append(row.state[self])
        self.texts.append(row.tokens)

    def observe(self, row: Row, verification: Verification) -> None:
        row.state[self].append(verification.hidden[0])
