"""The advisor's runs of the target: plain answers, the cost of a pass, and the confirming race."""

import time
from collections.abc import Mapping, Sequence
from functools import partial
from statistics import fmean, median

import torch

from specbook.advisor.forecast import Curve
from specbook.advisor.simulation import Transcript
from specbook.api.job import Job, make_job
from specbook.core import Drafter, Model
from specbook.timing.clock import timed
from specbook.timing.interleave import interleave
from specbook.timing.passes import cache_bytes_per_token, pass_runner
from specbook.verify.divergence import Divergence, first_divergence

SIZES = (1, 2, 3, 4, 5, 6, 7, 8, 12, 24, 48)
CACHE_BYTES = 10**9
FEWEST_TURNS, TOKENS_A_TURN, TIMING_SECONDS = 3, 32, 60


@torch.inference_mode()
def plain_answers(
    target: Model, prompts: list[list[int]], limit: int, with_states: bool
) -> list[Transcript]:
    row_bytes = (max(map(len, prompts)) + limit) * cache_bytes_per_token(target)
    rows = max(min(CACHE_BYTES // row_bytes, len(prompts)), 1) if target.reads_trees else 1
    job = make_job(target, prompts, max_rows=rows, max_new_tokens=limit)
    # A warm-up in this very cache, or the first prompt's time would include allocating every row.
    target.forward(prompts[0][:8], job.call.cache, scored=1)
    job.call.cache.rollback(0)
    lane = interleave({"plain": job})["plain"]
    seconds = {each.turns[0].request: each.seconds for each in lane.passes if each.is_prefill}
    answers = []
    for request, tokens in lane.texts().items():
        read = prompts[request] + tokens[:-1]
        hidden = target.forward(read, scored=1).hidden if with_states else torch.empty(len(read), 0)
        answers.append(Transcript(prompts[request], tokens, seconds[request], hidden))
    return answers


@torch.inference_mode()
def pass_curves(models: Mapping[str, Model], answers: Sequence[Transcript]) -> dict[str, Curve]:
    """Each model's passes, halfway through a usual answer.

    Machines drift, so a pass is timed as a share of a plain step made just before it. One such
    share can be a tenth out, so there are many turns, or a few for a small sample of answers.
    """
    usual = int(median(len(answer.prompt) + len(answer.tokens) / 2 for answer in answers))
    timers = {name: _PassTimer(model, usual) for name, model in models.items()}
    turns = sum(len(answer.tokens) for answer in answers) // TOKENS_A_TURN
    deadline = time.monotonic() + TIMING_SECONDS
    for turn in range(max(turns, FEWEST_TURNS)):
        if turn >= FEWEST_TURNS and time.monotonic() > deadline:
            break
        for timer in timers.values():
            timer.take_turn()
    return {name: timer.curve() for name, timer in timers.items()}


class _PassTimer:
    """The timings so far of one model's passes, after `context` tokens."""

    def __init__(self, model: Model, context: int) -> None:
        sizes = [size for size in SIZES if size < model.context_length]
        self.run = pass_runner(model, min(context, model.context_length - sizes[-1]), sizes[-1])
        self.device = model.device
        self.steps: list[float] = []
        self.shares: dict[int, list[float]] = {size: [] for size in sizes}

    def take_turn(self) -> None:
        self.run(1)  # The first pass after another model's is slow.
        for size, shares in self.shares.items():
            self.steps.append(self._seconds(1))
            shares.append(1 if size == 1 else self._seconds(size) / self.steps[-1])

    def curve(self) -> Curve:
        # The mean, because a run's time is the sum of its steps, slow ones included.
        return {size: median(shares) * fmean(self.steps) for size, shares in self.shares.items()}

    def _seconds(self, size: int) -> float:
        return timed(partial(self.run, size), self.device)[1]


def confirm(
    target: Model, drafter: Drafter, prompts: Sequence[list[int]], limit: int
) -> tuple[float, list[Divergence]]:
    """The measured speed-up over plain decoding, and any differences in the text."""
    # On a GPU the warm-up has to meet every size of cache, to record its graphs.
    warm_ups = (
        [(prompt, limit) for prompt in prompts] if target.stays_on_device else [(prompts[0], 8)]
    )
    for prompt, length in warm_ups:
        interleave(_both(target, drafter, prompt, length))
    lanes = [interleave(_both(target, drafter, prompt, limit)) for prompt in prompts]
    plain, ours = (
        sum(each[name].tokens for each in lanes) / sum(each[name].seconds for each in lanes)
        for name in ("plain", "ours")
    )
    divergences = (
        first_divergence(target, prompt, each["plain"].texts()[0], each["ours"].texts()[0])
        for prompt, each in zip(prompts, lanes, strict=True)
    )
    return ours / plain, [divergence for divergence in divergences if divergence]


def _both(target: Model, drafter: Drafter, prompt: list[int], limit: int) -> dict[str, Job]:
    drafters = {"plain": None, "ours": drafter}
    return {n: make_job(target, [prompt], d, max_new_tokens=limit) for n, d in drafters.items()}
