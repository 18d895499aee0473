"""What a round costs at each load and depth: timed where it has been tried, or else estimated."""

from collections import deque
from collections.abc import Callable

SHELF_LIFE = 40
"""After so many rounds a timing is too old to trust: the texts grow, and the machine drifts."""


class RoundCosts:
    """The costs of one call's rounds, given the seconds of a pass over so many tokens."""

    def __init__(self, pass_seconds: Callable[[float], float]) -> None:
        self.pass_seconds = pass_seconds
        self.level_seconds: deque[float] = deque(maxlen=4)
        self.timings: deque[tuple[int, int | None, float]] = deque(maxlen=SHELF_LIFE)

    def note(self, rows: int, k: int | None, seconds: float) -> None:
        """Remember a round at depth `k`. None is a round of no one depth, such as a probe."""
        self.timings.append((rows, k, seconds))

    def estimate(self, rows: int, k: int) -> float:
        """`k` levels of drafting and one pass, leaving out the caches and the bookkeeping."""
        # The least, because a draft that had a prompt to catch up on says little about the next.
        return k * min(self.level_seconds, default=0.0) + self.pass_seconds(rows * (k + 1))

    def at(self, rows: int) -> Callable[[int], float]:
        """The seconds of a round by its depth, for so many `rows`."""
        samples: dict[int, list[float]] = {}
        for load, k, seconds in self.timings:
            if load == rows and k is not None:
                samples.setdefault(k, []).append(seconds)
        timed = {k: min(each[-4:]) for k, each in samples.items() if len(each) > 1}

        def seconds_at(k: int) -> float:
            if not timed:
                return self.estimate(rows, k)
            nearest = min(timed, key=lambda tried: abs(tried - k))
            ours, theirs = self.estimate(rows, k), self.estimate(rows, nearest)
            # What the estimate missed there may be fixed, or may grow with the depth. Hope for
            # the better: if that is wrong, trying it will show.
            return min(ours * timed[nearest] / theirs, ours + max(timed[nearest] - theirs, 0))

        return seconds_at
