from dataclasses import replace

import pytest
import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

import specbook as sb
from specbook.profiles import LARGE, SMALL
from specbook.theory import SHAPES, Device, Shape, Step


def test_the_flops_of_the_weights_are_what_pytorch_counts(tiny_llama):
    folder, oracle = tiny_llama
    model = sb.load(folder, device="cpu", kernel="portable")
    with FlopCounterMode(display=False) as counter:
        model.forward([1, 2, 3])
    counted = counter.get_flop_counts()["Global"][torch.ops.aten.mm]
    assert Step(Shape.of(oracle.config), tokens=3).flops == counted


def test_the_bytes_of_the_context_are_what_a_cache_holds(tiny_llama):
    folder, oracle = tiny_llama
    cache = sb.Cache(9, rows=3)  # With its spare slot, each row has ten.
    sb.load(folder, device="cpu").forward([1], cache)
    held = sum(tensor.nbytes for tensor in [*cache.keys.values(), *cache.values.values()])
    step = Step(Shape.of(oracle.config), batch=3, context=10, bytes_per_cached_number=4)
    assert step.bytes - replace(step, context=0).bytes == held


@pytest.mark.real_model
@pytest.mark.parametrize(("name", "known"), [("SmolLM2 135M", SMALL), ("SmolLM2 1.7B", LARGE)])
def test_the_listed_shapes_are_the_real_ones(name, known):
    assert SHAPES[name] == Shape.of(transformers.AutoConfig.from_pretrained(known.id))


def test_a_pass_is_flat_up_to_the_ridge_and_then_proportional():
    device, shape = Device("paper", 8e9, bandwidth=2e9, flops=20e9), Shape(10**9, 1, 1, 1)
    assert [Step(shape, n).seconds(device) for n in (1, 10, 20)] == [1, 1, 2]
    assert Step(shape, tokens=7).free_tokens(device) == device.ridge == 10
    assert Step(shape, batch=5).free_tokens(device) == 2


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: Device("mine", 1e9, 0, 1e9), "bandwidth"),
        (lambda: Step(SHAPES["a typical 8B"], tokens=0), "tokens"),
        (lambda: Step(SHAPES["a typical 8B"], context=-1), "context"),
        (lambda: Step(SHAPES["a typical 8B"], bytes_per_weight=0), "bytes_per_weight"),
    ],
)
def test_a_bad_figure_is_named(make, name):
    with pytest.raises(ValueError, match=name):
        make()
