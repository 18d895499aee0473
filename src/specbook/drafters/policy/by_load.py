"""Choosing each round's depth, zero included, from the load. Chapter 13 builds it.

The choice uses only what happened in earlier rounds, so sampling stays exact.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from specbook.core import Call, Draft, Drafter, Model, Output, Row, Verification
from specbook.core.drafter import ask_for_drafts
from specbook.drafters.policy.round_costs import TimedCosts, Timing, usual_seconds
from specbook.theory.closed_forms import expected_tokens
from specbook.timing.clock import clock
from specbook.timing.passes import along, known_curve

FADING = 0.95
"""What a round's evidence is worth one round later: it remembers about twenty rounds."""
PROBING_SHARE = 0.02
"""The share of its time that it may lose on probes, while it is not drafting."""
MOST_DEBT = 1.5
"""The most plain rounds' worth of time that one probe is charged, however slow it happens to be."""
FREE_ON_CPU = 6
FREE_ON_GPU = 64
"""With no clock: how many tokens a pass is taken to read for the price of one."""


@dataclass
class CurrentRound:
    """A round under way or just ended. `k` is None for a probe."""

    rows: int
    k: int | None
    start: float
    end: float | None = None
    accepted: int = 0


class Gauges:
    """What one call has learned so far.

    Attributes:
        costs: What its rounds have cost. None if the call has a seed, and so may read no clock.
        accepted, examined: Fading counts of guesses. They start out hopeful.
        savings: How many plain rounds' worth of time it may now lose on probes.
    """

    def __init__(self, call: Call) -> None:
        self.device = call.target.device
        self.costs = None
        if not call.is_repeatable:
            self.costs = TimedCosts(partial(along, known_curve(call.target)))
        self.accepted = 2.0
        self.examined = 3.0
        self.savings = 0.0
        self.round: CurrentRound | None = None

    def now(self) -> float:
        return clock(self.device) if self.costs else 0.0

    def seconds_by_depth(self, rows: int, deepest: int) -> list[float]:
        if self.costs:
            return self.costs.seconds_by_depth(rows, deepest)
        free_tokens = FREE_ON_CPU if self.device.type == "cpu" else FREE_ON_GPU
        return [usual_seconds(rows, k, free_tokens) for k in range(deepest + 1)]

    def best_depth(self, rows: int, deepest: int) -> int:
        """The depth that promises most tokens a second."""
        # One imagined rejection keeps a lucky probe from counting for much.
        alpha = self.accepted / (self.examined + 1)
        seconds = self.seconds_by_depth(rows, deepest)
        return max(range(deepest + 1), key=lambda k: expected_tokens(alpha, k) / seconds[k])

    def close_round(self) -> None:
        """Learn what the last round cost, and let older evidence fade."""
        self.accepted *= FADING
        self.examined *= FADING
        last = self.round
        if last is None or last.end is None:
            return

        plain, one_deep = self.seconds_by_depth(last.rows, deepest=1)
        if self.costs:
            seconds = last.end - last.start
            self.costs.note_round(Timing(last.rows, last.k, seconds))
        else:
            seconds = plain + (one_deep - plain) / last.rows  # What a probe usually costs.

        if last.k == 0:
            self.savings += PROBING_SHARE
        elif last.k is None:  # A probe that is kept earns a token, and may so pay its way.
            loss = seconds / plain - 1 - last.accepted / last.rows
            self.savings -= min(max(loss, 0), MOST_DEBT)


class DepthByLoad(Drafter):
    """Lets `drafter` guess as deep as pays at the present load, and not at all if nothing does.

    At depth zero it probes now and then, with one guess in one row, to see if that has changed.
    It times its rounds. In a call with a seed it assumes the costs of a usual machine instead.

    Args:
        drafter: A drafter of chains, set to the deepest that may be used, such as `k=7`.
    """

    def __init__(self, drafter: Drafter) -> None:
        if not isinstance(drafter, Drafter):
            kind = type(drafter).__name__
            raise ValueError(f"drafter must be a Drafter, such as sb.NGramDrafter(7), not {kind}")
        self.drafter = drafter
        self.max_nodes = drafter.max_nodes

    def check(self, target: Model) -> None:
        self.drafter.check(target)

    def before_prefill(self, call: Call) -> None:
        self._gauges_of(call)  # Any timing happens now, and not inside the first round.
        self.drafter.before_prefill(call)

    def _gauges_of(self, call: Call) -> Gauges:
        if self not in call.state:
            call.state[self] = Gauges(call)
        return call.state[self]

    def start(self, row: Row, prompt_pass: Output) -> None:
        self.drafter.start(row, prompt_pass)

    def propose(self, row: Row, budget: int) -> Draft:
        return DepthByLoad.propose_rows(self, [row], [budget])[0]

    def propose_rows(self, rows: Sequence[Row], budgets: Sequence[int]) -> list[Draft]:
        gauges = self._gauges_of(rows[0].call)
        gauges.close_round()
        best = gauges.best_depth(len(rows), max(budgets))
        depths = [min(best, budget) for budget in budgets]
        is_probe = best == 0 and gauges.savings > 0
        if is_probe:
            depths[0] = min(1, budgets[0])

        k = None if is_probe else best
        gauges.round = CurrentRound(len(rows), k, start=gauges.now())
        for row in rows:
            row.state[self] = "drafted"
        if not any(depths):
            return [Draft()] * len(rows)
        drafts = ask_for_drafts(self.drafter, rows, depths)
        if gauges.costs:
            gauges.costs.note_drafting(Timing(len(rows), k, gauges.now() - gauges.round.start))
        return [draft.cut_to_depth(depth) for draft, depth in zip(drafts, depths, strict=True)]

    def observe(self, row: Row, verification: Verification) -> None:
        self.drafter.observe(row, verification)
        if not row.state.pop(self, None):  # In a mix, another drafter may have made this draft.
            return
        gauges = self._gauges_of(row.call)
        assert gauges.round is not None
        kept = verification.path
        gauges.accepted += len(kept)
        gauges.examined += verification.draft.examined(kept)
        gauges.round.accepted += len(kept)
        gauges.round.end = gauges.now()

    def observe_end(self, row: Row, verification: Verification) -> None:
        self.drafter.observe_end(row, verification)

    def __repr__(self) -> str:
        return f"DepthByLoad({self.drafter!r})"
