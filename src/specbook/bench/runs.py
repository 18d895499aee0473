"""The runs of the benchmark for one user, and the figures derived from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from specbook.bench.recording import Recording, shareable_drafter
from specbook.timing.intervals import bootstrap
from specbook.verify.divergence import Divergence

PLAIN, TRANSFORMERS, LLAMA_CPP = "plain", "transformers", "llama.cpp"
PEERS = (TRANSFORMERS, LLAMA_CPP)
SCRATCH = "the chapters' engine"
YOURS = "yours"
"""The task of every prompt that is the user's, and not the book's."""


@dataclass(frozen=True)
class Counts:
    """What the loop did in one run. The words are those of `Round`."""

    rounds: int
    drafted: int
    examined: int
    accepted: int


@dataclass(frozen=True)
class Split:
    """Where one run's seconds went: the prompt pass, and the four parts of its later rounds."""

    first_token: float
    draft: float
    verify: float
    accept: float
    host: float


@dataclass(frozen=True)
class Run:
    """One method on one prompt. `divergence` is None if its tokens are plain decoding's.

    `prompt` tells the prompts apart: it is the text, or in a shareable report a user's "prompt 3".
    `memory_bytes` is the most that the process held between two rounds.
    """

    method: str
    task: str
    prompt: str
    prompt_tokens: int
    tokens: int
    seconds: float
    counts: Counts | None
    divergence: Divergence | None
    split: Split | None = None
    memory_bytes: int | None = None


class MethodRuns(Recording[Run]):
    """Every method's runs. `Report` adds their tables."""

    kind = "methods"

    @staticmethod
    def read_run(**fields: Any) -> Run:
        parts = {"counts": Counts, "divergence": Divergence, "split": Split}
        read = {name: kind(**fields[name]) for name, kind in parts.items() if fields.get(name)}
        return Run(**fields | read)

    def shareable(self) -> Self:
        names = _shareable_names(self.methods)
        numbers: dict[str, int] = {}
        runs = []
        for run in self.runs:
            prompt = run.prompt
            if run.task == YOURS:
                number = numbers.setdefault(run.prompt, len(numbers) + 1)
                prompt = f"prompt {number}"
            runs.append(replace(run, method=names[run.method], prompt=prompt))
        settings = super().shareable().settings
        return type(self)(self.date, settings, self.hardware, self.versions, runs)

    @property
    def is_greedy(self) -> bool:
        return not self.settings.get("temperature")

    @property
    def divergences(self) -> list[Divergence]:
        return [run.divergence for run in self.runs if run.divergence and run.method not in PEERS]

    @property
    def methods(self) -> list[str]:
        return list(dict.fromkeys(run.method for run in self.runs))

    @property
    def tasks(self) -> list[str]:
        return list(dict.fromkeys(run.task for run in self.runs))

    def select(self, method: str, task: str | None = None) -> list[Run]:
        return [run for run in self.runs if run.method == method and task in (None, run.task)]

    def speedup(self, method: str, over: str = PLAIN, task: str | None = None) -> float:
        return speed(self.select(method, task)) / speed(self.select(over, task))

    def interval(self, method: str, over: str = PLAIN) -> tuple[float, float] | None:
        """A 95% interval for the speed-up, by resampling the prompts. None with only one."""
        ours, theirs = len(self.select(method)), len(self.select(over))
        if ours != theirs:
            raise ValueError(f"it has {ours} runs of {method!r}, but {theirs} of {over!r}")
        by_prompt: dict[str, list[tuple[Run, Run]]] = {}
        for pair in zip(self.select(method), self.select(over), strict=True):
            by_prompt.setdefault(pair[0].prompt, []).append(pair)
        if len(by_prompt) < 2:
            return None

        def ratio(groups: Sequence[list[tuple[Run, Run]]]) -> float:
            ours, theirs = zip(*(pair for group in groups for pair in group), strict=True)
            return speed(ours) / speed(theirs)

        _, low, high = bootstrap(list(by_prompt.values()), ratio)
        return low, high

    def summary(self, method: str, task: str | None = None) -> dict[str, Any]:
        """The figures of one method. Those that it has no counts for are None."""
        runs = self.select(method, task)
        counts = [run.counts for run in runs if run.counts]
        rounds, examined = sum(c.rounds for c in counts), sum(c.examined for c in counts)
        return {
            "tokens_per_second": speed(runs),
            "speedup": self.speedup(method, task=task),
            "tokens_per_round": sum(run.tokens for run in runs) / rounds if rounds else None,
            "acceptance_rate": sum(c.accepted for c in counts) / examined if examined else None,
            "identical": sum(run.divergence is None for run in runs) if self.is_greedy else None,
            "runs": len(runs),
        }

    def figures(self) -> dict[str, Any]:
        return {
            method: self.summary(method) | {"speedup_interval": self.interval(method)}
            for method in self.methods
        }


def _shareable_names(methods: Sequence[str]) -> dict[str, str]:
    """A name for each method. Heads that differ only in their folders are told apart by number."""
    short = [shareable_drafter(method) for method in methods]
    names = {}
    for index, (method, name) in enumerate(zip(methods, short, strict=True)):
        earlier = short[:index].count(name)
        names[method] = f"{name} ({earlier + 1})" if earlier else name
    return names


def speed(runs: Sequence[Run]) -> float:
    """All the tokens of `runs` over all their seconds."""
    return sum(run.tokens for run in runs) / sum(run.seconds for run in runs)
