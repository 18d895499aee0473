import pytest
import torch

import specbook as sb
from specbook.verify.chi_square import ChiSquare
from support import Proposing

TARGET = sb.TableModel([0.5, 0.3, 0.2])
DRAFTER = sb.ModelDrafter(sb.TableModel([0.2, 0.3, 0.5]), 1)


def keep_all(draft, target_probs, chance):
    return sb.Verdict(list(range(len(draft))), chance.categorical(target_probs[-1]))


def redraw_from_p(draft, target_probs, chance):
    verdict = sb.accept_sampled(draft, target_probs, chance)
    return verdict._replace(token=chance.categorical(target_probs[len(verdict.path)]))


def test_the_p_value_matches_a_printed_table():
    # 5.991 is the 5% point of chi-square with two degrees of freedom.
    gap = (5.991 * 100 / 2) ** 0.5
    expected = {(0,): 100, (1,): 100, (2,): 100}
    found = ChiSquare(expected, {(0,): 100 + gap, (1,): 100 - gap, (2,): 100}, impossible=0)
    assert found.p_value == pytest.approx(0.05, abs=1e-4)


def test_the_p_values_of_an_exact_rule_are_spread_evenly():
    starts = range(0, 2000, 100)
    tests = [sb.chi_square_test(TARGET, [0], DRAFTER, seeds=range(s, s + 100)) for s in starts]
    assert all(tests)
    assert sb.generate(TARGET, [0], DRAFTER, max_new_tokens=3, temperature=1).drafted > 0
    assert 5 <= sum(found.p_value < 0.5 for found in tests) <= 15
    assert sum(tests[0].expected.values()) == pytest.approx(100)
    assert min(tests[0].expected.values()) >= 5


@pytest.mark.parametrize("rule", [keep_all, redraw_from_p, sb.accept_greedy])
def test_a_biased_rule_is_caught(rule):
    found = sb.chi_square_test(TARGET, [0], DRAFTER, rule)
    assert not found
    assert repr(found).startswith("NOT")


def test_a_token_outside_the_cut_fails_at_once():
    outside = Proposing(lambda row: sb.Draft.chain([2]))
    top_two = sb.Sampling(1.0, top_k=2)
    found = sb.chi_square_test(TARGET, [0], outside, keep_all, seeds=20, sampling=top_two)
    assert (found.impossible, found.p_value) == (20, 0)


def test_a_llama_with_its_cache_passes_and_a_fault_on_it_does_not(tiny_pair):
    target, draft = (sb.load(folder, device="cpu") for folder in tiny_pair)
    options = {"seeds": 300, "sampling": sb.Sampling(1.0, top_k=3)}
    assert sb.chi_square_test(target, "Hi", sb.ModelDrafter(draft, 1), **options)
    assert not sb.chi_square_test(target, "Hi", sb.ModelDrafter(draft, 1), keep_all, **options)


def test_a_cut_in_16_bits_is_refused(tiny_pair):
    target = sb.load(tiny_pair[0], dtype=torch.bfloat16)
    with pytest.raises(ValueError, match="float32"):
        sb.chi_square_test(target, "Hi", sampling=sb.Sampling(1.0, top_p=0.9))


@pytest.mark.parametrize(
    ("target", "options", "cause"),
    [
        (TARGET, {"sampling": sb.Sampling(0.0)}, "greedy"),
        (TARGET, {"tokens": 2}, "tokens"),
        (TARGET, {"seeds": 3}, "seeds"),
        (sb.TableModel([0.1] * 10), {"seeds": 100}, "no guess would be tested"),
        (sb.TableModel([0.5, 0.5], context_length=3), {}, "no room"),
    ],
)
def test_a_test_that_could_not_fail_is_refused(target, options, cause):
    with pytest.raises(ValueError, match=cause):
        sb.chi_square_test(target, [0], **options)
