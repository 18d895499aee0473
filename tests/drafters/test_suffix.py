"""Suffix decoding: what it guesses from earlier requests, and how much it keeps."""

import pytest

import specbook as sb
from specbook.bench.load import measure_load
from support import reciting

VOCAB = 40


def told(*texts, **settings):
    """A drafter that has seen each of `texts` written."""
    drafter = sb.SuffixDrafter(**settings)
    for first, *rest in texts:
        sb.generate(reciting(rest, VOCAB), [first], drafter, max_new_tokens=len(rest))
    return drafter


def draft_after(text, drafter):
    target = reciting([text[-1]], VOCAB)
    return list(sb.generate(target, text[:-1], drafter, max_new_tokens=30).rounds[1].guesses)


def test_it_guesses_one_token_for_each_that_matches():
    earlier = list(range(1, 20))
    assert draft_after([30, 4], told(earlier)) == []
    assert draft_after([30, 3, 4], told(earlier)) == [5, 6]
    assert draft_after([1, 2, 3, 4], told(earlier)) == [5, 6, 7, 8]
    assert draft_after([1, 2, 3, 4], told(earlier, k=3)) == [5, 6, 7]


def test_the_commonest_sequel_wins_and_then_the_latest():
    assert draft_after([1, 2], told([1, 2, 3, 4], [1, 2, 3, 5], [1, 2, 6, 7])) == [3, 5]


def test_a_longer_match_outranks_a_commoner_one():
    assert draft_after([9, 1, 2], told([9, 1, 2, 6], [1, 2, 3], [1, 2, 3])) == [6]


def test_it_does_not_guess_where_the_sequels_disagree():
    assert draft_after([1, 2], told(*([1, 2, sequel] for sequel in range(3, 8)))) == []


def test_no_match_or_guess_runs_from_one_text_into_the_next():
    assert draft_after([1, 2, 3], told([1, 2, 3, 4], [5, 6, 7])) == [4]
    assert draft_after([4, 5], told([1, 2, 3, 4], [5, 6, 7])) == []


def test_the_oldest_tokens_are_forgotten_first():
    texts = [1, 2, 3, 4], list(range(10, 20))
    assert len(told(*texts, max_tokens=8).memory) == 8
    assert draft_after([1, 2], told(*texts, max_tokens=8)) == []
    assert draft_after([15, 16], told(*texts, max_tokens=8)) == [17, 18]


def test_it_never_guesses_a_token_that_this_target_lacks():
    drafter = told([1, 2, 30, 31])
    assert sb.generate(reciting([2, 0], 3), [1], drafter, max_new_tokens=3).tokens == [2, 0, 0]


@pytest.mark.parametrize("drafter", [sb.SuffixDrafter(), sb.RecyclingDrafter(1, remember=True)])
def test_a_drafter_that_remembers_is_exact(drafter):
    assert sb.check_exact(drafter)


def test_a_benchmark_never_lets_it_see_an_answer_before_timing_it():
    target = reciting(list(range(2, 30)), VOCAB)
    drafters = {"suffix": sb.SuffixDrafter()}
    report = sb.race(target, [[0], [1]], drafters, max_new_tokens=20, repeats=2)
    assert [run.accepted > 0 for run in report.select("suffix")] == [False, False, True, True]


def test_nor_does_a_benchmark_under_load():
    drafters = {"depth 0": None, "suffix": sb.SuffixDrafter()}
    measure_load(reciting(list(range(2, 30)), VOCAB), drafters, [[0]], 1, 60, 20)
    assert len(drafters["suffix"].memory) == 0
