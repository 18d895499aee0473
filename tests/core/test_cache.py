"""A cache takes memory as its text grows, and loses nothing when it moves."""

import pytest
import torch

import specbook as sb
from specbook.core import cache as cache_module
from support import HEAD_DRAFTERS, greedy, oracle_logits, random_head, saved, tiny_module

DRAFTERS = {
    "plain": lambda target: None,
    "tree": lambda target: sb.ModelDrafter(target, width=[2, 2]),
    "early exit": lambda target: sb.EarlyExitDrafter(2, 3),
    "auto": lambda target: sb.auto_drafter(target, target, repeatable=True),
} | {
    kind: lambda target, kind=kind: HEAD_DRAFTERS[kind](random_head(kind, target))
    for kind in HEAD_DRAFTERS
}
every_drafter = pytest.mark.parametrize("make", DRAFTERS.values(), ids=DRAFTERS)


@pytest.fixture(scope="module")
def roomy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("roomy")
    oracle = saved(tiny_module(max_position_embeddings=2**24), folder)
    return sb.load(folder, device="cpu"), oracle


@every_drafter
def test_a_short_answer_needs_little_memory_however_long_it_was_allowed_to_be(
    make, roomy, monkeypatch
):
    target, oracle = roomy
    wanted, sizes, allocate = greedy(oracle, [1, 2], 6), [], sb.Cache.allocate

    def noting(cache, *arguments):
        sizes.append(cache.reserved)
        allocate(cache, *arguments)

    monkeypatch.setattr(sb.Cache, "allocate", noting)
    result = sb.generate(
        target, [1, 2], make(target), max_new_tokens=10**9, eos_token_id=wanted[-1]
    )
    assert result.tokens == wanted[: len(result.tokens)]
    assert 0 < max(sizes) < 300


@every_drafter
def test_the_rounds_are_the_same_when_every_cache_keeps_moving(make, roomy, monkeypatch):
    target, prompts = roomy[0], [[1, 2], [3] * 9, [4]]
    drafter, options = make(target), {"max_new_tokens": 25, "temperature": 1.5, "seed": 0}
    wanted = sb.generate_batch(target, prompts, drafter, max_rows=2, **options)
    monkeypatch.setattr(cache_module, "HEADROOM", 0)
    monkeypatch.setattr(cache_module, "GROWTH", 1)
    assert sb.generate_batch(target, prompts, drafter, max_rows=2, **options) == wanted


@pytest.mark.parametrize("scored", [1, 45, 200, None])
def test_a_long_text_after_a_cached_one_is_read_in_pieces_with_the_same_results(scored, roomy):
    (target, oracle), cache = roomy, sb.Cache(400)
    text = [n * n % 32 for n in range(310)]
    target.forward(text[:10], cache)
    output = target.forward(text[10:], cache, scored=scored, taps=[1])
    wanted = oracle_logits(oracle, text)[-(scored or 300) :]
    torch.testing.assert_close(output.logits, wanted, atol=1e-3, rtol=0)
    entering = oracle(torch.tensor([text]), output_hidden_states=True).hidden_states[1][0, 10:]
    torch.testing.assert_close(output.taps, entering, atol=1e-3, rtol=1e-4)


def test_a_long_text_that_does_not_fit_changes_nothing(roomy):
    cache = sb.Cache(200)
    roomy[0].forward([1], cache)
    with pytest.raises(ValueError, match="full"):
        roomy[0].forward([1] * 200, cache)
    assert cache.length() == 1
