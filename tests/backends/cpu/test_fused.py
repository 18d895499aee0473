"""The compiled layer against the readable one, which the portable kernel runs."""

import numpy
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import specbook as sb
from specbook import Feed
from specbook.backends.cpu import fused
from specbook.backends.cpu.block import MOST_FUSED
from support import saved, tiny_module


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    sizes = {"hidden_size": 42, "num_attention_heads": 6, "head_dim": 10, "intermediate_size": 51}
    saved(tiny_module(**sizes, max_position_embeddings=512), folder)
    return [sb.load(folder, device="cpu", kernel=kernel) for kernel in ("tuned", "portable")]


@st.composite
def trees(draw):
    tokens = draw(st.lists(st.integers(0, 31), min_size=1, max_size=9))
    return Feed(tokens, [draw(st.integers(min(0, n - 1), n - 1)) for n in range(len(tokens))])


@settings(max_examples=40)
@given(st.lists(st.dictionaries(st.integers(0, 2), trees(), min_size=1), min_size=1, max_size=3))
def test_ragged_batches_of_trees(pair, passes):
    caches = [sb.Cache(32, rows=3) for _ in pair]
    for feeds in passes:
        ours, wanted = (m.forward_rows(feeds, c) for m, c in zip(pair, caches, strict=True))
        for row in feeds:
            torch.testing.assert_close(tuple(ours[row]), tuple(wanted[row]), atol=2e-4, rtol=0)


def test_short_and_long_passes_share_a_cache(pair):
    caches = [sb.Cache(512) for _ in pair]
    for length in (MOST_FUSED + 1, 3, MOST_FUSED + 1, MOST_FUSED):
        tokens = [i * i % 32 for i in range(length)]
        ours, wanted = (m.forward(tokens, c).logits for m, c in zip(pair, caches, strict=True))
        torch.testing.assert_close(ours, wanted, atol=5e-4, rtol=0)


def test_checking_guesses_gives_plain_decodings_logits_to_the_last_bit(pair):
    model, cache, tokens = pair[0], sb.Cache(20), [i * i % 32 for i in range(20)]
    one_by_one = torch.cat([model.forward([token], cache).logits for token in tokens])
    torch.testing.assert_close(model.forward(tokens).logits, one_by_one, atol=0, rtol=0)


def test_another_models_cache_is_refused(pair, tiny_llama):
    sb.load(tiny_llama[0], device="cpu").forward([1], cache := sb.Cache(4))
    with pytest.raises(ValueError, match="another model"):
        pair[0].forward([1], cache)


def test_the_gate_over_the_whole_range():
    gate = torch.cat([torch.linspace(-80, 80, 9999), torch.tensor([1e30, torch.inf, torch.nan])])
    ours = fused.gated(torch.cat([gate, torch.full_like(gate, 2)])[None].numpy())[0]
    wanted = 2 * torch.nn.functional.silu(gate.double())
    numpy.testing.assert_allclose(ours, wanted.numpy(), rtol=1e-5)
    assert abs(fused.gated(numpy.float32([[-1000, 1]])).item()) < 1e-30
