"""A seed repeats its text on any machine, however fast or busy."""

import random
import time

import pytest

import specbook as sb

BY_THE_CLOCK = {
    "auto": sb.auto_drafter,
    "auto with no draft model": lambda target, draft: sb.auto_drafter(target),
    "a timed tree": lambda target, draft: sb.ModelDrafter(draft, width=3, min_confidence=0),
    "depth by load": lambda target, draft: sb.DepthByLoad(sb.ModelDrafter(draft, 5)),
    "in a mix": lambda target, draft: sb.FallbackDrafter(
        sb.NGramDrafter(min_match=3), sb.auto_drafter(target, draft)
    ),
}


@pytest.fixture
def texts_on_several_machines(tiny_pair, monkeypatch):
    def texts(make, kernel, **options):
        found = set()
        for machine in range(5):
            noise, now = random.Random(machine), [0.0]

            def clock(noise=noise, now=now):
                now[0] += noise.lognormvariate(-4, 2)
                return now[0]

            monkeypatch.setattr(time, "perf_counter", clock)
            target, draft = (sb.load(each, device="cpu", kernel=kernel) for each in tiny_pair)
            options |= {"temperature": 0.8, "seed": 1, "max_new_tokens": 30}
            results = sb.generate_batch(target, ["abab", "c"], make(target, draft), **options)
            found.add(tuple(result.text for result in results))
        return found

    return texts


@pytest.mark.parametrize("kernel", ["tuned", "portable"])
@pytest.mark.parametrize("make", BY_THE_CLOCK.values(), ids=BY_THE_CLOCK)
def test_the_clock_has_no_say_in_a_seeded_text(make, kernel, texts_on_several_machines):
    assert len(texts_on_several_machines(make, kernel)) == 1


def test_a_timed_tree_has_five_nodes_when_there_is_a_seed(monkeypatch):
    monkeypatch.setattr("specbook.drafters.model.measured_budget", lambda target, draft: 15)
    model = sb.TableModel.random(4, 0)
    drafter = sb.ModelDrafter(model, width=3, min_confidence=0)
    sizes = [sb.generate(model, [0], drafter, seed=seed).rounds[1].drafted for seed in (None, 0)]
    assert sizes == [15, 5]


@pytest.mark.parametrize("name", ["auto", "depth by load"])
def test_those_machines_differ_enough_to_show_it(name, texts_on_several_machines):
    assert len(texts_on_several_machines(BY_THE_CLOCK[name], "tuned", may_use_clock=True)) > 1
