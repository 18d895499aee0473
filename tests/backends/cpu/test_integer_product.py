"""The integer product against an exact reference, with each instruction set that this CPU has."""

import pytest
import torch

from backends.cpu.quantised_cases import extreme_inputs, integer_product, whole_inputs, whole_weight
from specbook.backends.cpu.instructions import FEATURES, INSTRUCTION_SETS
from specbook.backends.cpu.integer_tile import MOST_TOKENS
from specbook.backends.cpu.linear import TunedLinear
from specbook.backends.quantised import BLOCK, FORMATS, Q4_0, Q6_K, Q8_0, rounded

every_format = pytest.mark.parametrize("format", FORMATS.values(), ids=FORMATS)


@pytest.fixture(params=INSTRUCTION_SETS.values(), ids=INSTRUCTION_SETS)
def cpu(request):
    if not request.param.needs <= FEATURES:
        pytest.skip("this CPU lacks those instructions")
    return request.param


def random(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


@every_format
def test_it_gives_the_exact_sums(cpu, format):
    for outputs, inputs, tokens in [(70, 512, MOST_TOKENS + 2), (1, format.span, 1), (32, 256, 7)]:
        weight = whole_weight(format, outputs, inputs)
        x = whole_inputs(tokens, inputs)
        linear = TunedLinear(weight, cpu=cpu)
        assert torch.equal(linear(x).double(), integer_product(x, weight).double())
        assert torch.equal(linear.weight, weight.widened())


@every_format
def test_the_largest_codes_do_not_saturate(cpu, format):
    x = extreme_inputs(256)
    for codes in (0, 2**format.bits - 1):
        weight = whole_weight(format, 5, 256, codes)
        y = TunedLinear(weight, cpu=cpu)(x)
        assert torch.equal(y.double(), integer_product(x, weight).double())


@pytest.mark.parametrize("format", [Q8_0, Q4_0], ids=lambda format: format.name)
def test_inputs_are_rounded_block_by_block(format):
    weight = rounded(random(40, 96), format)
    bias = random(40, seed=1)
    sizes = torch.tensor([1e-3, 1.0, 1e3]).repeat_interleave(BLOCK)
    x = random(5, 96, seed=2) * sizes

    blocks = x.unflatten(1, (-1, BLOCK))
    scales = blocks.abs().amax(-1, keepdim=True) / 127
    rounded_x = ((blocks / scales).round() * scales).flatten(1)
    wanted = rounded_x.double() @ weight.widened().double().T + bias
    y = TunedLinear(weight, bias)(x)
    torch.testing.assert_close(y.double(), wanted, atol=0.01, rtol=0)
    assert (y - (x @ weight.widened().T + bias)).abs().max() > 1


def test_zeros_give_zeros_and_nan_reaches_only_its_own_token():
    x = torch.zeros(3, 64)
    x[1, 40] = torch.nan
    x[2, 3] = 1e-44
    y = TunedLinear(rounded(random(9, 64), Q4_0))(x)
    assert y[1].isnan().all()
    assert y[[0, 2]].abs().max() < 1e-30


def test_a_layer_may_stack_several_formats():
    """A Q4_K_M file stores the queries, keys and values of one layer differently."""
    weights = [whole_weight(Q4_0, 21, 256), whole_weight(Q6_K, 10, 256), torch.ones(3, 256)]
    x = whole_inputs(4, 256)
    wanted = [integer_product(x, weight).float() for weight in weights[:2]]
    wanted.append(x @ weights[2].T)
    assert torch.equal(TunedLinear(weights)(x), torch.cat(wanted, dim=1))


@every_format
def test_rows_come_out_as_they_were_stored(format):
    weight = whole_weight(format, 70, 256)
    ids = torch.tensor([[69, 0], [33, 33]])
    assert torch.equal(TunedLinear(weight).rows(ids), weight.widened()[ids])
