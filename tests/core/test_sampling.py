import math

import pytest
import torch
import transformers

import specbook as sb
from specbook.core.chance import SeededChance

P = torch.tensor([0.5, 0.3, 0.2], dtype=torch.float64)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"temperature": 0}, [1, 0, 0]),
        ({"temperature": 1e-320}, [1, 0, 0]),
        ({"temperature": 0.5}, [25 / 38, 9 / 38, 4 / 38]),
        ({"top_k": 2}, [0.625, 0.375, 0]),
        ({"top_k": 99}, [0.5, 0.3, 0.2]),
        ({"top_p": 1e-60}, [1, 0, 0]),
        ({"top_p": 0.5}, [1, 0, 0]),
        ({"top_p": 0.6}, [0.625, 0.375, 0]),
        ({"top_p": 0.8}, [0.625, 0.375, 0]),
        ({"top_p": 0.81}, [0.5, 0.3, 0.2]),
        ({"top_k": 2, "top_p": 0.6}, [1, 0, 0]),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_worked_values(settings, expected, dtype):
    probs = sb.Sampling(**({"temperature": 1} | settings)).probs(P.log().to(dtype))
    assert probs.tolist() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("seed", range(10))
def test_all_settings_together_agree_with_transformers(seed):
    logits = 3 * torch.randn(200, generator=torch.Generator().manual_seed(seed))
    history = [*logits.topk(3).indices.tolist() * 2, 5, 6]
    processors = transformers.LogitsProcessorList(
        [
            transformers.RepetitionPenaltyLogitsProcessor(1.3),
            transformers.TemperatureLogitsWarper(1.7),
            transformers.TopKLogitsWarper(40),
            transformers.TopPLogitsWarper(0.85),
        ]
    )
    expected = processors(torch.tensor([history]), logits[None].clone())[0].softmax(-1)
    untouched = logits.clone()
    torch.testing.assert_close(sb.Sampling(1.7, 40, 0.85, 1.3).probs(logits, history), expected)
    assert torch.equal(logits, untouched)


def test_probabilities_are_at_least_float32():
    assert sb.Sampling(1.0).probs(P.log().bfloat16()).dtype == torch.float32


@pytest.mark.parametrize("temperature", [0, 1])
@pytest.mark.parametrize("row", [[0.5, math.nan], [math.inf, 0.5], [0.0, 0.0]])
def test_logits_that_define_no_distribution_are_an_error(row, temperature):
    with pytest.raises(FloatingPointError, match="NaN or infinite"):
        sb.generate(sb.TableModel(lambda text: row), [0], temperature=temperature)


@pytest.mark.parametrize(("uniform", "token"), [(0.0, 1), (0.2499, 1), (0.25, 3), (1 - 2**-53, 3)])
def test_a_draw_never_lands_on_a_token_of_probability_zero(uniform, token):
    chance = SeededChance()
    chance.uniform = lambda: uniform
    assert chance.categorical(torch.tensor([0, 0.25, 0, 0.75, 0])) == token


def test_a_seed_repeats_its_text_and_leaves_the_global_generator_alone():
    target, drafter = sb.TableModel.random(5, 0), sb.ModelDrafter(sb.TableModel.random(5, 1))

    def write(seed):
        return sb.generate(target, [0], drafter, temperature=1, seed=seed, max_new_tokens=30)

    first = write(7)
    assert first.accepted > 0
    torch.rand(3)
    state = torch.get_rng_state()
    assert write(7).tokens == first.tokens != write(8).tokens
    assert write(None).tokens != write(None).tokens
    assert torch.equal(torch.get_rng_state(), state)
