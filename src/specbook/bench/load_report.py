"""The runs of `bench --users`, and the figures and tables derived from them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from specbook.bench.recording import Recording
from specbook.bench.runs import Work, ratio_of_speeds
from specbook.bench.tables import table, times
from specbook.timing.intervals import Estimate, jackknife_ratio
from specbook.verify.divergence import Divergence


def depth_name(k: int) -> str:
    return f"depth {k}"


PLAIN = depth_name(0)
DYNAMIC = "dynamic"
USELESS = "dynamic, useless draft"


@dataclass(frozen=True)
class LoadRun:
    """One method, with `users` texts always in flight.

    Attributes:
        tokens, seconds: Of its rounds, drafting included, in consecutive stretches of the run.
        prompt_seconds: The target's prompt passes, which no method changes.
        passes: How many rounds all the rows went through together.
        divergences: Where its texts left plain decoding's.
    """

    method: str
    users: int
    tokens: list[int]
    seconds: list[float]
    prompt_seconds: float
    passes: int
    drafted: int
    examined: int
    accepted: int
    divergences: list[Divergence]

    @property
    def throughput(self) -> float:
        """Tokens a second, over all users."""
        return sum(self.tokens) / sum(self.seconds)

    @property
    def throughput_with_prompts(self) -> float:
        return sum(self.tokens) / (sum(self.seconds) + self.prompt_seconds)

    @property
    def mean_depth(self) -> float:
        return self.drafted / (self.passes * self.users)

    @property
    def wasted(self) -> float:
        """The share of the tokens that the target read in its rounds that came to nothing."""
        return (self.drafted - self.accepted) / (self.drafted + self.passes * self.users)


class LoadReport(Recording[LoadRun]):
    kinds = ("users",)

    @staticmethod
    def read_run(stored: dict[str, Any]) -> LoadRun:
        fields = dict(stored)
        fields["divergences"] = [Divergence(**each) for each in stored["divergences"]]
        return LoadRun(**fields)

    @property
    def loads(self) -> list[int]:
        return list(dict.fromkeys(run.users for run in self.runs))

    @property
    def methods(self) -> list[str]:
        return list(dict.fromkeys(run.method for run in self.runs))

    @property
    def divergences(self) -> list[Divergence]:
        return [divergence for run in self.runs for divergence in run.divergences]

    def run(self, method: str, users: int) -> LoadRun:
        return {(run.method, run.users): run for run in self.runs}[method, users]

    def best_fixed(self, users: int) -> str:
        fixed = [method for method in self.methods if method not in (DYNAMIC, USELESS)]
        return max(fixed, key=lambda method: self.run(method, users).throughput)

    def ratio(self, method: str, users: int, over: str = PLAIN) -> Estimate:
        """One throughput over another. For the interval, each stretch of the run is a group."""
        ours = self.run(method, users)
        theirs = self.run(over, users)
        stretches = zip(ours.tokens, ours.seconds, theirs.tokens, theirs.seconds, strict=True)
        groups = [Work(*stretch) for stretch in stretches]
        # A short run may leave a stretch empty.
        groups = [each for each in groups if each.tokens and each.their_tokens]
        return jackknife_ratio(groups, ratio_of_speeds)

    def figures(self) -> dict[str, Any]:
        return {
            method: {str(users): self.run(method, users).throughput for users in self.loads}
            for method in self.methods
        }

    def sections(self) -> list[str]:
        models = "Target: {target}, {dtype}, {kernel} kernel; drafter: {drafter}"
        prompts = (
            "Prompts: {prompts}, greedy, up to {max_new_tokens} tokens each; the target's prompt "
            "passes are not counted"
        )
        return [
            self.conditions(models.format(**self.settings), prompts.format(**self.settings)),
            _grid(self, "tokens/s, all users", lambda run: f"{run.throughput:.1f}"),
            _dynamic_depth(self),
            _grid(self, "wasted share of the pass", lambda run: f"{run.wasted:.0%}"),
            _batching(self),
            _differences(self),
        ]


def _grid(report: LoadReport, title: str, cell: Callable[[LoadRun], str]) -> str:
    rows = []
    for method in report.methods:
        cells = [cell(report.run(method, users)) for users in report.loads]
        rows.append([method, *cells])
    return table([title, *map(str, report.loads)], rows)


def _dynamic_depth(report: LoadReport) -> str:
    header = ["users", "best fixed", "dynamic over it", "its mean depth", "useless over plain"]
    rows = []
    for users in report.loads:
        best = report.best_fixed(users)
        dynamic = report.ratio(DYNAMIC, users, over=best)
        depth = report.run(DYNAMIC, users).mean_depth
        useless = report.ratio(USELESS, users)
        rows.append([str(users), best, times(*dynamic), f"{depth:.1f}", times(*useless)])
    return table(header, rows)


def _batching(report: LoadReport) -> str:
    """What batching alone gains, in the rounds and with the prompt passes counted too."""
    first, *others = [report.run(PLAIN, users) for users in report.loads]
    gains = []
    for run in others:
        in_rounds = run.throughput / first.throughput
        overall = run.throughput_with_prompts / first.throughput_with_prompts
        gains.append(f"{run.users} users {in_rounds:.1f}× ({overall:.1f}×)")
    opening = f"Plain decoding's throughput over that of {first.users} (with prompt passes)"
    return f"{opening}: {', '.join(gains)}." if gains else ""


def _differences(report: LoadReport) -> str:
    lines = []
    for run in report.runs:
        for divergence in run.divergences:
            lines.append(f"- At {run.users} users, {run.method} differs at {divergence}")
    return "\n".join(lines) or "Every method wrote plain decoding's tokens."
