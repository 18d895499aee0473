"""How well a draft model guesses, and what that is worth in seconds: the data of chapter 6.

The chapter runs these functions on a few prompts. `survey_record` runs them on many.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median

import torch
from torch import Tensor

from specbook.api.generate import generate
from specbook.api.prompt import as_request, encode
from specbook.core import Chance, Draft, Model, Verdict
from specbook.core.acceptance import accept_sampled
from specbook.drafters.model import ModelDrafter
from specbook.prompts.tasks import TaskPrompt
from specbook.timing.contenders import writing
from specbook.timing.passes import pass_runner
from specbook.timing.racer import Contender, race, repeating
from specbook.timing.timeline import Timeline

PASS_REPEATS = 3


@dataclass(frozen=True)
class Trace:
    """The target's greedy answer, and what the draft model would have guessed at each token.

    Attributes:
        tokens: The answer.
        matches: Whether the draft model's favourite, given the right text so far, is that token.
        confidence: The probability that it gave its favourite.
    """

    task: str
    tokens: list[int]
    matches: list[bool]
    confidence: list[float]


@dataclass(frozen=True)
class Overlap:
    """Σ min(p, q) at every guess that was examined in one sampled answer."""

    task: str
    temperature: float
    values: list[float]


@dataclass(frozen=True)
class Trial:
    """One prompt, timed at several depths, with the cost of each kind of pass measured beside it.

    Attributes:
        seconds, tokens_per_round: For each depth, as text: "0" is plain decoding, and "None" is
            adaptive depth.
        target_pass: The seconds of a pass over 1, 2, 3, ... tokens.
        draft_pass: The seconds of a draft pass over one token.
        target_prompt, draft_prompt: The seconds that each model takes to read the prompt.
    """

    trace: Trace
    seconds: dict[str, float]
    tokens_per_round: dict[str, float]
    target_pass: list[float]
    draft_pass: float
    target_prompt: float
    draft_prompt: float


def drafter_of_depth(draft: Model, k: int | None) -> ModelDrafter:
    """A chain of `k` guesses. None is adaptive depth, which on a GPU has to be asked for."""
    return ModelDrafter(draft, min_confidence=0.35) if k is None else ModelDrafter(draft, k)


@torch.inference_mode()
def trace_of(draft: Model, task: str, prompt: list[int], answer: list[int]) -> Trace:
    """Score a whole greedy `answer` with one pass of `draft`."""
    logits = draft.forward(prompt + answer[:-1], scored=len(answer)).logits
    confidence, favourites = logits.float().softmax(-1).max(-1)
    matches = [guess == token for guess, token in zip(favourites.tolist(), answer, strict=True)]
    return Trace(task, answer, matches, [round(value, 3) for value in confidence.tolist()])


def measure_trace(target: Model, draft: Model, prompt: TaskPrompt, length: int) -> Trace:
    ids = encode(target, as_request(target, prompt.text))
    answer = generate(target, ids, ModelDrafter(draft), max_new_tokens=length).tokens
    return trace_of(draft, prompt.task, ids, answer)


def measure_overlap(
    target: Model, draft: Model, prompt: TaskPrompt, temperature: float, length: int, seed: int = 0
) -> Overlap:
    values = []

    def noting(proposal: Draft, target_probs: Tensor, chance: Chance) -> Verdict:
        verdict = accept_sampled(proposal, target_probs, chance)
        for node in range(min(len(verdict.path) + 1, len(proposal))):
            draft_probs = proposal.proposal(node, like=target_probs[node])
            overlap = torch.minimum(target_probs[node], draft_probs).sum()
            values.append(round(float(overlap), 3))
        return verdict

    generate(
        target,
        as_request(target, prompt.text),
        ModelDrafter(draft, k=3),
        max_new_tokens=length,
        temperature=temperature,
        seed=seed,
        rule=noting,
    )
    return Overlap(prompt.task, temperature, values)


@torch.inference_mode()
def measure_trial(
    target: Model, draft: Model, prompt: TaskPrompt, depths: Sequence[int | None], length: int
) -> Trial:
    """Time plain decoding, each of `depths` and each kind of pass, all in one race."""
    ids = encode(target, as_request(target, prompt.text))
    drafters = {str(k): drafter_of_depth(draft, k) for k in depths}
    contenders: dict[str, Contender] = {"0": writing(target, ids, None, max_new_tokens=length)}
    for k, drafter in drafters.items():
        contenders[k] = writing(target, ids, drafter, max_new_tokens=length)

    largest = 1 + max(drafter.max_nodes for drafter in drafters.values())
    sizes = range(1, largest + 1)
    target_pass = pass_runner(target, len(ids), largest)
    passes = {f"target pass of {size}": partial(target_pass, size) for size in sizes}
    passes["draft pass"] = partial(pass_runner(draft, len(ids), 1), 1)
    passes["draft prompt"] = partial(draft.forward, ids, scored=1)
    for name, work in passes.items():
        # Each timing counts for a share of the answer, so they are spread along the race.
        contenders[name] = repeating(work, PASS_REPEATS, progress=length / PASS_REPEATS)

    lanes = race(contenders, target.device)
    runs = {k: Timeline.of(lanes[k], target) for k in ["0", *drafters]}
    costs = {name: median(lanes[name].seconds) for name in passes}
    return Trial(
        trace=trace_of(draft, prompt.task, ids, runs["0"].result.tokens),
        seconds={k: run.seconds for k, run in runs.items()},
        tokens_per_round={k: run.result.tokens_per_round for k, run in runs.items()},
        target_pass=[costs[f"target pass of {size}"] for size in sizes],
        draft_pass=costs["draft pass"],
        target_prompt=median(run.first_token_seconds for run in runs.values()),
        draft_prompt=costs["draft prompt"],
    )
