"""The tuned product against a float64 one, with the tile of each kind of CPU."""

from functools import partial

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from specbook.backends.cpu.instructions import INSTRUCTION_SETS, READS_FLOAT16
from specbook.backends.cpu.integer_tile import MOST_TOKENS
from specbook.backends.cpu.linear import TunedLinear

DTYPES = [torch.bfloat16, torch.float16, torch.float32]
every_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)


@pytest.fixture(scope="module", params=["AVX-512", "AVX2", "NEON", "plain"])
def tuned(request):
    """Builds a layer for that kind of CPU. LLVM splits any vector that is too wide for this one."""
    return partial(TunedLinear, cpu=INSTRUCTION_SETS[request.param])


def random(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def assert_is_the_product(y, x, weight, bias=None):
    """Within what float32 may lose in a sum of so many terms, which a missing term exceeds."""
    x, weight = x.double(), weight.double()
    bias = torch.zeros(len(weight)) if bias is None else bias.double()
    wanted, size = x @ weight.T + bias, x.abs() @ weight.abs().T + bias.abs()
    assert (y.shape, y.dtype) == (wanted.shape, torch.float32)
    assert ((y - wanted).abs() <= (x.shape[-1] + 1) * 2**-24 * size).all()


@every_dtype
@settings(max_examples=60)
@given(st.integers(0, 30), st.integers(1, 70), st.integers(1, 100), st.booleans())
@example(0, 3, 5, True)
@example(MOST_TOKENS * 2 + 1, 515, 33, False)
def test_any_shape(tuned, dtype, tokens, inputs, outputs, has_bias):
    x, weight = random(tokens, inputs), random(outputs, inputs, seed=1).to(dtype)
    bias = random(outputs, seed=2).to(dtype) if has_bias else None
    assert_is_the_product(tuned(weight, bias)(x), x, weight, bias)


@every_dtype
def test_strided_inputs_and_weights(tuned, dtype):
    weight = random(26, 37).to(dtype)[::2].T
    base = random(6, 26, 26, seed=1)
    views = base[0, 0, :13], base[..., ::2], base.mT[..., 3:16], base[:1, :1, :13].expand(2, 9, 13)
    for x in (*views, base[:, :0, :13]):
        assert_is_the_product(tuned(weight)(x), x, weight)


@pytest.mark.parametrize("dtype", DTYPES[:2], ids=str)
def test_every_16_bit_value_is_read_unchanged(tuned, dtype):
    """That includes the subnormals, both infinities and every NaN."""
    weight = torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype)[:, None]
    y = tuned(weight)(torch.ones(1, 1))
    torch.testing.assert_close(y, weight.float().T, rtol=0, atol=0, equal_nan=True)


@every_dtype
@given(st.lists(st.floats(width=32), min_size=1, max_size=14))
@example([1e-45, -1e-40, float("inf"), -float("inf"), float("nan"), 3e38])
def test_an_extreme_input_reaches_its_own_token_and_no_other(tuned, dtype, values):
    x = torch.tensor([[value, 0.0] for value in values])
    weight = torch.tensor([[1, 5], [-0.5, 1], [0, 1], [1 + 2**-9, 1], [1 + 2**-20, 1]]).to(dtype)
    wanted = (x.double()[:, None] * weight.double()).sum(-1).float()
    torch.testing.assert_close(tuned(weight)(x), wanted, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        (1.5, torch.bfloat16),
        (-(2.0**100), torch.bfloat16),
        (1 + 2**-10, torch.float16 if READS_FLOAT16 else torch.float32),
        (1 + 2**-20, torch.float32),
        (2.0**-149, torch.float32),
    ],
)
def test_weights_are_narrowed_only_when_no_value_changes(tuned, value, stored):
    weight = torch.ones(200, 3)
    weight[-1, -1] = value
    linear = tuned(weight)
    assert linear.parts[0].dtype == stored
    assert torch.equal(linear.weight, weight)
    assert torch.equal(linear(torch.eye(3)), weight.T)


@every_dtype
def test_a_tokens_result_does_not_depend_on_its_company(tuned, dtype):
    linear, x = tuned(random(70, 301).to(dtype)), random(50, 301, seed=1)
    alone = torch.stack([linear(token) for token in x])
    for tokens in (*range(2, 26), 50):
        assert torch.equal(linear(x[:tokens]), alone[:tokens])


@every_dtype
def test_rows_come_out_without_unpacking_the_rest(tuned, dtype):
    weight, ids = random(70, 9).to(dtype), torch.tensor([69, 0, 33, 33, 16])
    assert torch.equal(tuned(weight).rows(ids), weight[ids].float())
