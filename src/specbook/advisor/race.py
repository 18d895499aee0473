"""The confirming race, and the rule that turns its times into a verdict."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from specbook.advisor.forecast import WORTHWHILE
from specbook.advisor.simulation import Transcript
from specbook.advisor.trials import Recorder, Workload
from specbook.core import Drafter
from specbook.drafters.policy.fallback import FallbackDrafter
from specbook.timing.contenders import writing
from specbook.timing.intervals import Estimate, ratio_of_totals
from specbook.timing.racer import race
from specbook.timing.timeline import Timeline
from specbook.verify.divergence import Divergence, first_divergence

Verdict = Literal["on", "off", "too close to call"]


class Heat(NamedTuple):
    """One prompt, answered by plain decoding and with a drafter, a pass at a time."""

    plain: Timeline
    ours: Timeline
    answer: Transcript
    divergence: Divergence | None


def run_heats(work: Workload, drafter: Drafter, prompts: Sequence[list[int]]) -> list[Heat]:
    return [_heat(work, drafter, prompt, seed) for seed, prompt in enumerate(prompts)]


def _heat(work: Workload, drafter: Drafter, prompt: list[int], seed: int) -> Heat:
    target = work.target
    is_greedy = work.sampling.greedy
    options = work.options
    options |= {"seed": seed, "may_use_clock": True}
    # Dry, or a drafter that remembers would know these answers the next time that it is timed.
    options["is_dry_run"] = True
    # Sampled texts differ. To compare equal work, plain decoding writes as many tokens as we do.
    plain_ending = "model" if is_greedy else None
    pacemaker = None if is_greedy else "ours"

    recorder = Recorder()
    contenders = {
        "ours": writing(target, prompt, FallbackDrafter(drafter, recorder), **options),
        "plain": writing(target, prompt, None, eos_token_id=plain_ending, **options),
    }
    lanes = race(contenders, target.device, pacemaker=pacemaker)
    plain = Timeline.of(lanes["plain"], target)
    ours = Timeline.of(lanes["ours"], target)

    tokens = ours.result.tokens
    answer = recorder.transcript(prompt, tokens, plain.first_token_seconds)
    divergence = None
    if is_greedy:
        divergence = first_divergence(
            target, prompt, plain.result.tokens, tokens, sampling=work.sampling
        )
    return Heat(plain, ours, answer, divergence)


def measured_speedup(heats: Sequence[Heat]) -> Estimate:
    """Plain decoding's time over ours. Where rounding parted two texts, it is for equal lengths."""
    pairs = []
    for heat in heats:
        plain_seconds = len(heat.ours.result.tokens) / heat.plain.tokens_per_second
        pairs.append((plain_seconds, heat.ours.seconds))
    return ratio_of_totals(pairs)


def verdict_on(speedup: Estimate) -> Verdict:
    """Only an interval that lies wholly on one side of a worthwhile gain settles the matter."""
    if speedup.low >= WORTHWHILE:
        return "on"
    return "off" if speedup.high < WORTHWHILE else "too close to call"
