"""From simulated rounds and the measured cost of a pass to a predicted speed-up, at any load."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from specbook.advisor.simulation import SimulatedRound, Transcript
from specbook.core import Drafter
from specbook.timing.intervals import Estimate, ratio_of_totals
from specbook.timing.passes import along

Curve = dict[int, float]
"""The seconds of a pass, by its tokens."""

WORTHWHILE = 1.05
"""A smaller speed-up is lost in the noise of most machines, and is not worth a second model."""
LOADS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)


@dataclass(frozen=True, eq=False)
class Candidate:
    """A `method` at depth `k`, and its `rounds` on each of `answers`.

    Attributes:
        shared_cost: How its drafting slows as rows are added. None is in step with the rows.
        replay: Simulates its rounds on another answer. None if it can only be run for real.
    """

    method: str
    k: int
    drafter: Drafter
    answers: Sequence[Transcript]
    rounds: list[list[SimulatedRound]]
    shared_cost: Curve | None = None
    replay: Callable[[Transcript], list[SimulatedRound]] | None = None

    def on(self, answers: Sequence[Transcript]) -> "Candidate":
        """The same candidate on other `answers`, if it can be simulated."""
        if self.replay is None:
            return self
        return replace(self, answers=answers, rounds=list(map(self.replay, answers)))

    @property
    def tokens_per_round(self) -> float:
        tokens = sum(len(answer.tokens) for answer in self.answers)
        return tokens / sum(1 + len(rounds) for rounds in self.rounds)

    @property
    def acceptance_rate(self) -> float | None:
        rounds = [each for answer in self.rounds for each in answer]
        examined = sum(each.examined for each in rounds)
        return sum(each.accepted for each in rounds) / examined if examined else None

    def round_seconds(self, answer: int, curve: Curve, users: int = 1) -> float:
        """The time of all its rounds on one answer, if so many `users` had just such rounds."""
        shared = self.shared_cost
        slowing = users if shared is None else along(shared, users) / along(shared, 1)
        # Among other users a row adds its own tokens to the pass, and they add the usual number.
        rounds = self.rounds[answer]
        usual_guesses = sum(each.drafted for each in rounds) / max(len(rounds), 1)
        others = (users - 1) * (1 + usual_guesses)
        return sum(
            slowing * each.draft_seconds + along(curve, 1 + each.drafted + others)
            for each in rounds
        )


def predicted_speedup(candidate: Candidate, curve: Curve) -> Estimate:
    """For one user, prefill included."""
    pairs = []
    for number, answer in enumerate(candidate.answers):
        plain = (len(answer.tokens) - 1) * curve[1]
        drafted = candidate.round_seconds(number, curve)
        pairs.append((answer.prompt_seconds + plain, answer.prompt_seconds + drafted))
    return ratio_of_totals(pairs)


def last_gainful_load(candidates: Sequence[Candidate], curve: Curve) -> int | None:
    """The most users at which any of `candidates` is still worthwhile. None if not even at one."""

    def gains(candidate: Candidate, users: int) -> bool:
        later_tokens = sum(len(answer.tokens) - 1 for answer in candidate.answers)
        seconds = sum(
            candidate.round_seconds(n, curve, users) for n in range(len(candidate.rounds))
        )
        return later_tokens * along(curve, users) > WORTHWHILE * seconds

    last = None
    for users in LOADS:
        if not any(gains(candidate, users) for candidate in candidates):
            break
        last = users
    return last
