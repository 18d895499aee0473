"""A prefill's memory grows in line with the prompt."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import specbook as sb
from support import oracle_logits, random_head, saved, tiny_module


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        outputs = operation(*args, **(kwargs or {}))
        sizes = (each.numel() for each in tree_leaves(outputs) if isinstance(each, torch.Tensor))
        self.size = max([self.size, *sizes])
        return outputs


@pytest.fixture(scope="module", params=["tuned", "portable", "adapter", "window"])
def pair(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    family = {"model_type": "mistral", "sliding_window": 50} if request.param == "window" else {}
    oracle = saved(tiny_module(max_position_embeddings=4096, **family), folder)
    is_ours, kernel = request.param != "adapter", "portable" if family else request.param
    return sb.load(folder, device="cpu", kernel=kernel) if is_ours else sb.load(oracle), oracle


@pytest.mark.parametrize("kind", ["model", "mtp"])
def test_ten_times_the_prompt_makes_the_largest_tensor_about_ten_times_the_size(kind, pair):
    model, largest = pair[0], []
    drafter = (
        sb.ModelDrafter(model, 2) if kind == "model" else sb.MTPDrafter(random_head(kind, model))
    )
    for length in (300, 3000):
        with LargestTensor() as watch:
            assert sb.generate(model, [1] * length, drafter, max_new_tokens=4).drafted
        largest.append(watch.size)
    assert largest[1] <= 12 * largest[0]  # A square would make it a hundred.


def test_a_long_chain_after_cached_text_still_gets_its_mask(pair):
    (model, oracle), text, cache = pair, [i * i % 32 for i in range(300)], sb.Cache(300)
    model.forward(text[:9], cache)
    wanted = oracle_logits(oracle, text)[9:]
    torch.testing.assert_close(model.forward(text[9:], cache).logits, wanted, atol=1e-3, rtol=0)
