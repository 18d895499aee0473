"""The interval by hand, and how often it holds the truth on made-up prompts."""

import math
import subprocess
import sys

import numpy
import pytest

from specbook.bench.runs import Work, ratio_of_speeds
from specbook.timing.intervals import jackknife_ratio, pooled_mean, ratio_of_totals

TRIALS = 2000


def test_a_ratios_interval_worked_by_hand():
    # Leaving either pair out gives 1 or 4, so the logarithm's standard error is log 2.
    value, low, high = ratio_of_totals([(4, 1), (1, 1)])
    assert value == 2.5
    assert math.log(high / value) == pytest.approx(12.7062 * math.log(2))
    assert low * high == pytest.approx(2.5**2)


def test_a_means_interval_is_over_whole_groups():
    assert pooled_mean([[1, 0]] * 20) == (0.5, 0.5, 0.5)
    # For groups of one size it is the textbook t interval: here of 0, 0, 1 and 1.
    margin = 3.18245 * math.sqrt(1 / 3) / 2
    wanted = (0.5, 0.5 - margin, 0.5 + margin)
    assert pooled_mean([[1, 1], [0, 0], []] * 2) == pytest.approx(wanted, abs=1e-5)


def test_one_group_has_no_interval():
    assert ratio_of_totals([(3, 2)]) == (1.5, 0, math.inf)
    assert ratio_of_totals([(3, 2)]).interval is None


def test_importing_the_package_does_not_wait_for_scipy():
    program = "import sys, specbook; print('scipy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"


def made_up_prompts(chance, count):
    """[count, 4], as `Work`. Most prompts gain a little, and a few that copy gain a lot."""
    tokens = chance.lognormal(math.log(80), 0.5, count).clip(8, 96)
    prefill = chance.lognormal(math.log(6), 0.6, count)
    gain = 1 + chance.lognormal(math.log(0.8), 0.6, count)
    noise = chance.lognormal(0, 0.05, (2, count))
    ours = (prefill + tokens / gain) * noise[0]
    plain = (prefill + tokens) * noise[1]
    return numpy.stack([tokens, ours, tokens, plain], axis=1)


def coverage(interval_of, prompts):
    chance = numpy.random.default_rng(0)
    _, ours, _, plain = made_up_prompts(chance, 10**6).sum(axis=0)
    hits = 0
    for _ in range(TRIALS):
        low, high = interval_of(made_up_prompts(chance, prompts), chance)
        hits += low <= plain / ours <= high
    return hits / TRIALS


def by_jackknife(sample, chance):
    groups = [Work(*row) for row in sample.tolist()]
    return jackknife_ratio(groups, ratio_of_speeds).interval


def by_bootstrap(sample, chance):
    drawn = sample[chance.integers(len(sample), size=(1000, len(sample)))].sum(axis=1)
    return numpy.quantile(drawn[:, 3] / drawn[:, 1], [0.025, 0.975])


@pytest.mark.parametrize("prompts", [4, 7, 14])
def test_the_interval_holds_the_true_speed_up_19_times_in_20(prompts):
    assert 0.93 <= coverage(by_jackknife, prompts) <= 0.97


def test_a_bootstrap_would_not():
    assert coverage(by_bootstrap, prompts=4) < 0.85
