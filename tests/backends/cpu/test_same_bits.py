"""A token's logits are the same to the last bit, whatever shares its pass, in every format."""

import pytest
import torch

import specbook as sb
from backends.cpu.quantised_cases import whole_weight
from specbook import Feed
from specbook.backends.backend import BACKENDS
from specbook.backends.cpu.integer_tile import MOST_TOKENS
from specbook.backends.quantised import FORMATS, QuantisedWeight
from specbook.models.checkpoint import Checkpoint
from specbook.models.llama_weights import read_llama
from specbook.models.placement import place
from support import saved, tiny_module

SIZES = {"hidden_size": 256, "intermediate_size": 256, "max_position_embeddings": 512}
TEXT = [(7 * n * n + n) % 32 for n in range(2 * MOST_TOKENS + 30)]
FLOATS = {"bfloat16": torch.bfloat16, "float16": torch.float16, "float32": torch.float32}


class InFormat(Checkpoint):
    """A checkpoint whose matrices are replaced by random ones in some `format`."""

    def read(self, name):
        tensor = super().read(name)
        if tensor.ndim == 1:
            return tensor
        weight = whole_weight(self.format, *tensor.shape)
        parts = weight.tensors()
        size = 16 * weight.widened().std()
        for factor in parts.keys() & {"scales", "minimums"}:
            parts[factor] = parts[factor] / size
        return QuantisedWeight(self.format, **parts)


@pytest.fixture(scope="module", params=[*FLOATS, *FORMATS, "qwen3", "mistral"])
def model(request, tmp_path_factory):
    name = request.param
    folder = tmp_path_factory.mktemp("model")
    if name in ("qwen3", "mistral"):  # A norm on queries and keys, and a sliding window.
        window = {"sliding_window": 21} if name == "mistral" else {}
        saved(tiny_module(name, **SIZES, **window), folder)
        return sb.load(folder, weights="int4")
    saved(tiny_module(**SIZES), folder, FLOATS.get(name, torch.float32))
    if name in FLOATS:
        return sb.load(folder, device="cpu")
    checkpoint = InFormat(folder)
    checkpoint.format = FORMATS[name]
    return read_llama(checkpoint, place(0, "cpu", kernel="tuned"))


@pytest.fixture(scope="module")
def alone(model):
    """The logits [tokens, vocab] of plain decoding."""
    cache = sb.Cache(len(TEXT))
    logits = torch.cat([model.forward([token], cache).logits for token in TEXT])
    assert logits.isfinite().all()
    assert logits.std() > 0.1
    return logits


def test_a_prefill_of_any_length(model, alone):
    for length in (2, 15, 17, MOST_TOKENS, MOST_TOKENS + 1, len(TEXT)):
        assert torch.equal(model.forward(TEXT[:length]).logits, alone[:length])


def test_chains_after_a_prefill(model, alone):
    cache = sb.Cache(len(TEXT))
    for size in (33, 2, 5, 1, 13, 60):
        start = cache.length()
        logits = model.forward(TEXT[start : start + size], cache).logits
        assert torch.equal(logits, alone[start : start + size])


def test_a_path_among_other_branches_and_the_text_after_it(model, alone):
    cache = sb.Cache(80)
    model.forward(TEXT[:30], cache)
    tokens = [TEXT[30], 1, 2, TEXT[31], 3, 4, TEXT[32], 5, TEXT[33]]
    parents = [-1, 0, 0, 0, 1, 3, 3, 2, 6]
    logits = model.forward(tokens, cache, parents=parents).logits
    assert torch.equal(logits[[0, 3, 6, 8]], alone[30:34])
    cache.keep_path(30 + 8)
    assert torch.equal(model.forward(TEXT[34:36], cache).logits, alone[34:36])


def test_a_ragged_batch(model, alone):
    cache = sb.Cache(len(TEXT), rows=3)
    first = model.forward_rows({0: Feed(TEXT[:70]), 1: Feed([9, 8, 7]), 2: Feed(TEXT[:5])}, cache)
    second = model.forward_rows({0: Feed(TEXT[70:71]), 2: Feed(TEXT[5:25])}, cache)
    assert torch.equal(torch.cat([first[0].logits, second[0].logits]), alone[:71])
    assert torch.equal(torch.cat([first[2].logits, second[2].logits]), alone[:25])


def test_any_number_of_threads(model, alone, two_threads):
    assert torch.equal(model.forward(TEXT).logits, alone)


def test_the_portable_kernel_would_fail_these_tests(tmp_path):
    saved(tiny_module(**SIZES), tmp_path)
    model = sb.load(tmp_path, device="cpu", kernel="portable")
    assert BACKENDS[model.kernel] is BACKENDS["portable"]
    cache = sb.Cache(len(TEXT))
    alone = torch.cat([model.forward([token], cache).logits for token in TEXT])
    assert not torch.equal(model.forward(TEXT).logits, alone)
