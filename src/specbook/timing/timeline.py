"""A generation together with the time that each of its rounds, and each part of them, took."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, get_args

from specbook.api.job import make_job
from specbook.api.prompt import Prompt
from specbook.api.result import Result
from specbook.core.drafter import Drafter
from specbook.core.loop import decode
from specbook.core.model import Model
from specbook.core.row import Phase
from specbook.timing.clock import Mark, mark, seconds_between, timed


@dataclass(frozen=True, repr=False)
class Timeline:
    """A `result`, and the seconds of each of its rounds, the prompt pass first.

    Attributes:
        phase_seconds: The rounds after the prompt pass, split into draft, verify, accept and host.
    """

    result: Result
    round_seconds: list[float]
    phase_seconds: dict[str, float] = field(
        default_factory=lambda: dict.fromkeys(get_args(Phase), 0.0)
    )

    @property
    def seconds(self) -> float:
        return sum(self.round_seconds)

    @property
    def tokens_per_second(self) -> float:
        return len(self.result.tokens) / self.seconds if self.round_seconds else 0.0

    @property
    def first_token_seconds(self) -> float:
        """The prompt pass, which speculation does not shorten."""
        return sum(self.round_seconds[:1])

    @property
    def seconds_per_token(self) -> float:
        """The mean time for each token after the first."""
        return sum(self.round_seconds[1:]) / max(len(self.result.tokens) - 1, 1)

    def __repr__(self) -> str:
        return (
            f"{len(self.result.tokens)} tokens, {len(self.result.rounds)} passes of the target, "
            f"{self.seconds:.1f} s, {self.tokens_per_second:.1f} tokens/s"
        )


def timed_generate(
    target: Model,
    prompt: Prompt,
    drafter: Drafter | None = None,
    *,
    on_round: Callable[[Timeline], object] | None = None,
    **options: Any,
) -> Timeline:
    """`generate` with a clock. `on_round` sees the run so far, and its own time is not counted."""
    job, device = make_job(target, [prompt], drafter, **options), target.device
    marks: list[tuple[Phase, Mark]] = []
    job.call.announce = lambda phase: marks.append((phase, mark(device)))
    rounds = decode(job.row(request=0, index=0), job.drafter)
    timeline = Timeline(Result([], target.tokenizer), [])
    while True:
        record, seconds = timed(lambda: next(rounds, None), device)
        if record is None:
            return timeline
        timeline.result.rounds.append(record)
        timeline.round_seconds.append(seconds)
        if marks:
            parts = {phase: seconds_between(a, b) for (phase, a), (_, b) in pairwise(marks)}
            for phase, part in (parts | {"host": max(seconds - sum(parts.values()), 0)}).items():
                timeline.phase_seconds[phase] += part
            marks.clear()
        if on_round:
            on_round(timeline)
