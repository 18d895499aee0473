"""The compiled layer against the readable one, which the portable kernel runs."""

from multiprocessing.reduction import ForkingPickler

import numpy
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import specbook as sb
from specbook import Feed
from specbook.backends.cpu.integer_tile import MOST_TOKENS
from specbook.backends.cpu.runtime import compiled
from specbook.backends.cpu.vectors import LANES, exp, load, store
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
    for length in (MOST_TOKENS + 1, 3, 4 * MOST_TOKENS, MOST_TOKENS):
        tokens = [i * i % 32 for i in range(length)]
        ours, wanted = (m.forward(tokens, c).logits for m, c in zip(pair, caches, strict=True))
        torch.testing.assert_close(ours, wanted, atol=5e-4, rtol=0)


def test_another_models_cache_is_refused(pair, tiny_llama):
    sb.load(tiny_llama[0], device="cpu").forward([1], cache := sb.Cache(4))
    with pytest.raises(ValueError, match="another model"):
        pair[0].forward([1], cache)


@compiled()
def exp_in_place(x):
    for start in range(0, len(x), LANES):
        store(x, start, exp(load(x, start, LANES)))
    return x


def test_the_exponential_over_the_whole_range():
    x = numpy.linspace(-80, 80, 1000 * LANES, dtype=numpy.float32)
    numpy.testing.assert_allclose(exp_in_place(x.copy()), numpy.exp(x.astype(float)), rtol=1e-5)
    edges = exp_in_place(numpy.float32([-numpy.inf, numpy.nan, 1e30, 0] * LANES))
    assert edges[0] == 0  # A hidden slot must add nothing at all.
    assert numpy.isnan(edges[1])
    assert edges[2] > 1e37
    assert edges[3] == 1


def test_a_model_still_works_after_it_was_sent_to_another_process(tmp_path):
    """That moves its tensors into shared memory, and frees the places where they were."""
    saved(tiny_module("qwen2"), tmp_path)
    model = sb.load(tmp_path, device="cpu")
    wanted = model.forward([1, 2, 3]).logits
    sent = ForkingPickler.dumps(model)
    litter = [torch.full((size,), torch.nan) for size in [32, 64, 96] * 50]
    assert torch.equal(model.forward([1, 2, 3]).logits, wanted)
    assert torch.equal(ForkingPickler.loads(sent).forward([1, 2, 3]).logits, wanted)
    del litter


@pytest.mark.parametrize("states", [torch.ones(1, 42).half(), torch.ones(1, 43)])
def test_states_that_it_would_misread_are_refused(pair, states):
    with pytest.raises(ValueError, match=r"needs torch.float32 \[..., 42\]"):
        pair[0].forward_rows({0: Feed([1], first_layer=1, states=states)}, sb.Cache(4))


def test_a_row_that_the_cache_lacks_is_refused(pair):
    with pytest.raises(ValueError, match="the cache has 2 rows"):
        pair[0].forward_rows({-1: Feed([1])}, sb.Cache(4, rows=2))


def test_heads_that_cannot_share_their_keys_are_refused(tmp_path):
    saved(tiny_module(num_attention_heads=4, num_key_value_heads=3), tmp_path)
    with pytest.raises(ValueError, match="4 heads cannot share 3"):
        sb.load(tmp_path, device="cpu")
