"""The confirming race, and the rule that turns its times into a verdict."""

from collections.abc import Sequence
from functools import partial
from typing import Literal, NamedTuple

from specbook.advisor.forecast import WORTHWHILE
from specbook.advisor.simulation import Transcript
from specbook.advisor.trials import Recorder, Workload
from specbook.api.job import make_job
from specbook.core import Drafter
from specbook.drafters.policy.fallback import FallbackDrafter
from specbook.timing.interleave import Lane, interleave
from specbook.timing.intervals import Estimate, ratio_of_totals
from specbook.verify.divergence import Divergence, first_divergence

Verdict = Literal["on", "off", "too close to call"]
WARM_UP_TOKENS = 8


class Heat(NamedTuple):
    """One prompt, answered in turns by plain decoding and with a drafter."""

    plain: Lane
    ours: Lane
    answer: Transcript
    divergence: Divergence | None


def race(work: Workload, drafter: Drafter, prompts: Sequence[list[int]]) -> list[Heat]:
    # A GPU records its graphs in the warm-up, which so has to meet every size of cache.
    is_graphed = work.target.stays_on_device
    for prompt in prompts if is_graphed else prompts[:1]:
        _heat(work if is_graphed else work._replace(limit=WARM_UP_TOKENS), drafter, prompt, seed=0)
    return [_heat(work, drafter, prompt, seed) for seed, prompt in enumerate(prompts)]


def _heat(work: Workload, drafter: Drafter, prompt: list[int], seed: int) -> Heat:
    target, limit, sampling = work
    recorder = Recorder()
    job = partial(
        make_job,
        target,
        [prompt],
        max_new_tokens=limit,
        temperature=sampling.temperature,
        seed=seed,
        may_use_clock=True,
    )
    # Sampled texts differ. To compare equal work, plain decoding writes as many tokens as we do.
    jobs = {
        # Dry, or a drafter that remembers would know these answers the next time that it is timed.
        "ours": job(FallbackDrafter(drafter, recorder), is_dry_run=True),
        "plain": job(eos_token_id="model" if sampling.greedy else None),
    }
    lanes = interleave(jobs, pacemaker=None if sampling.greedy else "ours")
    plain, ours = (lanes[name].texts()[0] for name in ("plain", "ours"))
    answer = recorder.transcript(prompt, ours, lanes["plain"].passes[0].seconds)
    divergence = first_divergence(target, prompt, plain, ours) if sampling.greedy else None
    return Heat(lanes["plain"], lanes["ours"], answer, divergence)


def measured_speedup(heats: Sequence[Heat]) -> Estimate:
    """Plain decoding's time over ours. Where rounding parted two texts, it is for equal lengths."""
    return ratio_of_totals(
        [(h.plain.seconds * h.ours.tokens / h.plain.tokens, h.ours.seconds) for h in heats]
    )


def verdict_on(speedup: Estimate) -> Verdict:
    """Only an interval that lies wholly on one side of a worthwhile gain settles the matter."""
    if speedup.low >= WORTHWHILE:
        return "on"
    return "off" if speedup.high < WORTHWHILE else "too close to call"
