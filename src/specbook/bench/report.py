"""The report of `sb.race` and `specbook bench`: the methods side by side, for one user."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

from specbook.bench import method_tables, runs
from specbook.bench.recording import Recording, shareable_drafter
from specbook.bench.runs import OWN_RULE, PEERS, PLAIN, Run
from specbook.prompts.tasks import SPLITS, task_prompts
from specbook.verify.divergence import Divergence


class Report(Recording[Run]):
    """What `race` returns. `pandas.DataFrame(report.runs)` has a row for each run."""

    kinds = ("methods",)
    read_run = staticmethod(Run.from_stored)
    store_run = staticmethod(Run.as_stored)

    @property
    def methods(self) -> list[str]:
        return runs.methods_in(self.runs)

    @property
    def is_greedy(self) -> bool:
        return not self.settings.get("temperature")

    @property
    def divergences(self) -> list[Divergence]:
        exact = [run for run in self.runs if run.method not in PEERS and run.verdict != OWN_RULE]
        return [run.divergence for run in exact if run.divergence]

    def select(self, method: str, task: str | None = None) -> list[Run]:
        return runs.select(self.runs, method, task)

    def speedup(self, method: str, over: str = PLAIN, task: str | None = None) -> float:
        return runs.speedup(self.runs, method, over, task).value

    def interval(self, method: str, over: str = PLAIN) -> tuple[float, float] | None:
        """A 95% interval for the speed-up. None with only one prompt."""
        return runs.speedup(self.runs, method, over).interval

    def summary(self, method: str, task: str | None = None) -> dict[str, Any]:
        """The figures of one method. Those that it has no counts for are None."""
        chosen = self.select(method, task)
        speedup = self.speedup(method, task=task)
        return {
            "tokens_per_second": runs.speed(chosen),
            "speedup": speedup,
            "tokens_per_round": runs.tokens_per_round(chosen),
            "acceptance_rate": runs.acceptance_rate(chosen),
            "identical": runs.identical(chosen) if self.is_greedy else None,
            "runs": len(chosen),
        }

    def figures(self) -> dict[str, Any]:
        return {
            method: self.summary(method) | {"speedup_interval": self.interval(method)}
            for method in self.methods
        }

    def sections(self) -> list[str]:
        about = method_tables.about(self.settings, self.runs)
        return [self.conditions(*about), *method_tables.tables(self.settings, self.runs)]

    def shareable(self) -> Self:
        names = _shareable_names(self.methods)
        labels = _shareable_prompts([run.prompt for run in self.runs])
        shared = [
            replace(run, method=names[run.method], prompt=labels[run.prompt]) for run in self.runs
        ]
        settings = super().shareable().settings
        return type(self)(self.date, settings, self.hardware, self.versions, shared)


def _shareable_prompts(prompts: Sequence[str]) -> dict[str, str]:
    """A label for each prompt. Only a text that the book itself publishes can be its own label."""
    published = {prompt.text for split in SPLITS for prompt in task_prompts(split)}
    labels = {}
    for number, prompt in enumerate(dict.fromkeys(prompts), start=1):
        labels[prompt] = prompt if prompt in published else f"prompt {number}"
    return labels


def _shareable_names(methods: Sequence[str]) -> dict[str, str]:
    """A name for each method. Heads that differ only in their folders are told apart by number."""
    short = [shareable_drafter(method) for method in methods]
    names = {}
    for index, method in enumerate(methods):
        name = short[index]
        earlier = short[:index].count(name)
        names[method] = f"{name} ({earlier + 1})" if earlier else name
    return names
