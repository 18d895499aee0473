"""The runs of `bench --users`, and the figures and tables derived from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from specbook.api.view import printable
from specbook.bench.recording import Recording
from specbook.bench.tables import table, times
from specbook.timing.intervals import Estimate, bootstrap
from specbook.verify.divergence import Divergence


def depth_name(k: int) -> str:
    return f"depth {k}"


PLAIN, DYNAMIC, USELESS = depth_name(0), "dynamic", "dynamic, useless draft"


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
    def mean_depth(self) -> float:
        return self.drafted / (self.passes * self.users)

    @property
    def wasted(self) -> float:
        """The share of the tokens that the target read in its rounds that came to nothing."""
        return (self.drafted - self.accepted) / (self.drafted + self.passes * self.users)


class LoadReport(Recording[LoadRun]):
    kind = "users"

    @staticmethod
    def read_run(**fields: Any) -> LoadRun:
        divergences = [Divergence(**each) for each in fields.pop("divergences")]
        return LoadRun(**fields, divergences=divergences)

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
        """One throughput over another, with an interval from resampling the stretches."""
        ours, theirs = self.run(method, users), self.run(over, users)
        stretches = zip(ours.tokens, ours.seconds, theirs.tokens, theirs.seconds, strict=True)

        def figure(drawn: Sequence[tuple[int, float, int, float]]) -> float:
            tokens, seconds, their_tokens, their_seconds = map(sum, zip(*drawn, strict=True))
            return (tokens / seconds) / (their_tokens / their_seconds)

        return bootstrap([each for each in stretches if all(each)], figure)

    def figures(self) -> dict[str, Any]:
        return {
            method: {str(users): self.run(method, users).throughput for users in self.loads}
            for method in self.methods
        }

    def as_text(self) -> str:
        about = self.conditions(
            "Target: {target}, {dtype}, {kernel} kernel; drafter: {drafter}".format(
                **self.settings
            ),
            "Prompts: {prompts}, greedy, up to {max_new_tokens} tokens each; the target's prompt "
            "passes are not counted".format(**self.settings),
        )
        comparisons = [
            [
                str(users),
                self.best_fixed(users),
                times(*self.ratio(DYNAMIC, users, over=self.best_fixed(users))),
                f"{self.run(DYNAMIC, users).mean_depth:.1f}",
                times(*self.ratio(USELESS, users)),
            ]
            for users in self.loads
        ]
        header = ["users", "best fixed", "dynamic over it", "its mean depth", "useless over plain"]
        parts = [
            about,
            self._grid("tokens/s, all users", lambda run: f"{run.throughput:.1f}"),
            table(header, comparisons),
            self._grid("wasted share of the pass", lambda run: f"{run.wasted:.0%}"),
            self._batching(),
            self._differences(),
        ]
        return printable("\n\n".join(filter(None, parts))) + "\n"

    def _grid(self, title: str, cell: Callable[[LoadRun], str]) -> str:
        rows = [[m, *(cell(self.run(m, users)) for users in self.loads)] for m in self.methods]
        return table([title, *map(str, self.loads)], rows)

    def _batching(self) -> str:
        """What batching alone gains, in the rounds and with the prompt passes counted too."""
        first, *others = (self.run(PLAIN, users) for users in self.loads)

        def overall(run: LoadRun) -> float:
            return sum(run.tokens) / (sum(run.seconds) + run.prompt_seconds)

        gains = [
            f"{run.users} users {run.throughput / first.throughput:.1f}× "
            f"({overall(run) / overall(first):.1f}×)"
            for run in others
        ]
        opening = f"Plain decoding's throughput over that of {first.users} (with prompt passes)"
        return f"{opening}: {', '.join(gains)}." if gains else ""

    def _differences(self) -> str:
        lines = [
            f"- At {run.users} users, {run.method} differs at {divergence}"
            for run in self.runs
            for divergence in run.divergences
        ]
        return "\n".join(lines) or "Every method wrote plain decoding's tokens."
