import pytest
import torch
import transformers

import specbook as sb
from specbook.backends.backend import BACKENDS
from specbook.models.hf import TransformersModel
from specbook.models.llama import Llama
from specbook.profiles import SMALL
from support import greedy, oracle_logits, saved, tiny_module

TOKENS = [3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8]


def assert_matches(model, oracle, tokens=TOKENS, tolerance=2e-4):
    expected = oracle_logits(oracle, tokens)
    torch.testing.assert_close(model.forward(tokens).logits, expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("kernel", BACKENDS)
@pytest.mark.parametrize(
    "settings",
    [
        {"tie_word_embeddings": True},
        {"num_key_value_heads": 4},
        {"num_key_value_heads": 1, "head_dim": 16},
        {"rms_norm_eps": 0.1, "rope_parameters": {"rope_type": "default", "rope_theta": 50.0}},
    ],
)
def test_variants_that_ours_implements(settings, kernel, tmp_path):
    oracle = saved(tiny_module(**settings), tmp_path, max_shard_size="8KB")
    model = sb.load(tmp_path, device="cpu", kernel=kernel)
    assert (type(model), model.kernel) == (Llama, kernel)
    assert_matches(model, oracle)


def rope(kind, **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 1e4, "factor": 4.0, **settings}}


@pytest.mark.parametrize(
    "settings",
    [
        {"attention_bias": True},
        {"mlp_bias": True},
        {"hidden_act": "gelu"},
        rope("dynamic"),
        rope("yarn", original_max_position_embeddings=16),
        {"model_type": "mistral", "auto_map": {}},
        {"model_type": "granite", "logits_scaling": 3.0},
    ],
)
def test_variants_that_go_to_the_adapter_say_why_once(settings, tmp_path, caplog):
    oracle = saved(tiny_module(**settings), tmp_path)
    model = sb.load(tmp_path, device="cpu")
    assert isinstance(model, TransformersModel)
    sb.load(tmp_path, device="cpu")
    (notice,) = [line for line in caplog.messages if "slower than our own pass" in line]
    reason = notice.partition("because")[2]
    assert any(word in reason for word in (*settings, "dynamic", "yarn", "granite"))
    assert_matches(model, oracle)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_arithmetic_stays_near_float32(tiny_llama, dtype):
    folder, oracle = tiny_llama
    logits = sb.load(folder, device="cpu", dtype=dtype).forward(TOKENS).logits
    assert logits.dtype == dtype
    assert (logits - oracle_logits(oracle, TOKENS)).abs().mean() < 20 * torch.finfo(dtype).eps


@pytest.fixture(scope="module")
def smol_oracle():
    return transformers.AutoModelForCausalLM.from_pretrained(SMALL.id, dtype=torch.float32)


@pytest.mark.real_model
@pytest.mark.parametrize("kernel", BACKENDS)
def test_the_real_135m_matches_transformers(kernel, smol_oracle):
    model = sb.load(SMALL.id, device="cpu", kernel=kernel)
    assert isinstance(model, Llama)
    prompt = sb.encode(model, sb.chat("Explain, for a child, why the sky is blue. " * 12))
    assert_matches(model, smol_oracle, prompt, tolerance=1e-3)


@pytest.mark.real_model
def test_the_real_135m_writes_the_oracles_text_and_ends_its_turn(smol, smol_oracle):
    prompt = sb.chat("What is the capital of France?")
    result = sb.generate(smol, prompt, sb.ModelDrafter(smol, 3))
    assert result.tokens == greedy(smol_oracle, sb.encode(smol, prompt), len(result.tokens))
    assert result.text == smol.tokenizer.decode(result.tokens[:-1])
    assert (result.finish_reason, result.acceptance_rate) == ("stop", 1)
