import itertools

import pytest
import torch
import transformers

import specbook as sb
from specbook.models.families import context_length
from support import Proposing, greedy, next_logits, tiny_module

WINDOWED = {
    "mistral": {"sliding_window": 6},
    "gemma2": {"sliding_window": 6, "head_dim": 8},
    "qwen2": {"sliding_window": 6, "use_sliding_window": True, "max_window_layers": 1},
}
CHAINS_ONLY = {"bloom": {}, "opt": {"ffn_dim": 48, "word_embed_proj_dim": 32}}


@pytest.mark.parametrize(
    ("name", "attention"),
    [*((name, "eager") for name in WINDOWED | CHAINS_ONLY), ("mistral", "sdpa"), ("qwen2", "sdpa")],
)
def test_windows_and_position_biases_survive_rollback(name, attention):
    module = tiny_module(
        name, attention=attention, tie_word_embeddings=False, **(WINDOWED | CHAINS_ONLY)[name]
    )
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


def test_a_model_that_keeps_its_state_to_itself_is_refused_at_load():
    with pytest.raises(ValueError, match=r"\(rwkv\) cannot be rolled back"):
        sb.load(tiny_module("rwkv"))


def test_a_model_that_looks_ahead_is_refused_at_load():
    with pytest.raises(ValueError, match=r"\(bert\) cannot be rolled back"):
        sb.load(tiny_module("bert"))


def test_the_context_ends_where_position_frequencies_would_change(caplog):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
    module = tiny_module("phi3", original_max_position_embeddings=16, rope_parameters=rope)
    model = sb.load(module)
    result = sb.generate(model, [1, 2], sb.ModelDrafter(model, 4), max_new_tokens=40)
    assert (result.tokens, result.acceptance_rate) == (greedy(module, [1, 2], 14), 1)
    assert "a context of 16 tokens here, not 64" in caplog.text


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


class Wrapper(torch.nn.Module):
    """As PEFT's and torch.compile's do, it hides its model's arguments behind **kwargs."""

    def __init__(self, model, drops=()):
        super().__init__()
        self.model, self.drops = model, drops

    def __getattr__(self, name):
        return self._modules["model"] if name == "model" else getattr(self.model, name)

    def forward(self, **arguments):
        return self.model(**{name: arguments[name] for name in arguments.keys() - set(self.drops)})


def test_a_wrapped_model_gets_its_positions_in_trees_and_batches():
    module, prompts = tiny_module(), [[1, 5, 9, 3, 5], [1]]
    target = sb.load(Wrapper(module))
    results = sb.generate_batch(
        target, prompts, sb.ModelDrafter(target, width=[3, 2]), max_new_tokens=12
    )
    assert [each.tokens for each in results] == [greedy(module, prompt, 12) for prompt in prompts]
    assert {each.acceptance_rate for each in results} == {1}


@pytest.mark.parametrize("dropped", ["position_ids", "attention_mask"])
def test_a_wrapper_that_drops_what_a_tree_needs_gets_only_chains(dropped):
    module = tiny_module()
    target = sb.load(Wrapper(module, drops=[dropped]))
    result = sb.generate(target, [1, 5], sb.ModelDrafter(target, 3), max_new_tokens=9)
    assert (result.tokens, result.acceptance_rate) == (greedy(module, [1, 5], 9), 1)
    with pytest.raises(ValueError, match=r"only one chain.*wrapper"):
        sb.generate_batch(target, [[1], [2]])


@pytest.mark.parametrize(
    ("stated", "scaling", "context"),
    [
        (8, {"rope_type": "linear"}, 32),
        (8, {"rope_type": "yarn", "original_max_position_embeddings": 8}, 32),
        (32, {"rope_type": "yarn", "original_max_position_embeddings": 8}, 32),
        (8, {"rope_type": "dynamic"}, 8),  # Beyond that its logits would depend on the draft.
    ],
)
def test_scaled_positions_extend_the_context(stated, scaling, context, caplog):
    module = tiny_module(max_position_embeddings=stated, rope_parameters=scaling | {"factor": 4.0})
    assert sb.generate(sb.load(module), [1, 2]).tokens == greedy(module, [1, 2], context - 2)
    assert ("tokens here, not 32" in caplog.text) == (context < 32)


def test_a_factor_that_the_stated_context_includes_is_not_applied_again():
    rope = {"rope_type": "linear", "factor": 4.0}
    module = tiny_module(original_max_position_embeddings=16, rope_parameters=rope)
    assert sb.load(module).context_length == 64


def test_frequencies_that_change_in_only_some_layers_end_the_context_too():
    changing = {
        "rope_type": "longrope",
        "rope_theta": 1e4,
        "short_factor": [1.0] * 4,
        "long_factor": [4.0] * 4,
        "original_max_position_embeddings": 16,
    }
    fixed = {"rope_type": "default", "rope_theta": 1e4}
    config = transformers.Gemma3TextConfig(head_dim=8)
    config.rope_parameters = {"sliding_attention": fixed, "full_attention": changing}
    assert context_length(config) == 16


def test_a_model_with_no_stated_limit_reads_a_long_text():
    module = tiny_module("bloom", max_position_embeddings=None)
    prompt = [n * n % 31 for n in range(2100)]
    result = sb.generate(sb.load(module), prompt, max_new_tokens=3)
    assert result.tokens == greedy(module, prompt, 3)


def test_the_limit_is_found_under_its_other_names():
    assert context_length(transformers.MptConfig(max_seq_len=40)) == 40
    assert context_length(transformers.WhisperConfig(max_target_positions=50)) == 50
    assert context_length(transformers.GPT2Config(n_positions=60)) == 60


def test_a_model_with_several_streams_gives_the_state_that_its_output_layer_reads():
    module = tiny_module(
        "gemma3n_text",
        head_dim=8,
        layer_types=["sliding_attention", "full_attention"],
        num_kv_shared_layers=0,
        vocab_size_per_layer_input=32,
        hidden_size_per_layer_input=4,
        activation_sparsity_pattern=[0.0, 0.0],
    )
    tokens = [1, 5, 9, 3, 5]
    wanted = module.model(torch.tensor([tokens])).last_hidden_state[0]
    hidden = sb.load(module).forward(tokens, scored=1).hidden
    torch.testing.assert_close(hidden, wanted, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("owner/model", "owner/model"),
        ("gpt2", "gpt2"),
        ("client/tuned", "tuned"),
        ("./client/tuned/", "tuned"),
        ("/home/someone/since-deleted", "since-deleted"),
        ("", "LlamaForCausalLM"),
    ],
)
def test_an_objects_name_holds_no_path(source, name, tmp_path, monkeypatch):
    (tmp_path / "client" / "tuned").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    module = tiny_module()
    module.name_or_path = source
    assert sb.load(module).name == name
