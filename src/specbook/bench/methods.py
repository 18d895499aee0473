"""The benchmark: decoding by each method in turn, on the same prompts, in one run.

Every time includes the prompt pass. It only measures; `runs` does the arithmetic.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Protocol

import torch

from specbook.backends.cuda.launcher import GraphLauncher
from specbook.bench.runs import PLAIN, Counts, Run, Split
from specbook.core import Drafter, Model
from specbook.timing import machine
from specbook.timing.clock import in_turn, timed
from specbook.timing.timeline import timed_generate
from specbook.verify.divergence import first_divergence

WARM_UP_TOKENS = 12


class Peer(Protocol):
    """Another engine, which decodes greedily in the precision `dtype`."""

    @property
    def dtype(self) -> torch.dtype: ...

    def generate(self, prompt: list[int], max_new_tokens: int) -> list[int]: ...


class Request(NamedTuple):
    """A prompt's task, its text as the report shows it, and its token ids."""

    task: str
    text: str
    ids: list[int]


def run_benchmark(
    target: Model,
    drafters: dict[str, Drafter],
    requests: Sequence[Request],
    max_new_tokens: int,
    repeats: int = 1,
    peers: Mapping[str, Peer] | None = None,
    temperature: float = 0.0,
) -> Iterator[list[Run]]:
    """Yield, prompt by prompt, a run of plain decoding, of each drafter and of each peer."""
    peers = peers or {}
    methods = [PLAIN, *drafters, *peers]

    def write(
        method: str, request: Request, length: int, seed: int, is_dry_run: bool = True
    ) -> tuple[list[int], Run]:
        task, text, ids = request
        if peer := peers.get(method):
            length = min(length, target.context_length - len(ids))
            tokens, seconds = timed(partial(peer.generate, ids, length), target.device)
            return tokens, Run(method, task, text, len(ids), len(tokens), seconds, None, None)
        memory: list[int] = []
        timeline = timed_generate(
            target,
            ids,
            drafters.get(method),
            on_round=lambda _: memory.append(machine.bytes_in_use(target.device)),
            max_new_tokens=length,
            temperature=temperature,
            seed=seed,
            may_use_clock=True,
            is_dry_run=is_dry_run,
        )
        result, tokens = timeline.result, timeline.result.tokens
        counts = Counts(len(result.rounds), result.drafted, result.examined, result.accepted)
        run = Run(method, task, text, len(ids), len(tokens), timeline.seconds, counts, None)
        split = Split(timeline.first_token_seconds, **timeline.phase_seconds)
        return tokens, replace(run, split=split, memory_bytes=max(memory))

    for method in methods:
        write(method, min(requests, key=lambda each: len(each.ids)), WARM_UP_TOKENS, seed=0)

    for turn, request in enumerate(each for each in requests for _ in range(repeats)):
        if isinstance(target.launcher, GraphLauncher):  # A new size of cache needs a new graph.
            for method in [PLAIN, *drafters]:
                write(method, request, max_new_tokens, turn)
        # A drafter that remembers keeps only a prompt's last repeat, or it would know the answer.
        is_dry_run = (turn + 1) % repeats > 0
        written = {
            m: write(m, request, max_new_tokens, turn, is_dry_run) for m in in_turn(methods, turn)
        }
        runs = []
        for method in methods:
            tokens, run = written[method]
            if temperature == 0:  # Sampled texts are alike only in distribution.
                dtype = peers[method].dtype if method in peers else None
                divergence = first_divergence(target, request.ids, written[PLAIN][0], tokens, dtype)
                run = replace(run, divergence=divergence)
            runs.append(run)
        yield runs
