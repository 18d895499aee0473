"""The rule that turns races into a verdict, under a clock whose true speeds we choose."""

import random

import pytest

import specbook as sb
from specbook.advisor.advise import confirm
from specbook.advisor.forecast import Candidate, Curve
from specbook.advisor.simulation import SimulatedRound, Transcript
from specbook.advisor.trials import Workload
from specbook.timing import racer
from specbook.timing.contenders import MarkedRound

TARGET = sb.TableModel([0.9, 0.1])
PROMPTS = [[int(bit) for bit in f"{number:04b}"] for number in range(12)]
CURVE: Curve = {1: 1.0, 8: 1.0}


class Costing(sb.Drafter):
    """Always right. Under `clock`, a token that it drafts for costs `cost(prompt)` plain steps."""

    max_nodes = 1
    running = None

    def __init__(self, cost):
        self.cost, self.prompts = cost, []

    def start(self, row, prompt_pass):
        if row.tokens[:-1] not in self.prompts:  # A warm-up reads the same prompt first.
            self.prompts.append(row.tokens[:-1])
        row.state[self] = self.cost(row.tokens[:-1])

    def propose(self, row, budget):
        Costing.running = row.state[self]
        return sb.Draft.chain([0])


@pytest.fixture
def clock(monkeypatch):
    def timed(work, device):
        Costing.running = 1.0
        step = work()
        if step is None or step.outcome is None:  # The end, or a plain step of the pass timer.
            return step, 1.0
        if isinstance(step.outcome, int):  # A bare pass of so many tokens.
            return step, float(step.outcome) ** 2
        # The built-in lookup has no price of its own, so it is made to lose.
        has_drafted = isinstance(step.outcome, MarkedRound) and step.outcome.record.drafted
        is_lookup = Costing.running == 1.0 and has_drafted
        return step, step.progress * Costing.running * (3 if is_lookup else 1)

    monkeypatch.setattr(racer, "timed", timed)


def verdicts(cost, prompts):
    """Of a best method and a runner-up, which both cost the same."""
    rounds, answers = [[SimulatedRound(1, 1, 1, 0.0)]], [Transcript([0], [0] * 3, 1.0, None)]
    finalists = [Candidate(name, 1, Costing(cost), answers, rounds) for name in "ab"]
    return [each.verdict for each in confirm(Workload(TARGET, 3), finalists, prompts, CURVE, str)]


@pytest.mark.parametrize(("noise", "prompts"), [(0.1, 2), (0.3, 3), (0.3, 6)])
def test_a_method_with_no_true_gain_is_seldom_recommended(noise, prompts, clock):
    chance = random.Random(0)

    def one_on_average(prompt):
        return chance.lognormvariate(-(noise**2) / 2, noise)

    runs = [verdicts(one_on_average, PROMPTS[:prompts]) for _ in range(150)]
    assert sum("on" in run for run in runs) <= 0.05 * len(runs)


def test_a_true_gain_is_nearly_always_recommended(clock):
    chance = random.Random(0)
    runs = [verdicts(lambda _: chance.lognormvariate(-0.9, 0.3), PROMPTS[:6]) for _ in range(40)]
    assert sum(run == ["on"] for run in runs) >= 38


def advice_on(**drafters):
    return sb.advise(TARGET, PROMPTS, max_new_tokens=9, drafters=drafters)


def test_the_race_is_on_prompts_that_had_no_part_in_the_choice(clock):
    advice = advice_on(mine=(drafter := Costing(lambda _: 0.5)))
    predicting, confirming = drafter.prompts[:6], drafter.prompts[6:]
    assert sorted(predicting + confirming) == PROMPTS
    assert advice.recommended == ("mine", 1, pytest.approx(9 / 5))
    assert advice.confirmation.predicted == pytest.approx(9 / 5)
    assert advice.as_text().startswith("Turn it on: mine, 1.80× (1.80 to 1.80).")


def test_asking_twice_teaches_a_drafter_nothing(clock):
    advice_on(suffix=(drafter := sb.SuffixDrafter()))
    assert len(drafter.memory) == 0


@pytest.mark.parametrize(("sample", "measured"), [(12, 6), (24, 12)])
def test_a_larger_sample_measures_more_even_of_long_prompts(sample, measured, clock):
    prompts = [[0] * (400 + n) for n in range(30)]
    target = sb.TableModel([0.9, 0.1], context_length=500)
    assert sb.advise(target, prompts, max_new_tokens=2, sample=sample).prompts_measured == measured


def test_a_prompt_that_comes_twice_is_measured_once(clock):
    assert sb.advise(TARGET, PROMPTS[:2] * 5, max_new_tokens=3).prompts_measured == 2


def test_the_runner_up_gets_its_turn_when_the_winner_fails(clock):
    lucky = Costing(lambda _: 0.2 if len(lucky.prompts) <= 6 else 1.5)
    advice = advice_on(lucky=lucky, steady=Costing(lambda _: 0.6))
    assert advice.recommended.method == "steady"
    assert [(race.method, race.verdict) for race in advice.other_races] == [("lucky", "off")]
    assert advice.as_text().index("lucky gave") < advice.as_text().index("steady gave")


def test_a_gain_that_comes_and_goes_is_too_close_to_call(clock):
    advice = advice_on(mine=(uneven := Costing(lambda _: (0.5, 1.2)[len(uneven.prompts) % 2])))
    low, high = advice.confirmation.interval
    assert low < 1.05 < advice.confirmation.measured < high
    assert (advice.verdict, advice.recommended.method) == ("too close to call", "none")
    assert advice.as_text().startswith("Too close to call.")


def test_one_prompt_settles_nothing(clock):
    advice = sb.advise(
        TARGET, PROMPTS[:1], max_new_tokens=9, drafters={"x": Costing(lambda _: 0.2)}
    )
    assert (advice.verdict, advice.confirmation.interval) == ("too close to call", None)


def test_under_sampling_both_sides_write_equally_many_tokens(clock):
    target = sb.TableModel([0.7, 0.3], eos_token_ids=[1])
    advice = sb.advise(
        target, PROMPTS, temperature=1.0, drafters={"same": Costing(lambda _: 1.0001)}
    )
    assert advice.confirmation.method == "same"
    assert advice.confirmation.interval == pytest.approx((1, 1), abs=1e-3)
