"""Which layers get the tuned kernel, and that they behave as they did."""

import copy

import pytest
import torch
from torch import nn

import specbook as sb
from specbook.backends.backend import BACKENDS
from specbook.backends.cpu.linear import TunedLinear
from specbook.models.hf import TransformersModel
from support import greedy, oracle_logits, saved, tiny_module

TOKENS = [3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8]
AWKWARD = {"vocab_size": 37, "hidden_size": 24, "intermediate_size": 51}


def layer_kinds(module):
    return {type(layer).__name__ for layer in module.modules()}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("model_type", ["gpt2", "gpt_neox", "starcoder2", "llama"])
def test_a_folders_model_is_tuned_and_matches_transformers(model_type, dtype, tmp_path):
    oracle = saved(tiny_module(model_type, **AWKWARD), tmp_path, dtype)
    model = sb.load(tmp_path, device="cpu")
    assert model.kernel == "tuned"
    if model_type != "llama":
        assert layer_kinds(model.module) & {"Linear", "Conv1D", "TunedLinear"} == {"TunedLinear"}
    wanted = oracle_logits(oracle, TOKENS)
    torch.testing.assert_close(model.forward(TOKENS).logits, wanted, atol=2e-4, rtol=0)
    result = sb.generate(model, TOKENS, sb.ModelDrafter(model, 3), max_new_tokens=9)
    assert (result.tokens, result.acceptance_rate) == (greedy(oracle, TOKENS, 9), 1)


def test_the_portable_kernel_leaves_the_adapters_layers_alone(tmp_path):
    saved(tiny_module("gpt2"), tmp_path)
    model = sb.load(tmp_path, device="cpu", kernel="portable")
    assert "TunedLinear" not in layer_kinds(model.module)


def test_a_model_object_is_never_changed():
    module = tiny_module("gpt2")
    layers, weights = list(module.modules()), copy.deepcopy(module.state_dict())
    model = sb.load(module)
    model.forward(TOKENS)
    assert (type(model), model.kernel) == (TransformersModel, "portable")
    assert list(module.modules()) == layers
    torch.testing.assert_close(module.state_dict(), weights, atol=0, rtol=0)


def test_a_subclass_of_linear_keeps_its_own_arithmetic():
    class Doubling(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    network, x = nn.Sequential(nn.Linear(3, 5), Doubling(5, 2)), torch.randn(4, 3)
    wanted = network(x)
    BACKENDS["tuned"].convert(network)
    assert [type(layer) for layer in network] == [TunedLinear, Doubling]
    torch.testing.assert_close(network(x), wanted)


def test_inputs_get_their_gradients():
    weight, x = torch.randn(5, 3).bfloat16(), torch.randn(2, 3, requires_grad=True)
    TunedLinear(weight, torch.ones(5))(x).sum().backward()
    torch.testing.assert_close(x.grad, weight.float().sum(0).expand(2, 3))


def test_it_keeps_a_copy_of_its_weights():
    weight, bias = torch.ones(2, 2), torch.ones(2)
    linear = TunedLinear(weight, bias)
    for tensor in (weight, bias, linear.weight):
        tensor.zero_()
    assert linear(torch.ones(2)).tolist() == [3, 3]


@pytest.mark.parametrize("x", [torch.ones(2, 4), torch.ones(2, 3).double(), torch.tensor(1.0)])
def test_an_input_that_it_would_misread_is_refused(x):
    with pytest.raises(ValueError, match=r"needs torch.float32 \[..., 3\]"):
        TunedLinear(torch.ones(5, 3))(x)
