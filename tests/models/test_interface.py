"""What every model must do, whichever way it computes."""

import numpy
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import specbook as sb
from specbook import Feed
from specbook.backends.backend import BACKENDS
from specbook.models.hf import WITHOUT_WINDOWS
from support import next_logits, tiny_module

EXTRA_SETTINGS = {"mistral": {"sliding_window": None}, "qwen3": {"head_dim": 8}}
ADAPTED = [
    f"{name}-{attention}"
    for name in (*WITHOUT_WINDOWS, "mistral", "qwen2", "qwen3")
    for attention in ("eager", "sdpa")
]


@pytest.fixture(scope="module", params=["table", *BACKENDS, *ADAPTED])
def pair(request, tiny_llama):
    """A model and its oracle."""
    if request.param == "table":
        return (sb.TableModel.random(32, seed=0),) * 2
    if request.param in ADAPTED:
        name, attention = request.param.split("-")
        module = tiny_module(name, attention=attention, **EXTRA_SETTINGS.get(name, {}))
        return sb.load(module), module
    folder, oracle = tiny_llama
    return sb.load(folder, device="cpu", kernel=request.param), oracle


def assert_scores(logits, oracle, text):
    torch.testing.assert_close(logits, next_logits(oracle, text), atol=2e-4, rtol=0)


@pytest.mark.parametrize("kept", range(5))
def test_a_rolled_back_cache_gives_a_fresh_passs_logits(pair, kept):
    model, oracle = pair
    prompt, guesses, cache = [3, 1, 4], [1, 5, 9, 2], sb.Cache(8)
    model.forward(prompt, cache)
    model.forward(guesses, cache)
    cache.rollback(3 + kept)
    assert_scores(model.forward([6], cache).logits[0], oracle, prompt + guesses[:kept] + [6])


@settings(max_examples=12)
@given(
    st.lists(st.tuples(st.integers(0, 31), st.integers(0, 99)), min_size=2, max_size=8), st.data()
)
def test_each_node_of_any_tree_sees_only_its_own_path(pair, nodes, data):
    model, oracle = pair
    tokens = [token for token, _ in nodes]
    parents = [choice % (index + 1) - 1 for index, (_, choice) in enumerate(nodes)]
    tree, prompt, cache = sb.Draft.tree(tokens, parents), [3, 1, 4], sb.Cache(12)
    model.forward(prompt, cache)

    # In two passes, as a drafter grows a tree level by level.
    cut = data.draw(st.integers(1, len(nodes) - 1))
    first = model.forward(tokens[:cut], cache, parents=parents[:cut])
    second = model.forward(tokens[cut:], cache, parents=[node - cut for node in parents[cut:]])
    for node, logits in enumerate(torch.cat([first.logits, second.logits])):
        assert_scores(logits, oracle, prompt + tree.tokens_to(node))


def test_compaction_after_accepting_nodes_0_2_and_3(pair):
    model, oracle = pair
    cache = sb.Cache(8)
    model.forward([3, 1], cache)
    model.forward([10, 11, 12, 13, 14], cache, parents=[-1, 0, 0, 2, 1])
    cache.keep_path(2 + 3)
    assert cache.length() == 5
    assert_scores(model.forward([6], cache).logits[0], oracle, [3, 1, 10, 12, 13, 6])


def test_ragged_rows_with_one_idle(pair):
    model, oracle = pair
    cache = sb.Cache(8, rows=3)
    passes = [{0: [1], 1: [2, 3, 4, 5], 2: [6, 7]}, {0: [8, 9, 10], 2: [11]}, {1: [12]}]
    texts = [[], [], []]
    for fed in passes:
        outputs = model.forward_rows({row: Feed(ids, scored=1) for row, ids in fed.items()}, cache)
        for row, ids in fed.items():
            texts[row] += ids
            assert len(outputs[row].hidden) == len(ids)
            assert_scores(outputs[row].logits[0], oracle, texts[row])


@pytest.mark.parametrize(
    ("misuse", "cause"),
    [
        (lambda model, cache: model.forward([], cache), "empty"),
        (lambda model, cache: model.forward([3], cache), "the id 3"),
        (lambda model, cache: model.forward([0] * 7, cache), "cache is full"),
        (lambda model, cache: model.forward([0] * 5, cache), "at most 6"),
        (lambda model, cache: model.forward([0], cache, parents=[0]), "earlier token"),
        (lambda model, cache: model.forward([0, 1], cache, parents=[-1]), "parents has 1"),
        (lambda model, cache: model.forward([0], cache, scored=1.0), "scored must"),
        (lambda model, cache: model.forward([0], cache, scored=0), "scored must"),
        (lambda model, cache: cache.rollback(3), "length must"),
        (lambda model, cache: cache.keep_path(2), "slot must"),
    ],
)
def test_misuse_is_named_and_leaves_the_cache_as_it_was(misuse, cause):
    model, cache = sb.TableModel.random(3, seed=0, context_length=6), sb.Cache(8)
    model.forward([1, 2], cache)
    with pytest.raises(ValueError, match=cause):
        misuse(model, cache)
    assert_scores(model.forward([0], cache).logits[0], model, [1, 2, 0])


@pytest.mark.parametrize("table", [[0.5, 0.4], [1.5, -0.5], [[0.5, 0.5]]])
def test_a_table_must_hold_distributions(table):
    with pytest.raises(ValueError, match="table must"):
        sb.TableModel(table)


def test_ids_may_come_from_an_iterator_of_any_integers():
    model, cache = sb.TableModel.random(3, seed=0), sb.Cache(3)
    assert_scores(model.forward(iter(numpy.arange(3)), cache).logits[-1], model, [0, 1, 2])
