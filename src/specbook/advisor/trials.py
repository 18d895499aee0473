"""What the advisor measures before it predicts: plain answers, and the cost of a pass."""

import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from statistics import fmean, median
from typing import Any, NamedTuple

import torch
from torch import Tensor

from specbook.advisor.forecast import Curve
from specbook.advisor.simulation import Transcript
from specbook.api.result import Result
from specbook.core import Call, Model, Output, Row, Sampling, Verification
from specbook.core.chance import SeededChance
from specbook.core.drafter import NoDrafter
from specbook.timing.contenders import job_for, passes_of, rounds_by_request
from specbook.timing.passes import cache_bytes_per_token, pass_runner
from specbook.timing.racer import Lane, Lap, Step, race

SIZES = (1, 2, 3, 4, 5, 6, 7, 8, 12, 24, 48)
CACHE_BYTES = 10**9
FEWEST_TURNS = 3
TOKENS_A_TURN = 16
TIMING_SECONDS = 60


class Workload(NamedTuple):
    """Answers by `target`, of up to `limit` tokens."""

    target: Model
    limit: int
    sampling: Sampling = Sampling()

    @property
    def options(self) -> dict[str, Any]:
        """The same, as keywords of `generate`."""
        return {"max_new_tokens": self.limit, **vars(self.sampling)}


class Recorder(NoDrafter):
    """Guesses nothing, and keeps what the target computed along each text of the latest call."""

    def before_prefill(self, call: Call) -> None:
        self.passes: dict[Row, list[Output]] = {}

    def start(self, row: Row, prompt_pass: Output) -> None:
        self.passes[row] = [prompt_pass]

    def observe(self, row: Row, verification: Verification) -> None:
        kept = [0, *(node + 1 for node in verification.path)]
        # Logits are large, and a greedy answer can be simulated without them.
        scored = [] if row.sampling.greedy else kept
        self.passes[row].append(Output(verification.logits[scored], verification.hidden[kept]))

    observe_end = observe

    def transcript(self, prompt: list[int], tokens: list[int], prompt_seconds: float) -> Transcript:
        text = prompt + tokens
        row = next((row for row in self.passes if row.tokens == text), None)
        if row is None or len(tokens) == 1:  # A text that ends at once never reaches a drafter.
            return Transcript(prompt, tokens, prompt_seconds, torch.empty(0))

        outputs = self.passes[row]
        hidden = torch.cat([output.hidden for output in outputs])[: len(text) - 1]
        probs = None
        if not row.sampling.greedy:
            logits = torch.cat([output.logits for output in outputs])[: len(tokens)]
            probs = _probs_along(text, logits, row.sampling)
        return Transcript(prompt, tokens, prompt_seconds, hidden, probs, row.sampling)


def _probs_along(text: list[int], logits: Tensor, sampling: Sampling) -> Tensor:
    """What each of the text's last tokens was drawn from, given their `logits` [tokens, vocab]."""
    first = len(text) - len(logits)
    probs = [sampling.probs(each, text[: first + place]) for place, each in enumerate(logits)]
    return torch.stack(probs)


@torch.inference_mode()
def plain_answers(work: Workload, prompts: list[list[int]]) -> list[Transcript]:
    target = work.target
    rows = 1
    if target.reads_trees:
        longest_text = max(map(len, prompts)) + work.limit
        rows = max(CACHE_BYTES // (longest_text * cache_bytes_per_token(target)), 1)
    recorder = Recorder()

    def answering(lap: Lap) -> Iterator[Step]:
        job = job_for(lap, target, prompts, recorder, max_rows=rows, seed=0, **work.options)
        # The cache is allocated by its first pass. The first prompt must not pay for every row.
        target.forward(prompts[0][:1], job.call.cache, scored=1)
        job.call.cache.rollback(0)
        return passes_of(job)

    lane = race({"plain": answering}, target.device)["plain"]
    prompt_seconds = {}
    for each, seconds in zip(lane.outcomes, lane.seconds, strict=True):
        if each.is_prefill:
            prompt_seconds[each.turns[0].request] = seconds
    return [
        recorder.transcript(prompts[request], Result(rounds).tokens, prompt_seconds[request])
        for request, rounds in rounds_by_request(lane).items()
    ]


@torch.inference_mode()
def pass_curves(
    models: Mapping[str, Model], answers: Sequence[Transcript], sampling: Sampling
) -> dict[str, Curve]:
    """Each model's passes, halfway through a usual answer.

    Machines drift, so a pass is timed as a share of a plain step made just before it. One such
    share can be a tenth out, so there are many turns, or a few for a small sample of answers.
    """
    usual = int(median(len(answer.prompt) + len(answer.tokens) / 2 for answer in answers))
    tokens = sum(len(answer.tokens) for answer in answers)
    turns = max(tokens // TOKENS_A_TURN, FEWEST_TURNS)
    contenders = {
        name: partial(_PassTimer(model, usual, sampling).steps, turns)
        for name, model in models.items()
    }
    lanes = race(contenders, models["target"].device)
    return {name: _curve_of(lane) for name, lane in lanes.items()}


class _PassTimer:
    """One model's passes, after `context` tokens."""

    def __init__(self, model: Model, context: int, sampling: Sampling) -> None:
        self.sizes = [size for size in SIZES if size < model.context_length]
        largest = self.sizes[-1]
        context = min(context, model.context_length - largest)
        self.one_pass = pass_runner(model, context, largest)
        self.history = [0] * context
        self.sampling = sampling

    def steps(self, turns: int, lap: Lap) -> Iterator[Step]:
        """A turn is every size, each after a plain step. Only those sizes have an outcome."""
        if lap is not Lap.TIMED:
            turns = 1
        sizes = self.sizes[:2] if lap is Lap.BRIEF_WARM_UP else self.sizes
        deadline = time.monotonic() + TIMING_SECONDS
        for turn in range(turns):
            if turn >= FEWEST_TURNS and time.monotonic() > deadline:
                return
            self._run(1)  # The first pass after another model's is slow, so it is not used.
            yield Step(0)
            for size in sizes:
                self._run(1)
                yield Step(0)
                self._run(size)
                # Until it makes progress it is behind, and so it keeps its turn.
                is_last = size == sizes[-1]
                yield Step(1 if is_last else 0, outcome=size)

    def _run(self, size: int) -> None:
        logits = self.one_pass(size).logits
        if self.sampling.greedy and not self.sampling.reads_history:
            return
        # Beside a small model's pass, the sampling counts too.
        probs = torch.stack([self.sampling.probs(each, self.history) for each in logits])
        SeededChance(0).categorical(probs[-1])


def _curve_of(lane: Lane) -> Curve:
    steps = []
    shares: dict[int, list[float]] = {}
    for place, size in enumerate(lane.outcomes):
        if size is not None:
            step = lane.seconds[place - 1]
            steps.append(step)
            shares.setdefault(size, []).append(lane.seconds[place] / step)
    shares[1] = [1]
    # The mean, because a run's time is the sum of its steps, slow ones included.
    return {size: median(each) * fmean(steps) for size, each in shares.items()}
