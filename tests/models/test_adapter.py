import itertools

import pytest
import torch
import transformers

import specbook as sb
from support import Proposing, greedy, next_logits, tiny_module

WINDOWED = {
    "mistral": {"sliding_window": 6},
    "gemma2": {"sliding_window": 6, "head_dim": 8},
    "qwen2": {"sliding_window": 6, "use_sliding_window": True, "max_window_layers": 1},
}
CHAINS_ONLY = WINDOWED | {"bloom": {}, "opt": {"ffn_dim": 48, "word_embed_proj_dim": 32}}


@pytest.mark.parametrize(
    ("name", "attention"),
    [*((name, "eager") for name in CHAINS_ONLY), ("mistral", "sdpa"), ("qwen2", "sdpa")],
)
def test_windows_and_position_biases_survive_rollback(name, attention):
    module = tiny_module(name, attention=attention, tie_word_embeddings=False, **CHAINS_ONLY[name])
    truth, right_guesses = greedy(module, [1, 2, 3], 40), itertools.cycle(range(5))

    class RightThenWrong(sb.Drafter):
        def propose(self, row, budget):
            ahead, right = truth[len(row.tokens) - 3 :][:4], next(right_guesses)
            return sb.Draft.chain([(token + (i >= right)) % 32 for i, token in enumerate(ahead)])

        def observe(self, row, seen):
            expected = next_logits(module, row.tokens[:-1])
            torch.testing.assert_close(seen.logits[len(seen.path)], expected, atol=2e-4, rtol=0)

    result = sb.generate(sb.load(module), [1, 2, 3], RightThenWrong(), max_new_tokens=40)
    assert result.tokens == truth
    assert 0 < result.acceptance_rate < 1


@pytest.mark.parametrize("name", CHAINS_ONLY)
def test_trees_are_refused_by_name_where_a_mask_would_be_wrong(name):
    model = sb.load(tiny_module(name, **CHAINS_ONLY[name]))
    with pytest.raises(ValueError, match=rf"\({name}\) can verify only one chain"):
        sb.generate(model, [1], Proposing(lambda row: sb.Draft.tree([1, 2], [-1, -1])))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("mamba", {"state_size": 4}),
        ("rwkv", {}),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}),
        ("jamba", {"attn_layer_period": 2, "attn_layer_offset": 1, "use_mamba_kernels": False}),
    ],
)
def test_recurrent_and_hybrid_models_are_refused_at_load(name, settings):
    with pytest.raises(ValueError, match=rf"\({name}\) cannot be rolled back"):
        sb.load(tiny_module(name, **settings))


def test_a_model_that_looks_ahead_is_refused_at_load():
    with pytest.raises(ValueError, match=r"\(bert\) cannot be rolled back"):
        sb.load(tiny_module("bert"))


def test_the_context_ends_where_position_frequencies_would_change():
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
    module = tiny_module("phi3", original_max_position_embeddings=16, rope_parameters=rope)
    model = sb.load(module)
    result = sb.generate(model, [1, 2], sb.ModelDrafter(model, 4), max_new_tokens=40)
    assert (result.tokens, result.acceptance_rate) == (greedy(module, [1, 2], 14), 1)


def test_dropout_and_a_checkpoints_sampling_defaults_play_no_part():
    module = tiny_module("gpt2")
    truth = greedy(module, [1], 10)
    module.generation_config.update(do_sample=True, temperature=5.0, repetition_penalty=3.0)
    assert sb.generate(sb.load(module.train()), [1], max_new_tokens=10).tokens == truth


@pytest.mark.real_model
def test_gpt2_drafted_by_distilgpt2(smol):
    target = sb.load("openai-community/gpt2", device="cpu")
    drafter = sb.ModelDrafter(sb.load("distilbert/distilgpt2", device="cpu"), 3)
    oracle = transformers.AutoModelForCausalLM.from_pretrained(target.name, dtype=torch.float32)
    result = sb.generate(target, "The history of printing", drafter, max_new_tokens=20)
    assert result.tokens == greedy(oracle, sb.encode(target, "The history of printing"), 20)
    assert 0 < result.acceptance_rate < 1
    with pytest.raises(ValueError, match="different tokenizers"):
        sb.generate(smol, "Hello", drafter)
